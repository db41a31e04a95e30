"""A binary tree over non-negative weights: update and proportional draw in logarithmic time."""

import numpy as np

from outrider.core.jit import kernel


class SumTree:
    """Node 1 is the root. Each node is recomputed from its children, so the tree depends on its leaves alone."""

    def __init__(self, size: int) -> None:
        self._first_leaf = 1 << max(size - 1, 1).bit_length()
        self._sums = np.zeros(2 * self._first_leaf)
        self._minima = np.full(2 * self._first_leaf, np.inf)
        self.weights = self._sums[self._first_leaf : self._first_leaf + size]

    @property
    def total(self) -> float:
        return float(self._sums[1])

    @property
    def smallest(self) -> float:
        """Of the weights that are not 0."""
        return float(self._minima[1])

    def set(self, index: np.ndarray, weights: np.ndarray) -> None:
        _set(self._sums, self._minima, index + self._first_leaf, weights.astype(np.float64))

    def find(self, points: np.ndarray) -> np.ndarray:
        """For each point from 0 to `total`, the index at which the running sum of the weights passes it."""
        return _find(self._sums, points) - self._first_leaf


@kernel()
def _set(sums: np.ndarray, minima: np.ndarray, nodes: np.ndarray, weights: np.ndarray) -> None:
    for i, node in enumerate(nodes):
        sums[node] = weights[i]
        minima[node] = weights[i] if weights[i] > 0 else np.inf
        while node > 1:
            node //= 2
            sums[node] = sums[2 * node] + sums[2 * node + 1]
            minima[node] = min(minima[2 * node], minima[2 * node + 1])


@kernel()
def _find(sums: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Level by level for all points together, so that their cache misses overlap."""
    nodes = np.ones(len(points), np.int64)
    points = points.copy()
    while len(nodes) and 2 * nodes[0] < len(sums):
        for i in range(len(nodes)):
            left = 2 * nodes[i]
            # Rounding must never lead into an empty subtree.
            goes_right = (points[i] >= sums[left]) & (sums[left + 1] > 0)
            points[i] -= goes_right * sums[left]
            nodes[i] = left + goes_right
    return nodes
