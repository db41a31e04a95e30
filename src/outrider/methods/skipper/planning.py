"""The planners' mathematics, as pure functions of arrays. Vertex 0 is the present state and the last is the goal."""

from typing import NamedTuple

import numpy as np

from outrider.core.jit import kernel

_FAR = 1000.0
_TOLERANCE = 1e-5
_MEDOID_PASSES = 5


class Graph(NamedTuple):
    """For B environments: edges [B, V, V] from row to column, infinitely long at an absent vertex."""

    distance: np.ndarray
    discount: np.ndarray
    reward: np.ndarray
    terminal: np.ndarray
    """[B, V]."""


class Plan(NamedTuple):
    target: np.ndarray
    """[B]: a vertex, or -1 if no edge leaves the first."""
    q: np.ndarray
    """[B, V, V]: each edge's value; 0 for a removed one."""
    edges: np.ndarray
    """[B, V, V]: those that were not removed."""


def first_of_each(keys: np.ndarray) -> np.ndarray:
    """Which of the vertices [B, V] are left when duplicates go. The first and the last always stay."""
    same = keys[:, :, None] == keys[:, None]
    kept = ~(np.tril(same, -1).any(-1) | same[:, :, -1])
    kept[:, [0, -1]] = True
    return kept


def prune(graph: Graph, present: np.ndarray, keep: int, order: np.ndarray) -> np.ndarray:
    """The vertices [B, keep] that k-medoids leaves, the first and last in their places; -1 where there are too few.

    The free medoids start as the first present vertices in `order`, a permutation [B, V].
    """
    distance = np.where(graph.terminal[:, :, None], _FAR, graph.distance.clip(1, _FAR)).astype(np.float64)
    distance = np.minimum(distance, distance.swapaxes(1, 2)) * ~np.eye(present.shape[1], dtype=bool)
    is_free = present.copy()
    is_free[:, [0, -1]] = False
    in_order = np.take_along_axis(is_free, order, 1)
    starts = np.take_along_axis(np.where(in_order, order, -1), (~in_order).argsort(1, stable=True)[:, : keep - 2], 1)
    medoids = np.column_stack([np.zeros(len(order), int), starts, np.full(len(order), order.shape[1] - 1)])
    for row in np.flatnonzero(present.sum(1) > keep):
        is_free[row, medoids[row]] = False
        _swap_medoids(medoids[row], is_free[row], distance[row] * present[row])
    return medoids


@kernel()
def _swap_medoids(medoids: np.ndarray, is_free: np.ndarray, distance: np.ndarray) -> None:
    """Each inner medoid in turn becomes the free vertex that most lowers the summed distance to the nearest one."""
    nearest = np.empty(len(distance))
    for _ in range(_MEDOID_PASSES):
        has_changed = False
        for slot in range(1, len(medoids) - 1):
            for vertex in range(len(distance)):
                nearest[vertex] = np.inf
                for other in range(len(medoids)):
                    if other != slot:
                        nearest[vertex] = min(nearest[vertex], distance[medoids[other], vertex])
            lowest = _cost(nearest, distance[medoids[slot]])
            for vertex in range(len(distance)):
                cost = _cost(nearest, distance[vertex])
                if is_free[vertex] and cost < lowest:
                    is_free[medoids[slot]] = True
                    is_free[vertex] = False
                    medoids[slot] = vertex
                    lowest = cost
                    has_changed = True
        if not has_changed:
            break


@kernel()
def _cost(nearest: np.ndarray, to_medoid: np.ndarray) -> float:
    total = 0.0
    for vertex in range(len(nearest)):
        total += min(nearest[vertex], to_medoid[vertex])
    return total


def solve(graph: Graph, is_here: np.ndarray, max_edge: float, sweeps: int) -> Plan:
    """Value iteration on the proxy problem: q_ij = R_ij + discount_ij * max_k q_jk.

    `is_here` [B, V] marks the vertices that are the present state, which no edge may enter.
    """
    goes_on = ~graph.terminal
    goes_on[:, 0] = True
    edges = np.isfinite(graph.distance) & (graph.distance <= max_edge) & ~np.eye(is_here.shape[1], dtype=bool)
    edges &= goes_on[:, :, None] & ~is_here[:, None]
    reward = graph.reward * edges
    discount = graph.discount * edges
    values = np.zeros(is_here.shape, reward.dtype)
    for _ in range(sweeps):
        q = reward + discount * values[:, None]
        before = values
        values = q.max(-1)
        if np.array_equal(before, values):
            break
    first = np.where(edges[:, 0], q[:, 0], -np.inf)
    best = first.max(-1, keepdims=True)
    # With no way to any reward, all edges tie; the nearest vertex may then be lava.
    cost = graph.distance[:, 0] + _FAR * (graph.terminal & (best <= _TOLERANCE))
    target = np.where(edges[:, 0] & (first >= best - _TOLERANCE), cost, np.inf).argmin(-1)
    return Plan(np.where(edges[:, 0].any(-1), target, -1), q, edges)


def cheapest_chain(cost: np.ndarray, vertex_of_code: np.ndarray, draws: np.ndarray, elites: int) -> np.ndarray:
    """LEAP's cross-entropy search for the chain of vertices, from the first to the last, whose longest leg is least.

    `cost` is [V, V], and `draws` are uniform, [rounds, samples, subgoals, bits].
    """
    samples, subgoals, bits = draws.shape[1:]
    chances = np.full((subgoals, bits), 0.5)
    chains = np.full((samples, subgoals + 2), len(cost) - 1)
    chains[:, 0] = 0
    for uniform in draws:
        ones = uniform < chances
        chains[:, 1:-1] = vertex_of_code[ones @ (1 << np.arange(bits))]
        longest = cost[chains[:, :-1], chains[:, 1:]].max(-1)
        ranks = longest.argsort(kind="stable")
        if longest[ranks[0]] < 1.01:
            break
        chances = 0.99 * ones[ranks[:elites]].mean(0) + 0.01 * 0.5
    return chains[ranks[0]]
