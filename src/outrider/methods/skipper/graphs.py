"""Graphs over given states [B, V] of given contexts: as estimated, or true. An absent vertex is -1."""

import functools

import numpy as np
import torch
from torch import Tensor

from outrider.envs.states.oracle import Oracle
from outrider.envs.states.space import StateSpace
from outrider.methods.skipper.estimators import Estimators
from outrider.methods.skipper.planning import Graph
from outrider.nets.layers import array, on_device

_GRIDS_AT_ONCE = 512


@torch.no_grad()
def features_of(estimators: Estimators, space: StateSpace, contexts: np.ndarray, states: np.ndarray) -> Tensor:
    grids = on_device(space.draw(contexts, states), estimators.lengths.device)
    return torch.cat([estimators.encoder(part) for part in grids.split(_GRIDS_AT_ONCE)])


@torch.no_grad()
def estimated_graph(
    estimators: Estimators, space: StateSpace, contexts: np.ndarray, vertices: np.ndarray, with_reward: bool = True
) -> Graph:
    """Each vertex is encoded once, and absent ones cost nothing."""
    present = vertices >= 0
    graph = empty_graph(vertices)
    features = features_of(estimators, space, contexts[present.nonzero()[0]], vertices[present])
    pairs = present[:, :, None] & present[:, None]
    slot, source, target = pairs.nonzero()
    row = present.cumsum().reshape(present.shape) - 1
    ends = (on_device(row[slot, end], features.device) for end in (source, target))
    edges = estimators.edges(features, next(ends), next(ends), with_reward)
    graph.distance[pairs], graph.discount[pairs], graph.reward[pairs] = map(array, edges[1:])
    graph.terminal[present] = array(estimators.is_terminal(features))
    graph.terminal[:, 0] = False  # the episode has not ended
    return graph


def true_graph(space: StateSpace, contexts: np.ndarray, vertices: np.ndarray, gamma: float) -> Graph:
    graph = empty_graph(vertices)
    for slot, row in enumerate(vertices):
        present = np.flatnonzero(row >= 0)
        oracle = oracle_of(space, contexts[slot])
        states = row[present]
        pairs = (slot, present[:, None], present)
        distance, reward = (table[:, states] for table in oracle.paths(states, gamma))
        graph.distance[pairs] = distance
        graph.discount[pairs] = gamma**distance
        graph.reward[pairs] = reward
        graph.terminal[slot, present] = oracle.is_terminal[states]
    return graph


def empty_graph(vertices: np.ndarray) -> Graph:
    discount, reward = np.zeros((2, *vertices.shape, vertices.shape[1]), np.float32)
    return Graph(np.full_like(reward, np.inf), discount, reward, np.zeros(vertices.shape, bool))


def is_deadly(space: StateSpace, contexts: np.ndarray) -> np.ndarray:
    """By the oracle, the states [B, states] that end an episode and are not its goal."""
    states = np.tile(np.arange(space.states), len(contexts))
    repeated = contexts.repeat(space.states, axis=0)
    is_goal = space.canonical(repeated, states) == space.goal(contexts).repeat(space.states)
    return (space.is_terminal(repeated, states) & ~is_goal).reshape(len(contexts), -1)


def oracle_of(space: StateSpace, context: np.ndarray) -> Oracle:
    return _oracle(space, context.tobytes())


@functools.lru_cache(256)
def _oracle(space: StateSpace, context: bytes) -> Oracle:
    return Oracle(space, np.frombuffer(context, np.uint8), canonical=True)
