"""GridNavi (Zintgraf et al. 2020, arXiv 1910.08348): an invisible goal in a 5 x 5 room."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from outrider.core.protocols import Split
from outrider.core.settings import setting
from outrider.envs.settings import EnvSettings
from outrider.envs.tasks import grids
from outrider.envs.tasks.family import TaskFamily
from outrider.envs.trials import Rules

SIDE = 5
MOVES = np.array([(0, 0), (0, 1), (1, 0), (0, -1), (-1, 0)])
CELLS = np.array([(x, y) for y in range(SIDE) for x in range(SIDE)])
GOALS = CELLS[CELLS.max(axis=1) > 1]


@dataclass(frozen=True)
class GridOptions:
    sparse: bool = setting(False, "a step away from the goal pays 0, not -0.1")
    starts: Literal["fixed", "spread"] = setting("fixed", "spread starts attempts on any cell but the goal")
    told: bool = setting(False, "observations show the goal")


class GridNavi(TaskFamily):
    """As the benchmark defines it, every split holds the same 21 goals."""

    Options = GridOptions
    rules = Rules(attempts=4, boundary="stale")
    horizon = 15
    choices = len(MOVES)
    cells = len(CELLS)
    has_goal = True

    def __init__(self, options: GridOptions, settings: EnvSettings, split: Split) -> None:
        super().__init__(options, settings, split)
        self.reward_levels = (0.0 if options.sparse else -0.1, 1.0)

    def task_list(self, split: Split) -> np.ndarray:
        return GOALS

    def start(self, tasks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.zeros_like(tasks)

    def spread_start(self, tasks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return CELLS[(self.cell_of(tasks) + rng.integers(1, self.cells, len(tasks))) % self.cells]

    def move(self, state: np.ndarray, action: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        return (state + MOVES[action]).clip(0, SIDE - 1)

    def reward(self, obs: np.ndarray, action: np.ndarray, next_obs: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        return np.where(self.at_goal(next_obs, tasks), 1.0, self.reward_levels[0])

    def at_goal(self, obs: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        return self.cell_of(obs) == self.cell_of(tasks)

    def cell_of(self, obs: np.ndarray) -> np.ndarray:
        return (obs[..., 0] + SIDE * obs[..., 1]).astype(np.int64)

    def expected_rewards(self, obs: np.ndarray, reward: np.ndarray) -> np.ndarray:
        """An oracle: each step's reward [N, T] under the exact belief before it, which lasts the whole trial."""
        entered = self.cell_of(obs[:, 1:])[..., None] == self.cell_of(GOALS)
        fits = np.logical_and.accumulate(entered == (reward == 1)[..., None], axis=1)
        possible = np.concatenate([np.ones_like(fits[:, :1]), fits[:, :-1]], axis=1)
        low, high = self.reward_levels
        return (low + (high - low) * (possible & entered).sum(-1) / possible.sum(-1)).astype(np.float32)

    def render(self) -> np.ndarray:
        goal = self.tasks[self.index[0]].astype(int).tolist()
        return grids.picture(np.zeros((SIDE, SIDE), bool), [(goal, grids.GOAL)], self.state[0].astype(int).tolist())
