"""Replay of steps relabelled with targets (Andrychowicz et al. 2017, arXiv 1707.01495).

A row holds the numbers of a context and of three states, not three grids.
"""

from typing import Any, NamedTuple

import numpy as np

from outrider.collection.rollout import Move
from outrider.core.jit import kernel
from outrider.core.ram import check_memory
from outrider.core.step import Arrays, select
from outrider.envs.states.space import StateSpace
from outrider.methods.skipper.balance import Balanced
from outrider.methods.skipper.settings import HindsightSettings
from outrider.replay.columns import ColumnRing
from outrider.replay.samplers import ReplaySettings, make_sampler

_STEP = {"state": "uint16", "action": "uint8", "reward": "float32", "next_state": "uint16", "terminal": "bool"}
_ROW = _STEP | {"context": "int32", "target": "uint16", "target_context": "int32"}
_ROW_BYTES = 84  # with its priority
_TASK_GOAL = -1
_FREE = -1
_WITHIN_EPISODE = ("episode", "future", "final")


class Rows(NamedTuple):
    contexts: np.ndarray
    state: np.ndarray
    target: np.ndarray
    obs: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    next_obs: np.ndarray
    terminal: np.ndarray
    target_obs: np.ndarray


@kernel()
def relabel(
    state: np.ndarray, next_state: np.ndarray, lengths: np.ndarray, strategy: int, draws: np.ndarray, task_goal: float
) -> np.ndarray:
    """Pairs of a step and the step whose next state is its target, or `_TASK_GOAL`.

    The steps of episodes of these `lengths` lie end to end, and each has a row of uniform `draws`.
    `strategy` is a place in `_WITHIN_EPISODE`.
    """
    pairs = np.empty((draws.size, 2), np.int64)
    count = 0
    start = 0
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
                    pairs[count, 0] = step
                    pairs[count, 1] = source
                    count += 1
        start = end
    return pairs[:count]


class ContextTable:
    """Numbers the contexts that rows refer to. With unlimited tasks, those that no row needs any more make room."""

    def __init__(self, size: int, ring: ColumnRing) -> None:
        self._ring = ring
        self._set(np.zeros((16, size), np.uint8), np.full(16, _FREE))

    def number(self, context: np.ndarray) -> int:
        number = self._numbers.get(context.tobytes())
        if number is None:
            if not self._free:
                self._make_room()
            number = self._free.pop()
            self._numbers[context.tobytes()] = number
            self.values[number] = context
        self.mark_used(number)
        return number

    def mark_used(self, numbers: np.ndarray | int) -> None:
        self._last_used[numbers] = self._ring.added

    def state_dict(self) -> list[np.ndarray]:
        return [self.values, self._last_used]

    def load_state_dict(self, state: list[np.ndarray]) -> None:
        self._set(*(part.copy() for part in state))

    def _make_room(self) -> None:
        """The table doubles if that frees under a quarter of it."""
        is_unused = self._last_used <= self._ring.added - self._ring.rows
        last_used = np.where(is_unused, _FREE, self._last_used)
        growth = len(last_used) if np.mean(last_used == _FREE) < 0.25 else 0
        self._set(np.pad(self.values, ((0, growth), (0, 0))), np.append(last_used, np.full(growth, _FREE)))

    def _set(self, contexts: np.ndarray, last_used: np.ndarray) -> None:
        """`last_used` is the ring's count of rows added when each context was last referred to."""
        self.values = contexts
        self._last_used = last_used
        self._numbers = {contexts[number].tobytes(): number for number in np.flatnonzero(last_used != _FREE).tolist()}
        self._free = np.flatnonzero(last_used == _FREE).tolist()[::-1]


