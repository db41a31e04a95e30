"""How far the estimators and the generator are from the oracle."""

from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from outrider.config import TrainConfig
from outrider.core import seeds
from outrider.core.notes import warn
from outrider.core.protocols import Split
from outrider.core.step import Arrays, concatenate
from outrider.envs.make import make_envs
from outrider.envs.states.space import StateSpace, canonical_rows
from outrider.methods.skipper.estimators import Estimators
from outrider.methods.skipper.generator import Generator
from outrider.methods.skipper.graphs import features_of, is_deadly, oracle_of
from outrider.nets.layers import array, on_device

_TARGETS = 8
_COLLAPSED = 0.2
_ERRORS = ("wrong_action", "never_arrives", "distance_error", "discount_error", "reward_error")


def openings(config: TrainConfig, split: Split, count: int) -> Arrays:
    """The first observations of some episodes."""
    with closing(make_envs(replace(config.env, count=count), config.seed, split)) as envs:
        return envs.reset().obs


def estimator_errors(estimators: Estimators, space: StateSpace, obs: Arrays, max_edge: float) -> dict[str, Any]:
    """Means over the pairs of states that are nearer than the last atom, and the same `by_distance`.

    `deluded` is the share of pairs with no way between them whose edge would be trusted.
    """
    rng = seeds.stream(0, "diagnostics")
    pairs = concatenate([_pairs(estimators, space, *one, rng) for one in zip(*space.split(obs), strict=True)])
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


def generator_figures(generator: Generator, space: StateSpace, obs: Arrays) -> dict[str, float]:
    """Of the states that can be reached, the share that some code decodes to; of the codes, the share that decode
    to a deadly state or to one that is cut off."""
    contexts, states = space.split(obs)
    decoded = canonical_rows(space, contexts, generator.decode_all(space.draw(contexts, states)))
    covered = []
    useless = []
    for context, state, imagined in zip(contexts, states, decoded, strict=True):
        oracle = oracle_of(space, context)
        is_useful = oracle.reachable(state) & ~is_deadly(space, context[None])[0]
        covered.append(np.isin(np.flatnonzero(is_useful & ~oracle.is_terminal), imagined).mean())
        useless.append(1 - is_useful[imagined].mean())
    return {"states_covered": float(np.mean(covered)), "useless_codes": float(np.mean(useless))}


def warn_of_collapse(generator: Generator, space: StateSpace, obs: Arrays, visited: int) -> None:
    """`visited` counts the distinct states that it has learned from. This needs no oracle."""
    decoded = generator.decode_all(space.draw(*space.split(obs)))
    distinct = np.mean([len(np.unique(states)) for states in decoded])
    if distinct < _COLLAPSED * min(generator.codes, visited):
        warn(
            f"The generator has collapsed: its {generator.codes} codes decode to {distinct:.0f} distinct states, of "
            f"{visited} that were visited, so plans lack checkpoints. Let it learn for longer, or try "
            "--generator.kind salient --generator.kl_weight 0.03."
        )


@torch.no_grad()
def _pairs(
    estimators: Estimators, space: StateSpace, context: np.ndarray, start: int, rng: np.random.Generator
) -> Arrays:
    """From every state that can be played, to the goal and a few others that end nothing."""
    oracle = oracle_of(space, context)
    gamma = estimators.settings.gamma
    states = np.arange(space.states)
    is_reachable = oracle.reachable(start)
    sources = np.flatnonzero(is_reachable & ~oracle.is_terminal)
    contexts = np.tile(context, (space.states, 1))
    others = rng.permutation(states[~oracle.is_terminal & (space.canonical(contexts, states) == states)])
    targets = np.append(others[: _TARGETS - 1], space.goal(context[None]))
    features = features_of(estimators, space, contexts, states)
    source, target = (ends.ravel() for ends in np.meshgrid(sources, targets, indexing="ij"))
    ends = (on_device(end, features.device) for end in (source, target))
    action, distance, discount, reward = map(array, estimators.edges(features, next(ends), next(ends)))

    distances, rewards = oracle.paths(states, gamma)
    true = distances[source, target]
    after = oracle.next_state[source, action]
    column = np.tile(np.arange(len(targets)), len(sources))
    greedy = np.tile(states[:, None], len(targets))
    greedy[source, column] = after
    greedy[targets, np.arange(len(targets))] = targets
    for _ in range(space.states.bit_length()):  # doubles the steps taken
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
