"""How far the estimators and the generator are from the oracle."""

from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from outrider.config import TrainConfig
from outrider.core import seeds
from outrider.core.protocols import Split
from outrider.core.step import Arrays, concatenate
from outrider.envs.make import make_envs
from outrider.envs.spaces import PLAIN
from outrider.envs.tasks.lava.board import LAVA, Board
from outrider.methods.skipper.estimators import Estimators
from outrider.methods.skipper.generator import Generator
from outrider.methods.skipper.graphs import features_of, oracle_of
from outrider.nets.layers import array

_TARGETS = 8
_ERRORS = ("wrong_action", "never_arrives", "distance_error", "discount_error", "reward_error")


def openings(config: TrainConfig, split: Split, count: int) -> np.ndarray:
    """The first observations of some episodes."""
    with closing(make_envs(replace(config.env, count=count), config.seed, split)) as envs:
        return envs.reset().obs[PLAIN]


def estimator_errors(estimators: Estimators, board: Board, obs: np.ndarray, max_edge: float) -> dict[str, Any]:
    """Means over the pairs of states that are nearer than the last atom, and the same `by_distance`.

    `deluded` is the share of pairs with no way between them whose edge would be trusted.
    """
    rng = seeds.stream(0, "diagnostics")
    pairs = concatenate([_pairs(estimators, board, *one, rng) for one in zip(*board.read(obs), strict=True)])
    true = pairs["true"]
    names = [name for name in _ERRORS if name != "reward_error" or "reward" in estimators.heads]
    is_near = (true > 0) & (true < estimators.settings.distance_atoms)
    figures: dict[str, Any] = {name: float(pairs[name][is_near].mean()) for name in names}
    figures["wrong_termination"] = float(pairs["wrong_termination"].mean())
    if np.isinf(true).any():
        figures["deluded"] = float((pairs["distance"][np.isinf(true)] <= max_edge).mean())
    groups = {str(int(steps)): true == steps for steps in np.unique(true[is_near])}
    figures["by_distance"] = {
        steps: {"pairs": int(group.sum())} | {name: float(pairs[name][group].mean()) for name in ("distance", *names)}
        for steps, group in groups.items()
    }
    return figures


def generator_figures(generator: Generator, board: Board, obs: np.ndarray) -> dict[str, float]:
    """Of the states that can be reached, the share that some code decodes to; of the codes, the share that decode
    to lava or to a state that is cut off."""
    cells, states = board.read(obs)
    decoded = board.canonical(cells, generator.decode(np.tile(np.arange(generator.codes), (len(obs), 1)), obs))
    covered = []
    useless = []
    for layout, state, imagined in zip(cells, states, decoded, strict=True):
        oracle = oracle_of(board, layout)
        is_useful = oracle.reachable(state) & (layout[board.cell(np.arange(board.states))] != LAVA)
        covered.append(np.isin(np.flatnonzero(is_useful & ~oracle.is_terminal), imagined).mean())
        useless.append(1 - is_useful[imagined].mean())
    return {"states_covered": float(np.mean(covered)), "useless_codes": float(np.mean(useless))}


@torch.no_grad()
def _pairs(estimators: Estimators, board: Board, cells: np.ndarray, start: int, rng: np.random.Generator) -> Arrays:
    """From every state that can be played, to the goal and a few states off the lava."""
    oracle = oracle_of(board, cells)
    gamma = estimators.settings.gamma
    states = np.arange(board.states)
    is_reachable = oracle.reachable(start)
    sources = np.flatnonzero(is_reachable & ~oracle.is_terminal)
    others = rng.permutation(states[~oracle.is_terminal & (board.canonical(cells[None], states[None])[0] == states)])
    targets = np.append(others[: _TARGETS - 1], board.goal(cells))
    features = features_of(estimators, board, np.tile(cells, (board.states, 1)), states)
    source, target = (ends.ravel() for ends in np.meshgrid(sources, targets, indexing="ij"))
    ends = (torch.from_numpy(end).to(features.device) for end in (source, target))
    action, distance, discount, reward = map(array, estimators.edges(features, next(ends), next(ends)))

    distances, rewards = oracle.paths(states, gamma)
    true = distances[source, target]
    after = oracle.next_state[source, action]
    column = np.tile(np.arange(len(targets)), len(sources))
    greedy = np.tile(states[:, None], len(targets))
    greedy[source, column] = after
    greedy[targets, np.arange(len(targets))] = targets
    for _ in range(board.states.bit_length()):  # doubles the steps taken
        greedy = np.take_along_axis(greedy, greedy, 0)
    return {
        "true": true,
        "distance": distance,
        "wrong_action": distances[after, target] != true - 1,
        "never_arrives": greedy[source, column] != target,
        "distance_error": np.abs(distance - true),
        "discount_error": np.abs(discount - gamma**true),
        "reward_error": np.abs(reward - rewards[source, target]),
        "wrong_termination": (array(estimators.is_terminal(features)) != oracle.is_terminal)[is_reachable],
    }
