"""Finding the episodes in rows of steps, from whichever of the columns that mark them a log has."""

from typing import NamedTuple

import numpy as np

from outrider.core.notes import note
from outrider.core.step import Arrays

FLAGS = ("terminal", "timeout", "done", "first")
LABELS = ("slot", "episode")


class Episodes(NamedTuple):
    order: np.ndarray
    """[N]: the rows, episode after episode."""
    ends: np.ndarray
    """[K]: the place in `order` after each episode's last step."""
    terminal: np.ndarray
    truncated: np.ndarray
    """Both [K]. As in Gymnasium, both may be true."""


def find_episodes(marks: Arrays, obs: Arrays, next_obs: Arrays, time_limit: int) -> Episodes:
    """`marks` holds [N] for `file`, and for any of `FLAGS`, `LABELS` and `step`. A `time_limit` of 0 is unknown."""
    group = _groups([marks[name] for name in ("file", *LABELS) if name in marks])
    order = _order(group, marks.get("step") if "episode" in marks else None)
    marks = {name: column[order] for name, column in marks.items()}
    terminal, timeout, done, first = (marks.get(name, np.zeros(len(order), bool)) for name in FLAGS)
    last = terminal | timeout | done
    last[-1] = True
    last[:-1] |= first[1:] | (np.diff(group[order]) != 0)
    if "step" in marks:
        last[:-1] |= np.diff(marks["step"]) <= 0
    if next_obs:
        jumps = ~_continues(obs, next_obs, order) & ~last[:-1]
        last[:-1] |= jumps
        if jumps.any():
            note(f"{jumps.sum():,} steps do not lead to the next row's observation, so their episodes are cut there.")
    elif time_limit and not marks.keys() & {"timeout", "done", "first", "episode"}:
        last |= _lengths_so_far(last) % time_limit == 0
    if "done" in marks and "terminal" not in marks:
        if "timeout" not in marks:
            timeout = _lengths_so_far(last) == time_limit
            if not time_limit:
                note(
                    "Every `done` is taken as terminal, since there is no column of timeouts and no --env with a limit."
                )
        terminal = done & ~timeout
    return Episodes(order, np.flatnonzero(last) + 1, terminal[last], (timeout | ~terminal)[last])


def _groups(labels: list[np.ndarray]) -> np.ndarray:
    """For each row, the first row that has the same labels."""
    codes = np.column_stack([np.unique(column, return_inverse=True)[1] for column in labels])
    joint = np.ravel_multi_index(tuple(codes.T), codes.max(axis=0) + 1)
    _, first_rows, inverse = np.unique(joint, return_index=True, return_inverse=True)
    return first_rows[inverse]


def _order(group: np.ndarray, step: np.ndarray | None) -> np.ndarray:
    """By step within a group, unless a step recurs there: then the log has used one label for several episodes."""
    if step is not None:
        order = np.lexsort((step, group))
        if np.all(np.diff(group[order]).astype(bool) | np.diff(step[order]).astype(bool)):
            return order
    return np.argsort(group, kind="stable")


def _continues(obs: Arrays, next_obs: Arrays, order: np.ndarray, rows: int = 4_096) -> np.ndarray:
    """[N - 1]: whether each step led to the observation of the next, but for rounding."""
    continues = np.ones(len(order) - 1, bool)
    for start in range(0, len(continues), rows):
        index = order[start : start + rows + 1]
        for key in obs:
            is_close = np.isclose(next_obs[key][index[:-1]], obs[key][index[1:]], atol=1e-6)
            continues[start : start + rows] &= is_close.reshape(len(is_close), -1).all(axis=1)
    return continues


def _lengths_so_far(last: np.ndarray) -> np.ndarray:
    steps = np.arange(1, len(last) + 1)
    ended_at = np.maximum.accumulate(np.where(last, steps, 0))
    return steps - np.concatenate([[0], ended_at[:-1]])
