"""Targets for delusion suppression. Hindsight names only states that were reached, so these may be out of reach."""

import numpy as np

from outrider.envs.states.space import StateSpace, states_by_cell
from outrider.methods.skipper.graphs import is_deadly
from outrider.methods.skipper.hindsight import Rows
from outrider.methods.skipper.policy import PlanningPolicy
from outrider.methods.skipper.settings import UpdateSettings

_ANY_LAYER = 0.3  # or no target would show that a key cannot be had anywhere


def imagined_targets(
    policy: PlanningPolicy, rows: Rows, settings: UpdateSettings, rng: np.random.Generator
) -> np.ndarray | None:
    """A grid for each row, or None without suppression."""
    if not settings.suppression:
        return None
    space = policy.space
    states = borrowed_targets(space, rows, rng) if settings.borrowed else np.empty_like(rows.state)
    others = slice(int(settings.borrowed * len(states)), None)
    if len(states[others]):
        states[others] = _checkpoints(policy, rows.contexts[others], rows.obs[others], rng)
    return space.draw(rows.contexts, space.canonical(rows.contexts, states))


def borrowed_targets(space: StateSpace, rows: Rows, rng: np.random.Generator) -> np.ndarray:
    """Each row takes the way from state to target of another that has its action and its layer, such as a heading.

    So a step into lava meets the targets that such a step reaches on open ground, which are the edges that mislead.
    """
    by_cell = states_by_cell(space)
    cells, layers = by_cell.shape
    place = by_cell.ravel().argsort()
    cell, layer = np.divmod(place[rows.state], layers)
    target_cell, target_layer = np.divmod(place[rows.target], layers)
    order = np.lexsort((layer, rows.action))
    lender = np.empty_like(order)
    lender[order] = np.roll(order, 1)
    is_free = rng.random(len(cell)) < _ANY_LAYER
    new_layer = np.where(is_free, rng.integers(layers, size=len(cell)), target_layer[lender])
    return by_cell[(cell + (target_cell - cell)[lender]) % cells, new_layer]


def _checkpoints(policy: PlanningPolicy, contexts: np.ndarray, obs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """States such as plans will hold."""
    if policy.generator is not None:
        return policy.generator.sample(obs, rng)
    is_allowed = ~is_deadly(policy.space, contexts)
    return (rng.random(is_allowed.shape) + is_allowed).argmax(-1)
