"""Dark key-to-door (Laskin et al. 2022, arXiv 2210.14215): a room in which nothing can be seen."""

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

MOVES = np.array([(0, -1), (-1, 0), (0, 1), (1, 0), (0, 0)])


@dataclass(frozen=True)
class RoomOptions:
    size: int = setting(8, "cells a side", least=2, most=1024)
    light: bool = setting(False, "also show where the door and the key are")
    shuffle_actions: bool = setting(False, "each trial permutes the actions")


class DarkKeyToDoor(Task):
    """Shows [x / size, y / size, has the key, the share of the attempt's steps used]. Key and door pay 1 each."""

    Options = RoomOptions
    rules = Rules(attempts=0, steps=500, boundary="idle")
    shows_attempts = True
    saved = ("layout", "controls", "place", "has_key")

    def __init__(self, options: RoomOptions, settings: EnvSettings, split: Split) -> None:
        super().__init__(options, settings, split)
        self.spec = grids.vector_spec(8 if options.light else 4, len(MOVES))
        self.limit = 50
        self.layout = np.zeros((self.count, 3, 2), np.int64)  # start, door, key
        self.controls = np.tile(np.arange(len(MOVES)), (self.count, 1))
        self.place = np.zeros((self.count, 2), np.int64)
        self.has_key = np.zeros(self.count, bool)

    def draw(self, slot: int, rng: np.random.Generator) -> None:
        self.layout[slot] = draw_layout(lambda: rng.integers(self.options.size, size=(3, 2)), self.split)
        if self.options.shuffle_actions:
            self.controls[slot] = rng.permutation(len(MOVES))

    def begin(self, slots: np.ndarray, rng: np.random.Generator) -> None:
        self.place[slots] = self.layout[slots, 0]
        self.has_key[slots] = False

    def advance(
        self, actions: np.ndarray, progress: Progress, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, Arrays]:
        moves = MOVES[self.controls[np.arange(self.count), actions]]
        self.place = (self.place + moves).clip(0, self.options.size - 1)
        at_door, at_key = (self.place[:, None] == self.layout[:, 1:]).all(axis=2).T
        opened = at_door & self.has_key
        picked = at_key & ~self.has_key
        self.has_key |= picked
        return opened | picked, opened, {"success": opened}

    def observe(self, progress: Progress) -> Arrays:
        size = self.options.size
        lit = [self.layout[:, 1:].reshape(self.count, 4) / size] if self.options.light else []
        return {PLAIN: grids.columns(self.place / size, self.has_key, progress.attempt_step / self.limit, *lit)}

    def render(self) -> np.ndarray:
        _, door, key = self.layout[0]
        places = [(door, grids.GOAL)] if self.has_key[0] else [(door, grids.GOAL), (key, grids.KEY)]
        return grids.picture(np.zeros((self.options.size,) * 2, bool), places, self.place[0])
