"""The passive and active T-mazes (Ni et al. 2023, arXiv 2307.03864). Their two tasks belong to every split."""

from dataclasses import dataclass

import numpy as np

from outrider.core.protocols import Split
from outrider.core.settings import setting
from outrider.core.step import Arrays
from outrider.envs.settings import EnvSettings
from outrider.envs.spaces import PLAIN
from outrider.envs.tasks import grids
from outrider.envs.trials import Progress, Task

MOVES = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])
RIGHT, UP, LEFT, DOWN = range(4)


@dataclass(frozen=True)
class CorridorOptions:
    corridor: int = setting(10, "steps from the start to the junction", least=1)


class TMaze(Task):
    """Shows [0, the goal's arm] on first standing at x = 0, [1, y] at the junction, and zeros between.

    There is no step to spare, and each but the last costs 1 / corridor unless it goes right.
    """

    Options = CorridorOptions
    saved = ("arm", "place", "sees_cue", "has_seen_cue")
    start = 0

    def __init__(self, options: CorridorOptions, settings: EnvSettings, split: Split) -> None:
        super().__init__(options, settings, split)
        self.spec = grids.vector_spec(2, len(MOVES))
        self._junction = options.corridor + self.start
        self.limit = self.start + self._junction + 1
        self.arm = np.zeros(self.count, np.int64)
        self.place = np.zeros((self.count, 2), np.int64)
        self.sees_cue, self.has_seen_cue = np.zeros((2, self.count), bool)

    def draw(self, slot: int, rng: np.random.Generator) -> None:
        self.arm[slot] = 2 * rng.integers(2) - 1

    def begin(self, slots: np.ndarray, rng: np.random.Generator) -> None:
        self.place[slots] = self.start, 0
        self.sees_cue[slots] = self.has_seen_cue[slots] = self.start == 0

    def advance(
        self, actions: np.ndarray, progress: Progress, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, Arrays]:
        wanted = self.place + MOVES[actions]
        x, y = wanted.T
        is_open = np.where(x == self._junction, np.abs(y) <= 1, (y == 0) & (x >= 0) & (x < self._junction))
        self.place = np.where(is_open[:, None], wanted, self.place)
        self.sees_cue = (self.place[:, 0] == 0) & ~self.has_seen_cue
        self.has_seen_cue |= self.sees_cue
        is_last = progress.attempt_step == self.limit - 1
        won = is_last & (self.place[:, 1] == self.arm)
        dawdles = ~is_last & (actions != RIGHT) & (progress.attempt_step >= self.start)
        return won - dawdles / self.options.corridor, is_last, {"success": won}

    def observe(self, progress: Progress) -> Arrays:
        x, y = self.place.T
        return {PLAIN: grids.columns(x == self._junction, y + self.sees_cue * self.arm)}

    def render(self) -> np.ndarray:
        walls = np.ones((self._junction + 1, 3), bool)
        walls[:, 1] = walls[-1] = False
        places = [((0, 1), grids.KEY), ((self._junction, 1 + self.arm[0]), grids.GOAL)]
        return grids.picture(walls, places, self.place[0] + np.array([0, 1]))


class ActiveTMaze(TMaze):
    """The start is one cell to the right of the cue, and the first step is free."""

    start = 1
