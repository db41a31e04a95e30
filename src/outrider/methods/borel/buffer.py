"""The newest trials, kept whole."""

from collections import deque
from typing import Any

import numpy as np

from outrider.core import ram
from outrider.core.archive import Chunk
from outrider.methods.borel.trial_logs import TrialLogs


class TrialBuffer:
    """A ring. Each addition is a chunk of the checkpoints, and so is written once."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.added = 0
        self._chunks: deque[tuple[int, Chunk]] = deque()
        self._ring: TrialLogs | None = None

    @property
    def logs(self) -> TrialLogs:
        """A view of all that is held: in the order played, until the ring is full."""
        assert self._ring is not None
        return self._ring[: self.added]

    def newest(self, count: int) -> np.ndarray:
        """Their places in `logs`."""
        return np.arange(max(self.added - min(count, self.capacity), 0), self.added) % self.capacity

    def add(self, logs: TrialLogs) -> None:
        logs = logs[-self.capacity :]
        places = self._store(logs)
        self._chunks.append((self.added, Chunk(lambda: vars(self.logs[places]))))
        while self._chunks[0][0] <= self.added - self.capacity:
            self._chunks.popleft()

    def foresee(self, factor: float) -> tuple[float, float]:
        trials = min(self.added * factor, self.capacity) - min(self.added, self.capacity)
        more = trials and trials * sum(part[0].nbytes for part in vars(self.logs).values())
        return more, more

    def state_dict(self) -> dict[str, Any]:
        return {"chunks": [list(entry) for entry in self._chunks]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._chunks = deque((end, chunk) for end, chunk in state["chunks"])
        for end, chunk in self._chunks:
            logs = TrialLogs(**chunk.read())
            self.added = end - len(logs)
            self._store(logs)

    def _store(self, logs: TrialLogs) -> np.ndarray:
        if self._ring is None:
            needed = self.capacity * sum(part[0].nbytes for part in vars(logs).values())
            ram.check_memory(needed, f"Keeping {self.capacity:,} trials", "Keep fewer.")
            self._ring = TrialLogs(*(np.zeros((self.capacity, *a.shape[1:]), a.dtype) for a in vars(logs).values()))
        places = np.arange(self.added, self.added + len(logs)) % self.capacity
        for name, part in vars(logs).items():
            getattr(self._ring, name)[places] = part
        self.added += len(logs)
        return places
