"""Meta FrozenLake: the holes are invisible, so a map is learnt by falling into them."""

from dataclasses import dataclass

import numpy as np

from outrider.core.protocols import Split
from outrider.core.settings import setting
from outrider.core.step import Arrays
from outrider.envs.settings import EnvSettings
from outrider.envs.spaces import PLAIN
from outrider.envs.tasks import grids
from outrider.envs.tasks.layouts import draw_layout
from outrider.envs.trials import Progress, Rules, Task

MOVES = np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])
_SWAPPED = np.array([0, 3, 2, 1, 4])


@dataclass(frozen=True)
class LakeOptions:
    size: int = setting(5, "cells a side", least=3, most=64)
    hole_chance: float = setting(0.2, "chance that a cell is a hole", above=0, most=0.5)
    show_progress: bool = setting(True, "show the share of attempts done")
    recover: bool = setting(False, "a hole costs 0.1 and leaves the agent where it was")
    slip_chance: float = setting(0.0, "chance that a move is lost; the step limit grows to match", least=0, most=0.9)
    hard: bool = setting(False, "twice the steps, but swapped actions, noisy positions and breaking ice")


class MetaFrozenLake(Task):
    """Shows [x / size, y / size, 1 at an attempt's first step, the share of attempts done]."""

    Options = LakeOptions
    rules = Rules(attempts=10)
    shows_attempts = True
    saved = ("holes", "broken", "place", "blur", "is_swapped")

    def __init__(self, options: LakeOptions, settings: EnvSettings, split: Split) -> None:
        super().__init__(options, settings, split)
        self.spec = grids.vector_spec(4, len(MOVES))
        self.limit = int(options.size**2 * (2 if options.hard else 1) / (1 - options.slip_chance))
        self.holes, self.broken = np.zeros((2, self.count, options.size, options.size), bool)
        self.place, self.blur = np.zeros((2, self.count, 2), np.int64)
        self.is_swapped = np.zeros(self.count, bool)
        self._goal = (options.size - 1, options.size - 1)

    def draw(self, slot: int, rng: np.random.Generator) -> None:
        def propose() -> np.ndarray:
            holes = rng.random(self.holes.shape[1:]) < self.options.hole_chance
            holes[0, 0] = holes[self._goal] = False
            return holes

        self.holes[slot] = draw_layout(propose, self.split, lambda holes: grids.is_connected(holes, (0, 0), self._goal))
        self.is_swapped[slot] = self.options.hard and rng.random() < 0.5

    def begin(self, slots: np.ndarray, rng: np.random.Generator) -> None:
        self.place[slots] = self.blur[slots] = self.broken[slots] = 0

    def advance(
        self, actions: np.ndarray, progress: Progress, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, Arrays]:
        options = self.options
        slots = np.arange(self.count)
        before = self.place
        actions = np.where(self.is_swapped, _SWAPPED[actions], actions)
        if options.slip_chance:
            actions = np.where(rng.random(self.count) < options.slip_chance, 0, actions)
        place = (before + MOVES[actions]).clip(0, options.size - 1)
        fell = self.holes[slots, *place.T] | self.broken[slots, *place.T]
        if options.recover:
            place[fell] = before[fell]
        if options.hard:
            self.broken[slots, *before.T] |= (place != before).any(axis=1) & (rng.random(self.count) < 0.33)
            self.blur = rng.integers(-1, 2, place.shape) * (rng.random((self.count, 1)) < 0.25)
        self.place = place
        won = (place == self._goal).all(axis=1)
        if options.recover:
            return won - 0.1 * fell, won, {"success": won}
        return won, won | fell, {"success": won}

    def observe(self, progress: Progress) -> Arrays:
        size = self.options.size
        share = self.options.show_progress / self.attempts if self.attempts else 0
        seen = (self.place + self.blur).clip(0, size - 1)
        return {PLAIN: grids.columns(seen / size, progress.attempt_step == 0, progress.attempt * share)}

    def render(self) -> np.ndarray:
        return grids.picture(self.holes[0] | self.broken[0], [(self._goal, grids.GOAL)], self.place[0])
