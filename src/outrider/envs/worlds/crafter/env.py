"""Crafter as a Gymnasium environment."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium import spaces

from outrider.core.errors import InputError
from outrider.core.settings import setting
from outrider.envs.infos import with_facts
from outrider.envs.settings import options_of
from outrider.envs.worlds.crafter import player, terrain
from outrider.envs.worlds.crafter import state as s
from outrider.envs.worlds.crafter.achievements import ACHIEVED, ACHIEVEMENTS
from outrider.envs.worlds.crafter.pixels import Painter
from outrider.envs.worlds.world import INVENTORY, World

_LENGTH = 10_000
_FILMED_SIDE = 288


@dataclass(frozen=True)
class CrafterOptions:
    view: Literal["symbols", "pixels"] = setting("symbols", "the 9 x 7 cells around the player, or their picture")
    size: int = setting(64, "pixels a side", least=18, most=1024)


class Crafter(gymnasium.Env):
    """`reset(seed=S)` gives the first world of `crafter.Env(seed=S)`."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012
    world = World(
        items=[*s.ITEMS, "table", "furnace"],
        crafts={
            name.partition("_")[2]: action
            for action, name in enumerate(player.ACTIONS)
            if name.startswith("make_") or name in ("place_table", "place_furnace")
        },
        learned=[player.ACTIONS.index("place_stone")],
        tools=["wood_pickaxe", "stone_pickaxe", "iron_pickaxe"],
        table="table",
        furnace="furnace",
        placed=["table", "furnace"],
        moves=[action for action, name in enumerate(player.ACTIONS) if name.startswith("move_")],
        most=s.MOST,
    )

    def __init__(self, render_mode: str | None = None, **options: Any) -> None:
        self._options = options_of(CrafterOptions(), options, "Crafter")
        self.render_mode = render_mode
        self._games, self._beings = s.blank()
        self._seed = self._steps = 0
        view: spaces.Space = spaces.Box(0, 1, (player.VIEW_SIZE,), np.float32)
        if self._options.view == "pixels":
            view = spaces.Box(0, 255, (self._options.size, self._options.size, 3), np.uint8)
        inventory = spaces.Box(0, s.MOST, (len(self.world.items),), np.float32)
        self.observation_space = spaces.Dict({INVENTORY: inventory, "view": view})
        self.action_space = spaces.Discrete(len(player.ACTIONS))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._seed = int(self.np_random.integers(2**31)) if seed is None else seed
        self._steps = 0
        terrain.generate(self._games, self._beings, hash((self._seed, 1)) % (2**31 - 1))
        self._games["daylight"] = player.daylight(0)
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not 0 <= action < len(player.ACTIONS):
            raise InputError(f"Crafter's actions are whole numbers from 0 to {len(player.ACTIONS) - 1}, not {action}.")
        self._steps += 1
        reward, is_dead = player.advance(self._games, self._beings, int(action), player.daylight(self._steps))
        info = with_facts({}, {ACHIEVED: float(self._games["achieved"][0])})
        return self._observe(), reward, is_dead, self._steps >= _LENGTH, info

    def render(self) -> Any:
        return self._painter.draw(_FILMED_SIDE, self._seed)

    def get_action_meanings(self) -> tuple[str, ...]:
        return player.ACTIONS

    @property
    def achievements(self) -> set[str]:
        """Those of this episode."""
        return {name for bit, name in enumerate(ACHIEVEMENTS) if self._games["achieved"][0] >> bit & 1}

    def blocks(self) -> np.ndarray:
        """The names of the materials in view, [x, 1, z]."""
        me = self._beings[s.ME]
        reach = (player.COLUMNS // 2, player.ROWS // 2)
        ground = np.pad(self._games["ground"][0], [(side, side) for side in reach])
        return np.array(s.MATERIALS)[ground[me["x"] :, None, me["y"] :][: player.COLUMNS, :, : player.ROWS]]

    @cached_property
    def _painter(self) -> Painter:
        return Painter(self._games, self._beings)

    def _observe(self) -> dict[str, np.ndarray]:
        view = np.zeros(player.VIEW_SIZE, np.float32)
        inventory = np.zeros(len(self.world.items), np.float32)
        player.observe(self._games, self._beings, view, inventory)
        if self._options.view == "pixels":
            return {INVENTORY: inventory, "view": self._painter.draw(self._options.size, self._seed)}
        return {INVENTORY: inventory, "view": view}
