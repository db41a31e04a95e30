"""Drawing actions on the host. NumPy does it several times faster than torch for small batches, and the draws
are the same on every device."""

import numpy as np

from outrider.core.spec import ActionSpec


def choose(scores: np.ndarray, spec: ActionSpec, mask: np.ndarray | None = None) -> np.ndarray:
    """The best legal choice in each part of a discrete action, from scores [N, width]."""
    if mask is not None:
        scores = np.where(mask, scores, -np.inf)
    if spec.kind == "discrete":
        return scores.argmax(-1)
    parts = np.split(scores, np.cumsum(spec.sizes)[:-1], axis=-1)
    return np.stack([part.argmax(-1) for part in parts], axis=-1)


def sample_logits(
    logits: np.ndarray, spec: ActionSpec, mask: np.ndarray | None, rng: np.random.Generator | None
) -> np.ndarray:
    """A draw from softmax(logits) by the Gumbel trick; without `rng`, the mode."""
    return choose(logits if rng is None else logits + rng.gumbel(size=logits.shape), spec, mask)


def uniform_actions(spec: ActionSpec, count: int, mask: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """Uniform over the legal actions. An axis of a box with a missing bound is drawn from N(0, 1) instead."""
    if spec.kind == "mixed":
        choices, box = spec.halves
        legal = None if mask is None else mask[:, : choices.width]
        return mixed(uniform_actions(choices, count, legal, rng), uniform_actions(box, count, None, rng))
    if spec.kind != "box":
        return choose(rng.random((count, spec.width)), spec, mask)
    low, high = np.array(spec.low), np.array(spec.high)
    bounded = np.isfinite(low) & np.isfinite(high)
    actions = rng.uniform(np.where(bounded, low, 0), np.where(bounded, high, 1), (count, spec.width))
    if not bounded.all():
        actions = np.where(bounded, actions, rng.standard_normal(actions.shape).clip(low, high))
    return actions.astype(np.float32)


def mixed(choices: np.ndarray, point: np.ndarray) -> np.ndarray:
    return np.concatenate([choices, point], axis=-1, dtype=np.float32)


def from_unit_box(unit: np.ndarray, spec: ActionSpec) -> np.ndarray:
    """From [-1, 1], to which it is clipped, to a box's own bounds. A mixed action's choices pass unchanged."""
    if spec.kind == "mixed":
        choices, point = spec.split(unit)
        return mixed(choices, from_unit_box(point, spec.halves[1]))
    low = np.array(spec.low)
    high = np.array(spec.high)
    return (low + (unit.clip(-1, 1) + 1) / 2 * (high - low)).astype(np.float32)
