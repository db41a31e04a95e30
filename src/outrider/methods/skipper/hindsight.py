"""Replay of steps relabelled with targets (Andrychowicz et al. 2017, arXiv 1707.01495).

A row holds the numbers of a layout and of three states, not three grids. The shared samplers draw from the rows.
"""

from typing import Any, NamedTuple

import numba
import numpy as np

from outrider.collection.rollout import Move
from outrider.core.ram import check_memory
from outrider.core.step import Arrays, select
from outrider.envs.spaces import PLAIN
from outrider.envs.tasks.lava.board import Board
from outrider.methods.skipper.settings import HindsightSettings
from outrider.replay.samplers import ReplaySettings, make_sampler

_STEP = {"state": "uint16", "action": "uint8", "reward": "float32", "next_state": "uint16", "terminal": "bool"}
_ROW = _STEP | {"layout": "int32", "target": "uint16", "target_layout": "int32"}
_ROW_BYTES = 84  # with its priority
_TASK_GOAL = -1
_WITHIN_EPISODE = ("episode", "future", "final")


class Rows(NamedTuple):
    cells: np.ndarray
    state: np.ndarray
    obs: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    next_obs: np.ndarray
    terminal: np.ndarray
    target_obs: np.ndarray


@numba.njit(cache=True)
def relabel(
    state: np.ndarray, next_state: np.ndarray, lengths: np.ndarray, strategy: int, draws: np.ndarray, task_goal: float
) -> np.ndarray:
    """Pairs of a step and the step whose next state is its target, or `_TASK_GOAL`.

    The steps of episodes of these `lengths` lie end to end, and each has a row of uniform `draws`.
    `strategy` is a place in `_WITHIN_EPISODE`.
    """
    pairs, count, start = np.empty((draws.size, 2), np.int64), 0, 0
    candidates = np.empty(lengths.max(), np.int64)
    for length in lengths:
        end = start + length
        for step in range(start, end):
            found = 0
            for other in range((start, step, end - 1)[strategy], end):
                if next_state[other] != state[step]:
                    candidates[found] = other
                    found += 1
            first = count
            for draw in draws[step]:
                if draw < task_goal:
                    source = _TASK_GOAL
                elif found:
                    source = candidates[min(int((draw - task_goal) / (1 - task_goal) * found), found - 1)]
                else:
                    continue
                is_new = True
                for earlier in range(first, count):
                    is_new &= pairs[earlier, 1] != source
                if is_new:
                    pairs[count, 0], pairs[count, 1] = step, source
                    count += 1
        start = end
    return pairs[:count]


