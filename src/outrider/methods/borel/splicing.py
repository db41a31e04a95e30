"""Taking an attempt out of one trial and putting it into another, whatever their lengths."""

import numpy as np

from outrider.methods.borel.trial_logs import STEP_FIELDS, TrialLogs


def attempt_counts(logs: TrialLogs) -> np.ndarray:
    return np.count_nonzero(logs.episode_end, axis=1)


def attempt_of(logs: TrialLogs, trials: np.ndarray, attempt: int) -> TrialLogs:
    """That attempt of each of the trials, as a trial of its own."""
    start, stop = _span(logs, trials, attempt)
    time = start[:, None] + np.arange((stop - start).max() + 1)
    is_real = time[:, :-1] < stop[:, None]
    steps = (trials[:, None], np.minimum(time[:, :-1], stop[:, None] - 1))
    return TrialLogs(
        logs.obs[trials[:, None], np.minimum(time, stop[:, None])],
        logs.action[steps],
        logs.reward[steps] * is_real,
        logs.terminal[steps],
        logs.episode_end[steps] & is_real,
        logs.task[trials],
    )


def put_attempt(logs: TrialLogs, trials: np.ndarray, attempt: int, new: TrialLogs, shows_end: bool) -> None:
    """In place. Between this attempt and the next stands the next one's start, or with `shows_end` this one's end.

    A trial that grows beyond the length of the logs is cut there.
    """
    start, old_stop = _span(logs, trials, attempt)
    keeps_end = shows_end | (old_stop == logs.lengths(trials))
    stop = np.minimum(start + new.lengths(), logs.length)
    for resized in np.flatnonzero(stop != old_stop):
        _move_rest(logs, trials[resized], old_stop[resized], stop[resized])
    row, step = np.nonzero(np.arange(new.length) < (stop - start)[:, None])
    for name in ("obs", *STEP_FIELDS):
        getattr(logs, name)[trials[row], start[row] + step] = getattr(new, name)[row, step]
    logs.episode_end[trials, stop - 1] = True
    row = np.flatnonzero(keeps_end | (stop == logs.length))
    logs.obs[trials[row], stop[row]] = new.obs[row, (stop - start)[row]]


def _span(logs: TrialLogs, trials: np.ndarray, attempt: int) -> tuple[np.ndarray, np.ndarray]:
    ends = logs.episode_end[trials]
    attempt_at = ends.cumsum(axis=1, dtype=np.int32) - ends
    return np.count_nonzero(attempt_at < attempt, axis=1), np.count_nonzero(attempt_at <= attempt, axis=1)


def _move_rest(logs: TrialLogs, trial: int, source: int, target: int) -> None:
    """Moves all that follows step `source` to follow step `target`."""
    rest = int(logs.lengths(np.array([trial]))[0]) - source
    kept = min(rest, logs.length - target)
    logs.obs[trial, target : target + kept + 1] = logs.obs[trial, source : source + kept + 1]
    for name in STEP_FIELDS:
        steps = getattr(logs, name)[trial]
        steps[target : target + kept] = steps[source : source + kept]
        steps[target + kept :] = 0
    logs.episode_end[trial, target + kept - 1] = True
