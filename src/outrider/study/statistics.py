"""Statistics with the run as the unit, after Agarwal et al. 2021 (arXiv 2108.13264).

Scores come as one array for each task, with a score for each run. Tasks may have different numbers of runs.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

Scores = Sequence[np.ndarray]

FEW_RUNS = 10
"""With fewer runs on a task, the intervals are too narrow, as `benchmarks/checks/interval_coverage.py` shows."""
RESAMPLES = 10_000
_BAND_RESAMPLES = 1_000
_TAILS = (2.5, 97.5)


class Estimate(NamedTuple):
    """A value with its 95% percentile-bootstrap interval. A single run has none."""

    value: float
    low: float | None = None
    high: float | None = None


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """The mean along the last axis, without its lowest and its highest quarter (rounded down)."""
    count = scores.shape[-1]
    return np.sort(scores, axis=-1)[..., count // 4 : count - count // 4].mean(-1)


def iqm(scores: Scores, resamples: int = RESAMPLES, seed: int = 0) -> Estimate:
    """Of all runs of all tasks. The bootstrap is stratified: it redraws the runs within each task."""
    rng = np.random.default_rng(seed)
    redrawn = np.hstack([rng.choice(np.sort(task), (resamples, len(task))) for task in scores])
    return _estimate(interquartile_mean(np.hstack(scores)), interquartile_mean(redrawn), scores)


def probability_of_improvement(ours: Scores, theirs: Scores, resamples: int = RESAMPLES, seed: int = 0) -> Estimate:
    """The chance that one of our runs beats one of theirs on a task drawn at random. A tie counts half."""
    rng = np.random.default_rng(seed)
    values = []
    redrawn = []
    for x, y in zip(ours, theirs, strict=True):
        wins = (np.sign(np.sort(x)[:, None] - np.sort(y)) + 1) / 2
        x_shares, y_shares = (rng.multinomial(n, np.full(n, 1 / n), resamples) / n for n in wins.shape)
        values.append(wins.mean())
        redrawn.append((x_shares @ wins * y_shares).sum(-1))
    return _estimate(np.mean(values), np.mean(redrawn, axis=0), [*ours, *theirs])


def generalisation_gap(train: Scores, test: Scores, resamples: int = RESAMPLES, seed: int = 0) -> Estimate:
    """The interquartile mean of each run's training score less its own test score."""
    return iqm([seen - unseen for seen, unseen in zip(train, test, strict=True)], resamples, seed)


def band(curves: np.ndarray) -> np.ndarray:
    """From [runs, points], NaN where a run has no value, to the IQM, its two bounds and the runs counted: [4, points].

    Once a point's runs are sorted, the IQM of a resample is a fixed weighted sum, so the bootstrap is one product.
    """
    ordered = np.sort(curves, axis=0)
    counts = np.isfinite(curves).sum(0)
    result = np.full((4, curves.shape[1]), np.nan)
    for count in set(counts.tolist()) - {0}:
        points = counts == count
        values = ordered[:count, points].T
        result[:3, points] = interquartile_mean(values)
        if count > 1:
            redrawn = np.sort(values @ _resampled_weights(count))
            result[1:3, points] = redrawn[:, [round(tail / 100 * (_BAND_RESAMPLES - 1)) for tail in _TAILS]].T
    result[3] = counts
    return result


@functools.cache
def _resampled_weights(count: int) -> np.ndarray:
    """[count, resamples]: the share that the run of each rank has in the IQM of each resample."""
    ranks = np.sort(np.random.default_rng(0).integers(count, size=(_BAND_RESAMPLES, count)))
    middle = ranks[:, count // 4 : count - count // 4]
    return np.stack([np.bincount(row, minlength=count) for row in middle], axis=1) / middle.shape[1]


def _estimate(value: np.ndarray | np.floating, redrawn: np.ndarray, scores: Scores) -> Estimate:
    if min(map(len, scores)) < 2:
        return Estimate(float(value))
    return Estimate(float(value), *np.percentile(redrawn, _TAILS).tolist())
