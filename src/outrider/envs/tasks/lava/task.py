"""The task: which layouts each split plays, and from where."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from outrider.core import seeds
from outrider.core.errors import InputError
from outrider.core.locations import locate
from outrider.core.protocols import Split
from outrider.core.settings import setting
from outrider.core.step import Arrays
from outrider.envs.settings import EnvSettings
from outrider.envs.spaces import PLAIN
from outrider.envs.states.oracle import Oracle
from outrider.envs.tasks import grids
from outrider.envs.tasks.lava.board import GOAL, HEADINGS, KEY, LAVA, Board, Version
from outrider.envs.tasks.lava.layouts import Layout, generate, read_layouts
from outrider.envs.tasks.layouts import draw_layout
from outrider.envs.trials import Progress, Task

SPREAD = 0.05
"""A held-out layout's share of lava is within this of its difficulty."""
_MOST_NAMES = 50
_ACTIONS = {
    "v1": ("turn right", "turn left", "ahead"),  # as the picture shows them, whose y runs upwards
    "v2": ("right", "up", "left", "down"),
    "v3": ("right", "ahead", "left", "back"),
}
_COLOURS = {LAVA: (245, 150, 70), GOAL: grids.GOAL, KEY: grids.KEY}


@dataclass(frozen=True)
class LavaOptions:
    version: Version = setting("v2", "v1 turns or moves, v2 moves four ways, v3 turns and moves; key is v3 with a key")
    size: int = setting(12, "cells a side", least=4, most=64)
    stochasticity: float = setting(0.0, "chance that an action is drawn again, uniformly", least=0, most=1)
    tasks: int = setting(50, "training layouts; 0 for a new one in every episode", least=0, most=100_000)
    task_seed: int = setting(0, "chooses the training layouts, whatever the run's seed", least=0)
    difficulty: float = setting(0.4, "share of lava in training", least=SPREAD, most=0.9)
    test_difficulties: tuple[float, ...] = setting(
        (0.25, 0.35, 0.45, 0.55), "those of validation and test", least=SPREAD, most=0.85
    )
    train_starts: Literal["uniform", "fixed"] = setting("uniform", "any state that can be reached, or the far side")
    test_starts: Literal["uniform", "fixed"] = setting("fixed", "the same for validation and test")
    train_layouts: str = setting("", "a file of layouts to train on")
    test_layouts: str = setting("", "a file of layouts to test on")

    def __post_init__(self) -> None:
        if not self.test_difficulties:
            raise InputError("test_difficulties needs at least one number.")


@dataclass(frozen=True)
class KeyLavaOptions(LavaOptions):
    version: Literal["key"] = setting("key", "RandDistShift has the others")


class RandDistShift(Task):
    """Shows the whole grid: each cell's kind, what is under the agent, and but for v2 its heading."""

    Options: ClassVar[type[LavaOptions]] = LavaOptions
    fps = 3
    saved = ("cells", "state", "starts", "kind")

    def __init__(self, options: LavaOptions, settings: EnvSettings, split: Split) -> None:
        super().__init__(options, settings, split)
        self.board = board = Board(options.size, options.version)
        self.spec = board.spec
        self.limit = 4 * options.size**2 if board.has_key else 64
        self.cells = np.zeros((self.count, board.size**2), np.uint8)
        self.state, self.starts, self.kind = np.zeros((3, self.count), np.int64)
        self.action_names = _ACTIONS.get(options.version, _ACTIONS["v3"])
        self._is_uniform = (options.train_starts if split == "train" else options.test_starts) == "uniform"
        self._difficulties = tuple(dict.fromkeys(options.test_difficulties))
        self._known: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        # Both files are read whatever the split, so that a fault in one is known before training.
        files = {"train": options.train_layouts, "test": options.test_layouts}
        own = {name: read_layouts(locate(file), board) for name, file in files.items() if file}
        self._own = own.get(split, [])
        self._tasks = len(self._own) or (options.tasks if split == "train" else 0)
        if split != "train" and self._tasks <= _MOST_NAMES:
            numbered = tuple(f"layout {number + 1}" for number in range(self._tasks))
            self.names = numbered or tuple(map(str, self._difficulties))

    def draw(self, slot: int, rng: np.random.Generator) -> None:
        kind = self.kind[slot] = int(rng.integers(self._tasks or len(self._difficulties)))
        if self._tasks and kind not in self._known:
            stream = seeds.stream(self.options.task_seed, "lava", kind)
            self._known[kind] = self._with_starts(self._own[kind] if self._own else self._new_layout(kind, stream))
        self.cells[slot], starts = self._known[kind] if self._tasks else self._with_starts(self._new_layout(kind, rng))
        self.starts[slot] = starts[rng.integers(len(starts))]

    def begin(self, slots: np.ndarray, rng: np.random.Generator) -> None:
        self.state[slots] = self.starts[slots]

    def advance(
        self, actions: np.ndarray, progress: Progress, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, Arrays]:
        board = self.board
        if chance := self.options.stochasticity:
            actions = np.where(rng.random(self.count) < chance, rng.integers(board.actions, size=self.count), actions)
        self.state, reward = board.move(self.cells, self.state, actions)
        return reward, board.is_terminal(self.cells, self.state), {"success": board.has_won(self.cells, self.state)}

    def observe(self, progress: Progress) -> Arrays:
        return {PLAIN: self.board.draw(self.cells, self.state)}

    def render(self) -> np.ndarray:
        board = self.board
        size = self.board.size
        cells = board.read(board.draw(self.cells[:1], self.state[:1]))[0].reshape(size, size)
        places = [(place, colour) for kind, colour in _COLOURS.items() for place in np.argwhere(cells == kind).tolist()]
        facing = HEADINGS[self.state[0] % 4] if board.headings > 1 else None
        return grids.picture(np.zeros((size, size), bool), places, divmod(int(board.cell(self.state)[0]), size), facing)

    def _new_layout(self, kind: int, rng: np.random.Generator) -> Layout:
        middle, spread = (self.options.difficulty, 0) if self.split == "train" else (self._difficulties[kind], SPREAD)
        proposals = []

        def lava() -> np.ndarray:
            proposals.append(generate(self.board, middle - spread, middle + spread, rng))
            return proposals[-1].cells == LAVA

        draw_layout(lava, self.split)
        return proposals[-1]

    def _with_starts(self, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
        if not self._is_uniform:
            return layout.cells, np.array([layout.start])
        oracle = Oracle(self.board, layout.cells)
        return layout.cells, np.flatnonzero(oracle.reachable(layout.start) & ~oracle.is_terminal)


class KeyRandDistShift(RandDistShift):
    """The version `key`, under the name that its authors gave it."""

    Options = KeyLavaOptions
