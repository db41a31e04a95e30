"""A random maze with an instruction: an ordered list of cells to visit."""

from dataclasses import dataclass

import numpy as np

from outrider.core.errors import InputError
from outrider.core.protocols import Split
from outrider.core.settings import setting
from outrider.core.spec import ActionSpec, ObsSpec, Spec
from outrider.core.step import Arrays
from outrider.envs.settings import EnvSettings
from outrider.envs.tasks import grids
from outrider.envs.tasks.layouts import draw_layout
from outrider.envs.trials import Progress, Task

MOVES = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])


@dataclass(frozen=True)
class MazeOptions:
    size: int = setting(11, "cells a side, the outer wall included; odd", least=7, most=255)
    goals: int = setting(3, "cells in the instruction", least=1, most=16)

    def __post_init__(self) -> None:
        if self.size % 2 == 0:
            raise InputError(f"size must be odd, not {self.size}.")


class InstructionMaze(Task):
    """Shows `view`, the agent's cell and its distances to the four walls, and `goals`, with finished ones at -1.

    Each goal pays 1 in its turn and the last ends the episode. `info["achieved"]` is the cell reached.
    """

    Options = MazeOptions
    saved = ("walls", "goals", "place", "finished")

    def __init__(self, options: MazeOptions, settings: EnvSettings, split: Split) -> None:
        super().__init__(options, settings, split)
        obs = {"goals": ObsSpec("vector", (options.goals, 2)), "view": ObsSpec("vector", (2 + len(MOVES),))}
        self.spec = Spec(obs, ActionSpec("discrete", (len(MOVES),)))
        self.limit = 250
        self.walls = np.ones((self.count, options.size, options.size), bool)
        self.goals = np.zeros((self.count, options.goals, 2), np.int64)
        self.place = np.zeros((self.count, 2), np.int64)
        self.finished = np.zeros(self.count, np.int64)
        self._start = (options.size // 2 | 1, 1)

    def draw(self, slot: int, rng: np.random.Generator) -> None:
        self.walls[slot] = draw_layout(lambda: carve(self.options.size, rng), self.split)
        cells = np.argwhere(~self.walls[slot])
        self.goals[slot] = rng.choice(cells[(cells != self._start).any(axis=1)], self.options.goals, replace=False)

    def begin(self, slots: np.ndarray, rng: np.random.Generator) -> None:
        self.place[slots] = self._start
        self.finished[slots] = 0

    def advance(
        self, actions: np.ndarray, progress: Progress, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, Arrays]:
        slots = np.arange(self.count)
        goals = self.options.goals
        wanted = self.place + MOVES[actions]
        self.place = np.where(self.walls[slots, *wanted.T][:, None], self.place, wanted)
        reached = (self.place == self.goals[slots, self.finished % goals]).all(axis=1)
        self.finished += reached
        done = self.finished >= goals
        return reached, done, {"success": done, "achieved": (self.place / self.options.size).astype(np.float32)}

    def observe(self, progress: Progress) -> Arrays:
        size = self.options.size
        rays = (self.place[:, None, None] + MOVES[:, None] * np.arange(1, size)[:, None]).clip(0, size - 1)
        free = self.walls[np.arange(self.count)[:, None, None], rays[..., 0], rays[..., 1]].argmax(axis=2)
        is_done = np.arange(self.options.goals) < self.finished[:, None]
        goals = np.where(is_done[..., None], -1, self.goals / size).astype(np.float32)
        return {"goals": goals, "view": grids.columns(self.place / size, free / size)}

    def render(self) -> np.ndarray:
        left = self.goals[0, self.finished[0] :]
        places = [(cell, grids.KEY if index else grids.GOAL) for index, cell in enumerate(left)]
        return grids.picture(self.walls[0], places, self.place[0])


def carve(size: int, rng: np.random.Generator) -> np.ndarray:
    """The walls of a maze with one way between any two cells, by a random depth-first walk over the odd cells."""
    walls = np.ones((size, size), bool)
    x, y = (2 * rng.integers(size // 2, size=2) + 1).tolist()
    walls[x, y] = False
    path = [(x, y)]
    while path:
        x, y = path[-1]
        around = (x + 2, y), (x - 2, y), (x, y + 2), (x, y - 2)
        if closed := [cell for cell in around if min(cell) > 0 and max(cell) < size and walls[cell]]:
            path.append(cell := closed[rng.integers(len(closed))])
            walls[cell] = walls[(x + cell[0]) // 2, (y + cell[1]) // 2] = False
        else:
            path.pop()
    return walls
