"""What a run has counted, timed and logged since its last row of metrics."""

import math
import time
from collections.abc import Mapping
from typing import Any, SupportsFloat

import torch

from outrider.core import clock, ram
from outrider.core.errors import NonFiniteError
from outrider.runtime.logs import Row

COUNTERS = ("env_steps", "frames", "updates")
_MOST_UNREAD = 2_000
_PHASES = ("environment", "acting", "learning")


class Meter:
    def __init__(self) -> None:
        self.counts = dict.fromkeys(COUNTERS, 0)
        self.timer = clock.Stopwatch()
        self.peak = ram.Peak()
        self.latest: Row = {}
        self._sums: dict[str, list[float]] = {}
        self._unread: list[tuple[str, torch.Tensor, bool]] = []
        self._origin = {"cpu": clock.cpu_seconds(), "wall": time.perf_counter()}

    def seconds(self, kind: str) -> float:
        """`cpu` or `wall` seconds that the run has taken, without those lost to kills."""
        return (clock.cpu_seconds() if kind == "cpu" else time.perf_counter()) - self._origin[kind]

    def add(self, metrics: Mapping[str, SupportsFloat], averaged: bool) -> None:
        """Figures that are on a GPU stay there for now, since reading one waits for all the work before it."""
        for name, value in metrics.items():
            if isinstance(value, torch.Tensor) and not value.is_cpu:
                self._unread.append((name, value.detach().reshape(()), averaged))
            else:
                self._add(name, float(value), averaged)
        if len(self._unread) > _MOST_UNREAD:
            self._read()

    def take_row(self) -> Row:
        """Everything under `time/` differs from run to run; nothing else does."""
        self._read()
        row = self.counts | {name: total / count for name, (total, count) in sorted(self._sums.items())}
        self._sums = {}
        self.peak.look()
        wall = self.seconds("wall")
        phases = dict.fromkeys(_PHASES, 0.0) | self.timer.seconds
        times = {"cpu": self.seconds("cpu"), "wall": wall, **phases, "other": max(wall - sum(phases.values()), 0)}
        return row | {f"time/{name}_seconds": round(seconds, 3) for name, seconds in times.items()}

    def state_dict(self) -> dict[str, Any]:
        self._read()
        seconds = {kind: self.seconds(kind) for kind in self._origin}
        return {"counts": self.counts, "sums": self._sums, "seconds": seconds, "phases": dict(self.timer.seconds)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.counts = state["counts"]
        self._sums = state["sums"]
        self.timer.seconds.update(state["phases"])
        for kind, seconds in state["seconds"].items():
            self._origin[kind] -= seconds

    def _read(self) -> None:
        numbers = torch.stack([value for _, value, _ in self._unread]).tolist() if self._unread else []
        for (name, _, averaged), number in zip(self._unread, numbers, strict=True):
            self._add(name, number, averaged)
        self._unread = []

    def _add(self, name: str, number: float, averaged: bool) -> None:
        self.latest[name] = number
        if not math.isfinite(number):
            raise NonFiniteError(
                f"{name} is {number} at step {self.counts['env_steps']:,}, update {self.counts['updates']:,}. "
                "The last checkpoint is from before that. A lower learning rate or scaled rewards may help."
            )
        total, count = self._sums.get(name, (0.0, 0)) if averaged else (0.0, 0)
        self._sums[name] = [total + number, count + 1]
