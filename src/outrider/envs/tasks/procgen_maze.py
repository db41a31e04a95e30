"""One level of Procgen's maze, at one pixel a cell, as Skipper's code sets it up."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from outrider.core.errors import InputError
from outrider.core.imports import require
from outrider.core.protocols import Split
from outrider.core.settings import setting
from outrider.core.spec import ActionSpec, ObsSpec, Spec
from outrider.core.step import Arrays
from outrider.envs.backends import procgen
from outrider.envs.settings import EnvSettings
from outrider.envs.spaces import PLAIN
from outrider.envs.trials import Progress, Task

_MOVES = np.array([1, 3, 5, 7], np.int32)  # of Procgen's fifteen; its first four never go right
_KEPT = np.s_[:, 16:45:4, 16:45:4]  # all of level 100's maze, whose 7x7 cells lie in the middle of the frame
_PLAIN_LOOK = {"center_agent": False, "use_backgrounds": False, "restrict_themes": True, "use_monochrome_assets": True}


@dataclass(frozen=True)
class MazeLevelOptions:
    level: int = setting(100, "the one level that every split plays", least=0, most=2**31 - 2)
    crop: bool = setting(True, "8x8 pixels from the middle, which hold a maze of up to 7x7; or the whole 64x64 frame")


class ProcgenMaze(Task):
    Options = MazeLevelOptions
    action_names = ("left", "down", "up", "right")

    def __init__(self, options: MazeLevelOptions, settings: EnvSettings, split: Split) -> None:
        super().__init__(options, settings, split)
        self.limit = 500
        side = 8 if options.crop else 64
        if settings.max_episode_steps > self.limit:
            raise InputError(f"Procgen ends a maze after {self.limit} steps. Lower env.max_episode_steps.")
        self.spec = Spec({PLAIN: ObsSpec("image", (side, side, 3))}, ActionSpec("discrete", (len(_MOVES),)))
        self._frames = np.zeros((self.count, 64, 64, 3), np.uint8)
        self._actions = [bytearray() for _ in range(self.count)]
        level = {"num_levels": 1, "start_level": options.level}
        with procgen.needing_qt():
            self._pool = require("envpool", "envpool").make_gymnasium(
                "MazeEasy-v0", num_envs=self.count, num_threads=1, channel_first=False, **level, **_PLAIN_LOOK
            )

    def draw(self, slot: int, rng: np.random.Generator) -> None:
        self._actions[slot].clear()

    def begin(self, slots: np.ndarray, rng: np.random.Generator | None) -> None:
        chosen = np.flatnonzero(slots).astype(np.int32)
        self._frames[chosen] = self._pool.reset(chosen)[0]
        for slot in chosen:
            self._actions[slot].clear()

    def advance(
        self, actions: np.ndarray, progress: Progress, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, Arrays]:
        reward = self._step(np.arange(self.count, dtype=np.int32), actions)
        return reward, reward > 0, {"success": reward > 0}

    def observe(self, progress: Progress) -> Arrays:
        return {PLAIN: (self._frames[_KEPT] if self.options.crop else self._frames).copy()}

    def render(self) -> np.ndarray:
        return self._frames[0].copy()

    def close(self) -> None:
        self._pool.close()

    def state_dict(self) -> dict[str, Any]:
        return {"actions": [np.array(actions, np.uint8) for actions in self._actions]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The level is deterministic, so each slot replays its episode."""
        self.begin(np.ones(self.count, bool), None)
        for slot, actions in enumerate(state["actions"]):
            for action in actions:
                self._step(np.array([slot], np.int32), action[None])

    def _step(self, slots: np.ndarray, actions: np.ndarray) -> np.ndarray:
        self._frames[slots], reward, *_ = self._pool.step(_MOVES[actions], slots)
        for slot, action in zip(slots.tolist(), actions.tolist(), strict=True):
            self._actions[slot].append(action)
        return reward