class HindsightReplay:
    """The newest `replay.capacity` x `hindsight.targets` rows."""

    def __init__(
        self, board: Board, replay: ReplaySettings, hindsight: HindsightSettings, rng: np.random.Generator
    ) -> None:
        self._board, self._settings, self._rng = board, hindsight, rng
        self.rows, self._added = replay.capacity * hindsight.targets, 0
        check_memory(self.rows * _ROW_BYTES, f"A replay of {replay.capacity:,} steps", "Lower replay.capacity.")
        self.columns = {name: np.zeros(self.rows, kind) for name, kind in _ROW.items()}
        self._set_layouts(np.zeros((16, board.size**2), np.uint8), np.full(16, -1))
        self.sampler = make_sampler(self, replay, rng)

    @property
    def size(self) -> int:
        return min(self._added, self.rows)

    def index(self, rank: np.ndarray) -> np.ndarray:
        return (rank + self._added - self.size) % self.rows

    def add(self, cells: np.ndarray, lengths: np.ndarray, steps: Arrays) -> None:
        """Whole episodes: the layout and length of each, and their steps end to end."""
        rows = self._relabelled(cells, lengths, steps)
        count = min(len(rows["state"]), self.rows)
        index = (self._added + np.arange(count)) % self.rows
        for name, column in self.columns.items():
            column[index] = rows[name][:count]
        self._added += count
        self._needed_until[rows["layout"]] = self._needed_until[rows["target_layout"]] = self._added
        self.sampler.admit(count)

    def read(self, index: np.ndarray) -> Rows:
        row, draw = select(self.columns, index), self._board.draw
        state, next_state, target = (row[name].astype(np.int64) for name in ("state", "next_state", "target"))
        cells, action = self.layouts[row["layout"]], row["action"].astype(np.int64)
        target_obs = draw(self.layouts[row["target_layout"]], target)
        obs, next_obs = draw(cells, state), draw(cells, next_state)
        return Rows(cells, state, obs, action, row["reward"], next_obs, row["terminal"], target_obs)

    def state_dict(self) -> dict[str, Any]:
        rows = {"added": self._added, "columns": select(self.columns, slice(self.size))}
        return rows | {"layouts": [self.layouts, self._needed_until], "sampler": self.sampler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._added = state["added"]
        for name, column in self.columns.items():
            column[: self.size] = state["columns"][name]
        self._set_layouts(*(part.copy() for part in state["layouts"]))
        self.sampler.load_state_dict(state["sampler"])

    def _relabelled(self, cells: np.ndarray, lengths: np.ndarray, steps: Arrays) -> Arrays:
        settings, episode = self._settings, np.arange(len(cells)).repeat(lengths)
        steps = steps | {"layout": np.array([self._number(layout) for layout in cells])[episode]}
        state, next_state = steps["state"].astype(np.int64), steps["next_state"].astype(np.int64)
        draws = self._rng.random((len(episode), settings.targets))
        if settings.strategy == "random":
            step = np.arange(len(episode)).repeat(settings.targets)
            pool, size = (self.columns, self.size) if self.size else (steps, len(episode))
            source, is_goal = self._rng.integers(size, size=len(step)), draws.ravel() < settings.task_goal
        else:
            strategy = _WITHIN_EPISODE.index(settings.strategy)
            step, source = relabel(state, next_state, lengths, strategy, draws, settings.task_goal).T
            pool, is_goal = steps, source == _TASK_GOAL
        rows = select(steps, step)
        rows["target"] = np.where(is_goal, self._board.goal(cells)[episode[step]], pool["next_state"][source])
        rows["target_layout"] = np.where(is_goal, rows["layout"], pool["layout"][source])
        return select(rows, (rows["target"] != rows["state"]) | (rows["target_layout"] != rows["layout"]))

    def _number(self, cells: np.ndarray) -> int:
        """A layout's place in the table. With unlimited tasks, those that no row needs any more make room."""
        if (number := self._numbers.get(cells.tobytes())) is None:
            if not self._free:
                until = np.where(self._needed_until <= self._added - self.rows, -1, self._needed_until)
                more = len(until) * int(np.mean(until < 0) < 0.25)
                self._set_layouts(np.pad(self.layouts, ((0, more), (0, 0))), np.append(until, np.full(more, -1)))
            number = self._numbers[cells.tobytes()] = self._free.pop()
            self.layouts[number] = cells
        self._needed_until[number] = self._added
        return number

    def _set_layouts(self, layouts: np.ndarray, needed_until: np.ndarray) -> None:
        """`needed_until` is the count of rows added when each was last referred to; -1 for a free place."""
        self.layouts, self._needed_until = layouts, needed_until
        self._numbers = {layouts[number].tobytes(): number for number in np.flatnonzero(needed_until >= 0).tolist()}
        self._free = np.flatnonzero(needed_until < 0).tolist()[::-1]


def as_steps(board: Board, obs: np.ndarray, next_obs: np.ndarray, **columns: np.ndarray) -> tuple[np.ndarray, Arrays]:
    """The layouts of these transitions, and the transitions as `HindsightReplay.add` takes them."""
    cells, state = board.read(obs)
    return cells, {"state": state, "next_state": board.canonical(*board.read(next_obs)), **columns}


class OpenEpisodes:
    """Holds each slot's steps until its episode ends, since only then are its targets known."""

    def __init__(self, board: Board, count: int, replay: HindsightReplay) -> None:
        self._board, self._replay = board, replay
        self._cells, self._lengths = np.zeros((count, board.size**2), np.uint8), np.zeros(count, np.int64)
        self._steps = {name: np.zeros((count, 16), kind) for name, kind in _STEP.items()}

    def add(self, move: Move) -> None:
        before, after, lengths = move.before, move.after, self._lengths
        columns = {"action": move.decision.action, "reward": after.reward, "terminal": after.terminal}
        cells, step = as_steps(self._board, before.obs[PLAIN], after.next_obs()[PLAIN], **columns)
        self._cells[before.first], lengths[before.first] = cells[before.first], 0
        if (room := self._steps["state"].shape[1]) == lengths.max():
            self._steps = {name: np.pad(column, ((0, 0), (0, room))) for name, column in self._steps.items()}
        for name, column in self._steps.items():
            column[np.arange(len(lengths)), lengths] = step[name]
        lengths += 1
        if after.last.any():
            ended = after.last[:, None] & (np.arange(self._steps["state"].shape[1]) < lengths[:, None])
            self._replay.add(self._cells[after.last], lengths[after.last], select(self._steps, ended))

    def state_dict(self) -> dict[str, Any]:
        return {"cells": self._cells, "lengths": self._lengths, "steps": self._steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._cells, self._lengths = state["cells"].copy(), state["lengths"].copy()
        self._steps = {name: column.copy() for name, column in state["steps"].items()}
