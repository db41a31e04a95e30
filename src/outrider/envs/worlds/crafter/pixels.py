"""Our game drawn by the `crafter` package's own painters."""

import functools
from types import SimpleNamespace
from typing import Any

import numpy as np

from outrider.core.imports import require
from outrider.envs.worlds.crafter import state as s
from outrider.envs.worlds.crafter.creatures import RIPE_AFTER
from outrider.envs.worlds.crafter.player import COLUMNS, ROWS

_WAYS = {(-1, 0): "left", (1, 0): "right", (0, -1): "up", (0, 1): "down"}


@functools.cache
def _textures() -> Any:
    crafter = require("crafter", "crafter")
    return crafter.engine.Textures(crafter.constants.root / "assets")


class Painter:
    """Stands where the package's world would. The night's noise is its own, so drawing never changes the game."""

    area = (s.SIDE, s.SIDE)

    def __init__(self, games: np.ndarray, beings: np.ndarray) -> None:
        self._game = games[0]
        self._beings = beings
        engine = require("crafter", "crafter").engine
        self._scene = engine.LocalView(self, _textures(), (COLUMNS, ROWS))
        self._shelf = engine.ItemView(_textures(), (COLUMNS, 2))

    def draw(self, side: int, seed: int) -> np.ndarray:
        game = self._game
        beings = self._beings[s.ME : self._game["beings"]]
        player = SimpleNamespace(pos=(beings[0]["x"], beings[0]["y"]), sleeping=game["asleep"])
        is_near = (abs(beings["x"] - player.pos[0]) <= COLUMNS // 2) & (abs(beings["y"] - player.pos[1]) <= ROWS // 2)
        self.objects = [
            SimpleNamespace(pos=np.array([being["x"], being["y"]]), texture=self._texture(being))
            for being in beings[is_near & (beings["kind"] != s.GONE)]
        ]
        self.daylight = game["daylight"]
        self.random = np.random.default_rng([seed, game["step"]])
        unit = np.full(2, side // COLUMNS)
        held = dict(zip(s.VITALS + s.ITEMS, game["held"].tolist(), strict=True))
        picture = np.concatenate([self._scene(player, unit), self._shelf(held, unit)], axis=1).astype(np.uint8)
        margin = side % COLUMNS // 2, side % COLUMNS - side % COLUMNS // 2
        return np.pad(picture.swapaxes(0, 1), (margin, margin, (0, 0)))

    def __getitem__(self, place: np.ndarray) -> tuple[str, None]:
        return s.MATERIALS[self._game["ground"][place[0], place[1]]], None

    def _texture(self, being: Any) -> str:
        kind = s.KINDS[being["kind"]]
        if kind == "player" and self._game["asleep"]:
            return "player-sleep"
        if kind in ("player", "arrow"):
            return f"{kind}-{_WAYS[being['dx'], being['dy']]}"
        return "plant-ripe" if kind == "plant" and being["timer"] > RIPE_AFTER else kind
