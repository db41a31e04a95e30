"""The tabular experiments of the action-balance paper: an open grid, and counts in place of networks."""

from typing import NamedTuple

import numpy as np

from outrider.core.jit import kernel

SIZE = 40
EPISODE_STEPS = 200
SEGMENT_STEPS = 128
MAX_EPISODES = 1_000
GOALS = ((0, 20), (20, 0), (10, 20), (16, 16), (20, 10))
_GAMMA = 0.99
_LAMBDA = 0.95
_VALUE_RATE = 0.1
_NOVELTY_BASE = 1.02
_MOVES = np.array([(-1, 0), (1, 0), (0, 1), (0, -1)])


class Weights(NamedTuple):
    balance: float
    """c: the weight of sqrt(N(s)) / (1 + N(s, a)) in the logits."""
    novelty: float
    """k: the reward for arriving in s' is k * 1.02 ** -N(s')."""


VARIANTS = {
    "random": Weights(0.0, 0.0),
    "RND": Weights(0.0, 0.1),
    "AB": Weights(1.0, 0.0),
    "AB-RND": Weights(1.0, 0.1),
}


class Tables(NamedTuple):
    """Indexed [x, y], or [x, y, action]."""

    counts: np.ndarray
    value: np.ndarray
    advantage: np.ndarray
    policy: np.ndarray

    @staticmethod
    def blank() -> "Tables":
        shape = (SIZE, SIZE, len(_MOVES))
        return Tables(np.zeros(shape), np.zeros(shape[:2]), np.zeros(shape), np.full(shape, 1 / len(_MOVES)))


def find_unknown_states(weights: Weights, steps: int, rng: np.random.Generator) -> tuple[np.ndarray, Tables]:
    """The share of cells from which an action has been taken, after every 10 steps; and the final tables."""
    tables = Tables.blank()
    covered = _walk(tables, weights, rng.random(steps), np.empty(0, np.int64), (-1, -1))
    return covered[9::10] / SIZE**2, tables


def steps_to_goal(weights: Weights, goal: tuple[int, int], rng: np.random.Generator) -> int:
    """All steps, over as many episodes as it takes, until the first arrival."""
    draws = rng.random(MAX_EPISODES * EPISODE_STEPS)
    return len(_walk(Tables.blank(), weights, draws, np.empty(0, np.int64), goal))


def replay(weights: Weights, actions: np.ndarray) -> Tables:
    """The tables after these actions."""
    tables = Tables.blank()
    _walk(tables, weights, np.zeros(len(actions)), actions.astype(np.int64), (-1, -1))
    return tables


@kernel()
def _walk(tables: Tables, weights: Weights, draws: np.ndarray, actions: np.ndarray, goal: tuple) -> np.ndarray:
    """Follows `actions`, or if there are none the policy. Returns the cells covered after each step taken."""
    segment = np.empty((SEGMENT_STEPS, 5), np.int64)  # x, y, action, next x, next y
    visited = np.zeros((SIZE, SIZE), np.bool_)
    covered = np.empty(len(draws), np.int64)
    x = y = total = 0
    for t in range(len(draws)):
        action = actions[t] if len(actions) else _draw(tables.policy[x, y], draws[t])
        total += not visited[x, y]
        visited[x, y] = True
        covered[t] = total
        next_x = min(max(x + _MOVES[action, 0], 0), SIZE - 1)
        next_y = min(max(y + _MOVES[action, 1], 0), SIZE - 1)
        segment[t % SEGMENT_STEPS] = x, y, action, next_x, next_y
        if (t + 1) % SEGMENT_STEPS == 0:
            learn(tables, weights, segment)
        x, y = (0, 0) if (t + 1) % EPISODE_STEPS == 0 else (next_x, next_y)
        if (x, y) == goal:
            return covered[: t + 1]
    return covered


@kernel()
def _draw(probabilities: np.ndarray, uniform: float) -> int:
    for action in range(len(probabilities) - 1):
        uniform -= probabilities[action]
        if uniform < 0:
            return action
    return len(probabilities) - 1


@kernel()
def learn(tables: Tables, weights: Weights, segment: np.ndarray) -> None:
    """Advantages backwards, from the tables as they stood; then values, counts and the policy forwards."""
    errors = np.empty(len(segment))
    advantage = later_value = 0.0
    for t in range(len(segment) - 1, -1, -1):
        x, y, action, next_x, next_y = segment[t]
        reward = weights.novelty * _NOVELTY_BASE ** -tables.counts[next_x, next_y].sum()
        errors[t] = reward + _GAMMA * later_value - tables.value[next_x, next_y]
        advantage = errors[t] + _GAMMA * _LAMBDA * advantage
        tables.advantage[x, y, action] = advantage
        later_value = tables.value[next_x, next_y]
    for t in range(len(segment)):
        x, y, action, next_x, next_y = segment[t]
        tables.value[next_x, next_y] += _VALUE_RATE * errors[t]
        counts = tables.counts[x, y]
        counts[action] += 1
        logits = weights.balance * np.sqrt(counts.sum()) / (1 + counts) + tables.advantage[x, y]
        odds = np.exp(logits - logits.max())
        tables.policy[x, y] = odds / odds.sum()
