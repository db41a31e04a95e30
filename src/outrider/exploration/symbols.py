"""An episodic bonus for grids of symbols, which pays for new sights and for new changes in place.

A cell that shows a symbol for the first time earns 1 / (1 + k)^2, where k cells have shown that symbol in the episode.
A step that turns one symbol into another, and leaves the rest of the view as it was, earns 1 the first time.

A gate can be milked for ever by moving objects about, since every arrangement is new. Here only single cells are, as in
the search of width 1 of Lipovetzky and Geffner (2012), and a symbol soon runs dry.
"""

import math
from typing import Any

import numpy as np

from outrider.collection.rollout import Rollout
from outrider.core.errors import InputError
from outrider.core.jit import kernel
from outrider.core.spec import Spec
from outrider.core.step import Arrays
from outrider.exploration.constant import ConstantBonus

_MOST_PAIRS = 1 << 20  # of a symbol and a cell or a second symbol, each a byte in every environment
_IN_PLACE = 2  # cells that change when a thing moves from one to the other; a view that shifts changes more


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
        if max(cells, symbols) * symbols > _MOST_PAIRS:
            raise InputError(
                f"The {cells:,} cells of {self._key} can each show {symbols:,} symbols, "
                "which is too many for the bonus symbols. Use rnd."
            )
        self._shown = np.zeros((0, symbols, cells), np.bool_)
        self._changed = np.zeros((0, symbols, symbols), np.bool_)

    def episodic(self, rollout: Rollout) -> np.ndarray:
        starts = np.ascontiguousarray(rollout.first[:-1])
        if starts.shape[1] != len(self._shown):
            self._shown = np.zeros((starts.shape[1], *self._shown.shape[1:]), np.bool_)
            self._changed = np.zeros((starts.shape[1], *self._changed.shape[1:]), np.bool_)
        steps = rollout.transitions
        return _bonuses(self._shown, self._changed, starts, self._symbols(steps.obs), self._symbols(steps.next_obs))

    def state_dict(self) -> dict[str, Any]:
        return {"shown": self._shown, "changed": self._changed}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._shown = state["shown"].copy()
        self._changed = state["changed"].copy()

    def _symbols(self, obs: Arrays) -> np.ndarray:
        """[N, cells]."""
        letters = obs[self._key].reshape(-1, self._shown.shape[2], len(self._classes))
        return np.asarray(np.ravel_multi_index(tuple(np.moveaxis(letters, -1, 0)), self._classes))


@kernel()
def _bonuses(
    shown: np.ndarray, changed: np.ndarray, starts: np.ndarray, left: np.ndarray, reached: np.ndarray
) -> np.ndarray:
    bonuses = np.zeros(starts.shape, np.float32)
    for time in range(len(starts)):
        for slot in range(starts.shape[1]):
            step = time * starts.shape[1] + slot
            if starts[time, slot]:
                shown[slot] = False
                changed[slot] = False
                _take_in_sight(shown[slot], left[step])
            for_sight = _take_in_sight(shown[slot], reached[step])
            for_change = _take_in_change(changed[slot], left[step], reached[step])
            bonuses[time, slot] = max(for_sight, for_change)
    return bonuses


@kernel()
def _take_in_sight(shown: np.ndarray, symbols: np.ndarray) -> float:
    """Returns the bonus of the cell that earns most, and marks every cell's symbol as shown."""
    bonus = 0.0
    for cell, symbol in enumerate(symbols):
        if not shown[symbol, cell]:
            bonus = max(bonus, 1 / (1 + shown[symbol].sum()) ** 2)
    for cell, symbol in enumerate(symbols):
        shown[symbol, cell] = True
    return bonus


@kernel()
def _take_in_change(changed: np.ndarray, before: np.ndarray, after: np.ndarray) -> float:
    """Symbol 0 is a hidden cell, so that what an opened door reveals is no part of the change."""
    cells = np.flatnonzero((before != after) & (before != 0) & (after != 0))
    if len(cells) > _IN_PLACE:
        return 0.0
    bonus = 0.0
    for cell in cells:
        if not changed[before[cell], after[cell]]:
            changed[before[cell], after[cell]] = True
            bonus = 1.0
    return bonus
