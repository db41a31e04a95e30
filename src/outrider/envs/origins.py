"""Readings that lie far from zero and close together, such as Unix times, all round to one float32.

An origin is subtracted from them in their own type, before the cast.
"""

import numpy as np

from outrider.core.goals import ACHIEVED, DESIRED, goal_of
from outrider.core.spec import ObsSpec
from outrider.core.step import Arrays, Step

Origin = tuple[float, ...]
"""A number for each element of an entry: whole numbers for an entry of integers. Empty if it needs none."""

_FACT = "origin/"
_FAR = 2**13
"""So many times its spread from zero, an element has only about a thousand float32 values left."""
_WHOLE = 2**24
"""Beyond it, float32 skips whole numbers."""


def is_wide(dtype: np.dtype) -> bool:
    """Whether it has values that float32 cannot tell apart."""
    return not np.can_cast(dtype, np.float32)


def origins_of(samples: Arrays) -> dict[str, Origin]:
    """For those of the entries [N, ...] that need one. Goals share theirs, since one may replace the other."""
    extremes = {key: _extremes(rows) for key, rows in samples.items()}
    desired = goal_of(extremes, DESIRED)
    for part, achieved in goal_of(extremes, ACHIEVED).items():
        if part in desired and achieved.shape == desired[part].shape:
            extremes[ACHIEVED + part] = extremes[DESIRED + part] = _extremes(np.concatenate([achieved, desired[part]]))
    origins = {}
    for key, (low, high) in extremes.items():
        distance, spread = _distance_and_spread(low, high)
        is_far = distance > _FAR * np.where(spread > 0, spread, 1)  # one that has not moved may yet count in units
        is_far |= (distance > _WHOLE) & (distance > 16 * spread)
        if is_far.any():
            origins[key] = tuple(_signed(np.where(is_far, low, 0)).tolist())
    return origins


def may_need_origins(samples: Arrays) -> bool:
    """False once more samples cannot change that no entry needs one."""
    for rows in samples.values():
        distance, spread = _distance_and_spread(*_extremes(rows))
        if (distance > np.where(distance > _WHOLE, 16, _FAR) * spread).any():
            return True
    return False


def measured_from(origin: Origin, values: np.ndarray) -> np.ndarray:
    """`values` end with the entry's axes, or with those flattened."""
    return (_signed(values).reshape(-1, len(origin)) - np.array(origin)).reshape(values.shape)


def absolute(origin: Origin, values: np.ndarray) -> np.ndarray:
    """The inverse of `measured_from`, in 64 bits."""
    start = np.array(origin)
    whole = np.rint(values).astype(np.int64) if start.dtype.kind == "i" and values.dtype.kind == "f" else values
    return (whole.reshape(-1, len(origin)) + start).reshape(values.shape)


def origin_facts(origins: dict[str, Origin], entries: dict[str, ObsSpec], count: int) -> Arrays:
    """By which a step tells `own_values` its origins."""
    return {_FACT + key: np.tile(origin, count).reshape(count, *entries[key].shape) for key, origin in origins.items()}


def own_values(step: Step) -> Arrays:
    """Its observation as the environment measured it, for the user's code."""
    obs = dict(step.obs)
    for key in [key for key in obs if _FACT + key in step.facts]:
        origin = step.facts[_FACT + key][0]
        of_frames = np.tile(origin, obs[key].shape[-1] // origin.shape[-1])
        obs[key] = absolute(tuple(of_frames.ravel().tolist()), obs[key])
    return obs


def _extremes(rows: np.ndarray) -> np.ndarray:
    return np.stack([rows.min(axis=0).ravel(), rows.max(axis=0).ravel()])


def _distance_and_spread(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An element that has been on both sides of zero, or is not finite, has no distance from it."""
    bottom, top = low.astype(np.float64), high.astype(np.float64)
    is_finite = np.isfinite(bottom) & np.isfinite(top)
    bottom, top = np.where(is_finite, bottom, 0), np.where(is_finite, top, 0)
    return np.maximum(np.maximum(bottom, -top), 0), top - bottom


def _signed(values: np.ndarray) -> np.ndarray:
    """A uint64 may wrap around here, and its differences are right all the same."""
    return values.astype(np.int64) if values.dtype.kind == "u" else values
