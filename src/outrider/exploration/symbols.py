"""An episodic bonus for grids of symbols: r = 1 / (1 + k)^2 when a cell shows a symbol for the first time.

k is the number of cells that have shown that symbol in the episode. A gate can be milked for ever by moving objects
about, since every arrangement is new. Here only single cells are, as in the search of width 1 of Lipovetzky and
Geffner (2012), and a symbol soon runs dry.
"""

import math
from typing import Any

import numpy as np

from outrider.collection.rollout import Rollout
from outrider.core.errors import InputError
from outrider.core.jit import kernel
from outrider.core.spec import Spec
from outrider.core.step import Arrays, select
from outrider.exploration.constant import ConstantBonus

_MOST_PAIRS = 1 << 20  # of a cell and a symbol, each a byte in every environment


class NewSymbols(ConstantBonus):
    """It reads the largest entry of categories. Its last axis spells a symbol, and its other axes are the cells."""

    def __init__(self, spec: Spec) -> None:
        grids = {key: entry for key, entry in spec.obs.items() if entry.kind == "categories"}
        if not grids:
            raise InputError("The bonus symbols needs an observation of categories, such as MiniGrid's. Use rnd.")
        self._key = max(grids, key=lambda key: grids[key].size)
        self._classes = grids[self._key].classes
        cells = grids[self._key].size // len(self._classes)
        symbols = math.prod(self._classes)
        if cells * symbols > _MOST_PAIRS:
            raise InputError(
                f"The {cells:,} cells of {self._key} can each show {symbols:,} symbols, "
                "which is too many for the bonus symbols. Use rnd."
            )
        self._shown = np.zeros((0, symbols, cells), np.bool_)

    def episodic(self, rollout: Rollout) -> np.ndarray:
        starts = np.ascontiguousarray(rollout.first[:-1])
        if starts.shape[1] != len(self._shown):
            self._shown = np.zeros((starts.shape[1], *self._shown.shape[1:]), np.bool_)
        openings = self._symbols(select(rollout.acted_obs, starts))
        return _bonuses(self._shown, starts, openings, self._symbols(rollout.transitions.next_obs))

    def state_dict(self) -> dict[str, Any]:
        return {"shown": self._shown}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._shown = state["shown"].copy()

    def _symbols(self, obs: Arrays) -> np.ndarray:
        """[N, cells]."""
        letters = obs[self._key].reshape(-1, self._shown.shape[2], len(self._classes))
        return np.asarray(np.ravel_multi_index(tuple(np.moveaxis(letters, -1, 0)), self._classes))


@kernel()
def _bonuses(shown: np.ndarray, starts: np.ndarray, openings: np.ndarray, reached: np.ndarray) -> np.ndarray:
    bonuses = np.zeros(starts.shape, np.float32)
    opened = 0
    for time in range(len(starts)):
        for slot in range(starts.shape[1]):
            if starts[time, slot]:
                shown[slot] = False
                _take_in(shown[slot], openings[opened])
                opened += 1
            bonuses[time, slot] = _take_in(shown[slot], reached[time * starts.shape[1] + slot])
    return bonuses


@kernel()
def _take_in(shown: np.ndarray, symbols: np.ndarray) -> float:
    """Returns the bonus of the cell that earns most, and marks every cell's symbol as shown."""
    bonus = 0.0
    for cell, symbol in enumerate(symbols):
        if not shown[symbol, cell]:
            bonus = max(bonus, 1 / (1 + shown[symbol].sum()) ** 2)
    for cell, symbol in enumerate(symbols):
        shown[symbol, cell] = True
    return bonus
