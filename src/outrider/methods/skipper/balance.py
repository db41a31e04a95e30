"""Drawing rows so that rare states are learned as well as common ones, as in Skew-Fit (Pong et al. 2020)."""

from typing import Any

import numpy as np

from outrider.core.jit import kernel
from outrider.replay.columns import ColumnRing

_ENDS = ("state", "target")


class Balanced:
    """A sampler. Each row belongs to the group of its state and to that of its target.

    A group is drawn in proportion to its count of rows to the power `1 - balance`, and then one of its newest rows.
    """

    def __init__(self, ring: ColumnRing, states: int, balance: float, rng: np.random.Generator) -> None:
        self._ring = ring
        self._states = states
        self._exponent = 1 - balance
        self._rng = rng
        self._counts = np.zeros(len(_ENDS) * states, np.int64)
        self._members = np.zeros((len(self._counts), -(-ring.rows // states)), np.uint32)

    def draw(self, count: int, steps: int = 0) -> tuple[np.ndarray, None]:
        weights = np.where(self._counts > 0, self._counts**self._exponent, 0)
        groups = self._rng.choice(len(weights), count, p=weights / weights.sum())
        places = self._rng.integers(np.minimum(self._counts[groups], self._members.shape[1]))
        return self._members[groups, places].astype(np.int64), None

    def admit(self, count: int) -> None:
        ring = self._ring
        index = ring.index(np.arange(max(ring.size - count, 0), ring.size))
        for number, end in enumerate(_ENDS):
            groups = ring.columns[end][index].astype(np.int64) + number * self._states
            _enrol(self._members, self._counts, groups, index)

    def update_priorities(self, index: np.ndarray, errors: np.ndarray) -> None:
        pass

    def state_dict(self) -> dict[str, Any]:
        return {"members": self._members, "counts": self._counts}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._members = state["members"].copy()
        self._counts = state["counts"].copy()


@kernel()
def _enrol(members: np.ndarray, counts: np.ndarray, groups: np.ndarray, index: np.ndarray) -> None:
    """A member that the ring has since overwritten names a newer row, which does no harm."""
    for row in range(len(index)):
        group = groups[row]
        members[group, counts[group] % members.shape[1]] = index[row]
        counts[group] += 1
