"""Stretches of single episodes, cut from the steps of a batch of environments."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from outrider.core.step import Arrays, concatenate, select


@dataclass(frozen=True)
class Trajectory:
    """T consecutive transitions of one episode."""

    obs: Arrays
    """[T + 1, ...]."""
    steps: Arrays
    """[T, ...]: `action`, `reward`, and whatever else was recorded."""
    start: int = 0
    """Steps of the episode before this stretch."""
    last: bool = True
    terminal: bool = True

    def __len__(self) -> int:
        return len(self.steps["reward"])

    def part(self, begin: int, end: int) -> "Trajectory":
        """Transitions `begin` to `end`, the latter excluded."""
        obs = select(self.obs, slice(begin, end + 1))
        steps = select(self.steps, slice(begin, end))
        at_end = end == len(self)
        return Trajectory(obs, steps, self.start + begin, self.last and at_end, self.terminal and at_end)


class TrajectorySplitter:
    """Gives out a trajectory when its episode ends, or when it is `length` steps long, give or take `jitter`.

    The jitter keeps cuts from falling on the same step of every episode. The next piece repeats the observation
    at the cut.
    """

    def __init__(self, count: int, length: int, jitter: int, rng: np.random.Generator) -> None:
        self._length = length
        self._jitter = jitter
        self._rng = rng
        self._slots = [self._opened(0) for _ in range(count)]

    def add(
        self, obs: Arrays, steps: Arrays, last: np.ndarray, terminal: np.ndarray, final_obs: Arrays
    ) -> list[Trajectory]:
        """Takes T steps of E slots as a rollout has them: `obs` is [T + 1, E, ...], `final_obs` a row for each end."""
        finished = []
        final_row = last.cumsum().reshape(last.shape) - 1
        for slot in range(len(self._slots)):
            begin = 0
            while begin < len(last):
                piece = self._slots[slot]
                ends = last[begin : begin + piece["room"], slot]
                end = begin + (int(ends.argmax()) + 1 if ends.any() else len(ends))
                for name, arrays in (("obs", obs), ("steps", steps)):  # copies, or they would keep the rollout alive
                    piece[name].append({key: array[begin:end, slot].copy() for key, array in arrays.items()})
                piece["room"] -= end - begin
                is_last = bool(last[end - 1, slot])
                if is_last or not piece["room"]:
                    closing = select(final_obs, final_row[end - 1, slot]) if is_last else select(obs, (end, slot))
                    finished.append(self._close(slot, closing, is_last, bool(terminal[end - 1, slot])))
                begin = end
        return finished

    def abandon(self) -> None:
        """Forget the open pieces, when their episodes will not go on."""
        self._slots = [self._opened(0) for _ in self._slots]

    def state_dict(self) -> list[dict[str, Any]]:
        return self._slots

    def load_state_dict(self, state: list[dict[str, Any]]) -> None:
        self._slots = [piece | {"obs": list(piece["obs"]), "steps": list(piece["steps"])} for piece in state]

    def _opened(self, start: int) -> dict[str, Any]:
        jitter = int(self._rng.integers(-self._jitter, self._jitter + 1)) if self._jitter else 0
        return {"obs": [], "steps": [], "start": start, "room": self._length + jitter}

    def _close(self, slot: int, closing: Arrays, last: bool, terminal: bool) -> Trajectory:
        piece = self._slots[slot]
        obs = concatenate([*piece["obs"], {key: array[None] for key, array in closing.items()}])
        trajectory = Trajectory(obs, concatenate(piece["steps"]), piece["start"], last, terminal)
        self._slots[slot] = self._opened(0 if last else trajectory.start + len(trajectory))
        return trajectory