class HindsightReplay:
    """The newest `replay.capacity` x `hindsight.targets` rows."""

    def __init__(
        self, space: StateSpace, replay: ReplaySettings, hindsight: HindsightSettings, rng: np.random.Generator
    ) -> None:
        self._space = space
        self._settings = hindsight
        self._rng = rng
        rows = replay.capacity * hindsight.targets
        check_memory(rows * _ROW_BYTES, f"A replay of {replay.capacity:,} steps", "Lower replay.capacity.")
        self.ring = ColumnRing(_ROW, rows)
        self.contexts = ContextTable(space.context_size, self.ring)
        self.sampler = (
            Balanced(self.ring, space.states, hindsight.balance, rng)
            if hindsight.balance
            else make_sampler(self.ring, replay, rng)
        )

    @property
    def size(self) -> int:
        return self.ring.size

    def distinct_states(self) -> int:
        return int(np.count_nonzero(np.bincount(self.ring.columns["state"][: self.size])))

    def add(self, contexts: np.ndarray, lengths: np.ndarray, steps: Arrays) -> None:
        """Whole episodes: the context and length of each, and their steps end to end."""
        rows = self._relabelled(contexts, lengths, steps)
        count = self.ring.add(rows)
        self.contexts.mark_used(rows["context"])
        self.contexts.mark_used(rows["target_context"])
        self.sampler.admit(count)

    def read(self, index: np.ndarray) -> Rows:
        row = select(self.ring.columns, index)
        contexts = self.contexts.values[row["context"]]
        state = row["state"].astype(np.int64)
        target = row["target"].astype(np.int64)
        return Rows(
            contexts=contexts,
            state=state,
            target=target,
            obs=self._space.draw(contexts, state),
            action=row["action"].astype(np.int64),
            reward=row["reward"],
            next_obs=self._space.draw(contexts, row["next_state"].astype(np.int64)),
            terminal=row["terminal"],
            target_obs=self._space.draw(self.contexts.values[row["target_context"]], target),
        )

    def foresee(self, factor: float) -> tuple[float, float]:
        return self.ring.foresee(factor)

    def state_dict(self) -> dict[str, Any]:
        return self.ring.state_dict() | {"contexts": self.contexts.state_dict(), "sampler": self.sampler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.ring.load_state_dict(state)
        self.contexts.load_state_dict(state["contexts"])
        self.sampler.load_state_dict(state["sampler"])

    def _relabelled(self, contexts: np.ndarray, lengths: np.ndarray, steps: Arrays) -> Arrays:
        settings = self._settings
        episode = np.arange(len(contexts)).repeat(lengths)
        steps = steps | {"context": np.array([self.contexts.number(context) for context in contexts])[episode]}
        draws = self._rng.random((len(episode), settings.targets))
        if settings.strategy == "random":
            step = np.arange(len(episode)).repeat(settings.targets)
            pool = self.ring.columns if self.size else steps
            source = self._rng.integers(self.size or len(episode), size=len(step))
            is_goal = draws.ravel() < settings.task_goal
        else:
            state = steps["state"].astype(np.int64)
            next_state = steps["next_state"].astype(np.int64)
            strategy = _WITHIN_EPISODE.index(settings.strategy)
            step, source = relabel(state, next_state, lengths, strategy, draws, settings.task_goal).T
            pool = steps
            is_goal = source == _TASK_GOAL
        rows = select(steps, step)
        rows["target"] = np.where(is_goal, self._space.goal(contexts)[episode[step]], pool["next_state"][source])
        rows["target_context"] = np.where(is_goal, rows["context"], pool["context"][source])
        is_elsewhere = (rows["target"] != rows["state"]) | (rows["target_context"] != rows["context"])
        return select(rows, is_elsewhere)


def as_steps(space: StateSpace, obs: Arrays, next_obs: Arrays, **columns: np.ndarray) -> tuple[np.ndarray, Arrays]:
    """The contexts of these transitions, and the transitions as `HindsightReplay.add` takes them."""
    contexts, state = space.split(obs)
    next_state = space.canonical(contexts, space.split(next_obs)[1])
    return contexts, {"state": state, "next_state": next_state, **columns}


class OpenEpisodes:
    """Holds each slot's steps until its episode ends, since only then are its targets known."""

    def __init__(self, space: StateSpace, count: int, replay: HindsightReplay) -> None:
        self._space = space
        self._replay = replay
        self._contexts = np.zeros((count, space.context_size), np.uint8)
        self._lengths = np.zeros(count, np.int64)
        self._steps = {name: np.zeros((count, 16), kind) for name, kind in _STEP.items()}

    def add(self, move: Move) -> None:
        before = move.before
        after = move.after
        lengths = self._lengths
        columns = {"action": move.decision.action, "reward": after.reward, "terminal": after.terminal}
        contexts, step = as_steps(self._space, before.obs, after.next_obs(), **columns)
        self._contexts[before.first] = contexts[before.first]
        lengths[before.first] = 0
        if (room := self._steps["state"].shape[1]) == lengths.max():
            self._steps = {name: np.pad(column, ((0, 0), (0, room))) for name, column in self._steps.items()}
        for name, column in self._steps.items():
            column[np.arange(len(lengths)), lengths] = step[name]
        lengths += 1
        if after.last.any():
            ended = after.last[:, None] & (np.arange(self._steps["state"].shape[1]) < lengths[:, None])
            self._replay.add(self._contexts[after.last], lengths[after.last], select(self._steps, ended))

    def state_dict(self) -> dict[str, Any]:
        return {"contexts": self._contexts, "lengths": self._lengths, "steps": self._steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._contexts = state["contexts"].copy()
        self._lengths = state["lengths"].copy()
        self._steps = {name: column.copy() for name, column in state["steps"].items()}
