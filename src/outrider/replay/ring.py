"""Replay: one [time, environment] ring of named arrays, with each frame stored once."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from outrider.core.archive import Chunk
from outrider.core.ram import check_memory
from outrider.core.spec import Spec
from outrider.core.step import Arrays, Step, select, stack
from outrider.replay.store import Store, newest_frames, stored_bytes, stored_shapes

_CHUNK_BYTES = 16 << 20
_FEWEST_CHUNKS = 16
_PRIORITY_BYTES = 64  # for each step: two trees of float64, rounded up to a power of two


class Ring(Store):
    """Holds the newest `capacity` steps of `count` environments. `extras` names further float32 columns.

    The row after the newest step holds the observation that it led to, and the rows before the oldest hold
    the frames that its stack needs. Final observations are kept aside.
    """

    def __init__(
        self, spec: Spec, count: int, capacity: int, padding: str = "zeros", extras: tuple[str, ...] = ()
    ) -> None:
        self.spec = spec
        self.stride = count
        self.padding = padding
        self.times = max(capacity // count, 1)
        rows = (self.times + max(entry.frames for entry in spec.obs.values())) * count
        columns = {"action": (spec.action.shape, spec.action.dtype), "age": ((), "int32")}
        columns |= dict.fromkeys(("reward", *extras), ((), "float32")) | dict.fromkeys(
            ("last", "terminal"), ((), "bool")
        )
        layouts = stored_shapes(spec), columns
        row_bytes = sum(map(stored_bytes, layouts))
        check_memory(rows * (row_bytes + _PRIORITY_BYTES), f"A replay of {capacity:,} steps", "Lower replay.capacity.")
        self.obs, self.columns = (
            {key: np.zeros((rows, *shape), kind) for key, (shape, kind) in part.items()} for part in layouts
        )
        self._final_obs: dict[int, Arrays] = {}
        self.added = 0  # steps of each environment, ever
        self._chunk_rows = max(min(_CHUNK_BYTES // row_bytes, rows // _FEWEST_CHUNKS) // count, 1) * count
        self._chunks: dict[int, Chunk] = {}  # those that have not been written to since they were saved

    @property
    def size(self) -> int:
        return min(self.added, self.times) * self.stride

    def index(self, rank: np.ndarray) -> np.ndarray:
        return (rank + (self.added * self.stride - self.size)) % self.rows

    def rank(self, index: np.ndarray) -> np.ndarray:
        return (index - (self.added * self.stride - self.size)) % self.rows

    def add_column(self, name: str, shape: tuple[int, ...]) -> None:
        """A further float32 one. Call it before any step is added."""
        self.columns[name] = np.zeros((self.rows, *shape), np.float32)

    def add(self, before: Step, action: np.ndarray, after: Step, **extras: np.ndarray) -> None:
        """One step of every environment. `extras` fills the further columns, and may replace `reward`."""
        columns = self.columns
        here = self._begin_step(before)
        columns["action"][here] = action
        columns["reward"][here] = after.reward
        columns["last"][here] = after.last
        columns["terminal"][here] = after.terminal
        for key, value in extras.items():
            columns[key][here] = value
        if after.final_obs:
            self._keep_finals(here.start + np.flatnonzero(after.last), newest_frames(after.final_obs, self.spec))
        self._touch(here)
        self.added += 1
        following = self._rows_at(self.added)
        age = columns["age"][here] + 1
        self._forget_finals(following)
        self._write_observation(following, after.obs, np.where(after.last, 0, age) if after.final_obs else age)

    @contextmanager
    def written_in_place(self, before: Step, steps: int, reached: Arrays) -> Iterator[None]:
        """For a kernel that writes so many steps into the arrays as `add` would, but for the final observations.

        It puts where each step led into `reached`, which has the ring's rows.
        """
        self._begin_step(before)
        written = (self.added * self.stride + np.arange(min((steps + 1) * self.stride, self.rows))) % self.rows
        for row in written[self.columns["last"][written]].tolist():
            del self._final_obs[row]
        yield
        self.added += steps
        ends = written[self.columns["last"][written]]
        self._keep_finals(ends, select(reached, ends))
        for start in set((written - written % self._chunk_rows).tolist()):
            self._chunks.pop(start, None)

    def state_dict(self) -> dict[str, Any]:
        """In chunks, so that a checkpoint writes only those that have changed."""
        used = min((self.added + 1) * self.stride, self.rows)
        for start in range(0, used, self._chunk_rows):
            self._chunks.setdefault(start, Chunk(partial(self._read_chunk, start)))
        return {"added": self.added, "chunks": [[start, self._chunks[start]] for start in sorted(self._chunks)]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.added = state["added"]
        self._chunks = {}
        self._final_obs = {}
        for start, chunk in state["chunks"]:
            content = chunk.read()
            rows = slice(start, start + len(content["columns"]["last"]))
            for part in ("obs", "columns"):
                for key, array in getattr(self, part).items():
                    array[rows] = content[part][key]
            self._keep_finals(start + np.flatnonzero(self.columns["last"][rows]), content["finals"])
            if rows == self._chunk_at(start) and not start % self._chunk_rows:
                self._chunks[start] = Chunk(partial(self._read_chunk, start), chunk.name)

    def foresee(self, factor: float) -> tuple[float, float]:
        row_bytes = sum(array[0].nbytes for part in (self.obs, self.columns) for array in part.values())
        rows = min(self.added * factor, self.times) * self.stride
        chunks = math.ceil(rows / self._chunk_rows) + 1  # the checkpoint before the last has its own newest
        more_chunks = chunks - math.ceil(self.size / self._chunk_rows)
        return (rows - self.size) * row_bytes, more_chunks * self._chunk_rows * row_bytes

    def finals(self, index: np.ndarray) -> Arrays:
        return stack([self._final_obs[row] for row in index.tolist()])

    def _rows_at(self, time: int) -> slice:
        start = time * self.stride % self.rows
        return slice(start, start + self.stride)

    def _begin_step(self, before: Step) -> slice:
        """The rows of the next step, which then hold what is acted on."""
        here = self._rows_at(self.added)
        age = self.columns["age"][here]
        if not self.added:
            self._write_observation(here, before.obs, 0)
        elif np.count_nonzero(before.first):  # the episode need not be the one that followed the last step stored
            if (abandoned := before.first & (age > 0)).any():
                self._cut(abandoned)
            self._write_observation(here, before.obs, np.where(before.first, 0, age))
        return here

    def _write_observation(self, rows: slice, obs: Arrays, age: np.ndarray | int) -> None:
        for key, array in self.obs.items():
            array[rows] = obs[key][..., -array.shape[-1] :]
        self.columns["age"][rows] = age
        self._touch(rows)

    def _cut(self, abandoned: np.ndarray) -> None:
        """Episodes that were left without an end, as by an inexact resume, end in a time limit."""
        previous = self._rows_at(self.added - 1)
        here = self._rows_at(self.added)
        slots = np.flatnonzero(abandoned)
        self.columns["last"][previous.start + slots] = True
        self._keep_finals(previous.start + slots, select(self.obs, here.start + slots))
        self._touch(previous)

    def _keep_finals(self, index: np.ndarray, finals: Arrays) -> None:
        for place, row in enumerate(index.tolist()):
            self._final_obs[row] = {key: array[place].copy() for key, array in finals.items()}

    def _forget_finals(self, rows: slice) -> None:
        last = self.columns["last"][rows]
        if np.count_nonzero(last):
            for slot in np.flatnonzero(last).tolist():
                del self._final_obs[rows.start + slot]
            last[:] = False

    def _touch(self, rows: slice) -> None:
        self._chunks.pop(rows.start - rows.start % self._chunk_rows, None)

    def _chunk_at(self, start: int) -> slice:
        return slice(start, min(start + self._chunk_rows, self.rows))

    def _read_chunk(self, start: int) -> dict[str, Any]:
        rows = self._chunk_at(start)
        ends = start + np.flatnonzero(self.columns["last"][rows])
        finals = self.finals(ends) if len(ends) else {}
        return {"obs": select(self.obs, rows), "columns": select(self.columns, rows), "finals": finals}
