"""Three small memory tasks with one interface, for seeing what reward scales do to multi-task learning."""

from dataclasses import dataclass

import numpy as np

from outrider.core.protocols import Split
from outrider.core.step import Arrays
from outrider.envs.settings import EnvSettings
from outrider.envs.spaces import PLAIN
from outrider.envs.tasks import grids
from outrider.envs.trials import Progress, Task

SYMBOLS = 4
STEPS = 8
DELAY = 4
BEST = {"bandit": STEPS - (SYMBOLS - 1) / 2, "echo": STEPS - 1.0, "recall": float(STEPS - DELAY)}
"""The highest expected return of each task."""
_ECHO = 1
_RECALL = 2


@dataclass(frozen=True)
class NoOptions:
    pass


class MemoryMix(Task):
    """Eight steps, each of which shows a symbol one-hot, or nothing, and pays 1 for the right one of four actions.

    `bandit` shows nothing, and one hidden action is right throughout. `echo` shows a new symbol at every step,
    and the one before is right. `recall` shows a symbol at the first step, which is right in the last four.
    """

    Options = NoOptions
    names = tuple(BEST)
    saved = ("kind", "symbols")

    def __init__(self, options: NoOptions, settings: EnvSettings, split: Split) -> None:
        super().__init__(options, settings, split)
        self.spec = grids.vector_spec(SYMBOLS, SYMBOLS)
        self.limit = STEPS
        self.kind = np.zeros(self.count, np.int64)
        self.symbols = np.zeros((self.count, STEPS), np.int64)

    def draw(self, slot: int, rng: np.random.Generator) -> None:
        self.kind[slot] = rng.integers(len(BEST))
        self.symbols[slot] = rng.integers(SYMBOLS, size=STEPS)

    def begin(self, slots: np.ndarray, rng: np.random.Generator) -> None:
        """An attempt has no state but its step."""

    def advance(
        self, actions: np.ndarray, progress: Progress, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, Arrays]:
        step = progress.attempt_step
        right = self.symbols[np.arange(self.count), np.where(self.kind == _ECHO, step - 1, 0)]
        pays = step >= np.array([0, 1, DELAY])[self.kind]
        return pays & (actions == right), step == STEPS - 1, {}

    def observe(self, progress: Progress) -> Arrays:
        step = progress.attempt_step
        is_shown = ((self.kind == _ECHO) & (step < STEPS)) | ((self.kind == _RECALL) & (step == 0))
        symbol = self.symbols[np.arange(self.count), step % STEPS]
        return {PLAIN: ((symbol[:, None] == np.arange(SYMBOLS)) & is_shown[:, None]).astype(np.float32)}
