"""A run that plays only a few stretches of its budget, to tell what the whole would cost."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from outrider.runtime.checkpoints import Checkpoints
from outrider.runtime.run import Run, Unit

_STARTS = (0.02, 0.06, 0.15, 0.4, 0.7)
"""Of the stretches after the first, as shares of the budget. A warm-up ends early, so the first lie closer."""
_STRETCH_SECONDS = 0.8
_FEWEST_ITERATIONS = 3
_SLOW_SECONDS = 5.0  # after so long, one iteration will do for a stretch
_NOT_BY_THE_STEP = ("compiling", "validation", "saving")


@dataclass
class Skipped:
    """What a run and its stages have been spared."""

    seconds: float = 0.0
    memory: float = 0.0
    disk: float = 0.0
    data_factor: float = 1.0
    """How much larger the newest dataset would have been. A stage that only rewrites it grows with it."""
    phases: dict[str, float] = field(default_factory=dict)
    """The seconds of the outermost run, by phase."""
    remarks: list[str] = field(default_factory=list)


class _Mark(NamedTuple):
    seconds: float
    steps: int


class Rehearsal(Run):
    """Its counters jump from one stretch to the next. A tracked part that grows with experience may have the method
    `foresee(factor)`, which gives its further bytes of memory and of disk after so many times as much."""

    def __init__(self, skipped: Skipped, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._skipped = skipped
        self._factor: float | None = None
        self._is_in_loop = False

    def iterations(self, budget: int, unit: Unit = "env_steps", *ending: Any, **named: Any) -> Iterator[int]:
        starts = [*(round(share * budget) for share in _STARTS), budget - 1]
        marks: list[_Mark] = []
        gap = jumped = 0
        self._is_in_loop = True
        for iteration in super().iterations(budget, unit, *ending, **named):
            marks = marks or [self._mark()]
            yield iteration
            marks.append(self._mark())
            starts = [start for start in starts if start > self.steps]
            if not (_is_enough(marks) and starts) and self.steps < budget:
                continue
            rate = _seconds_per_step(marks)
            self._skipped.seconds += gap * rate
            gap = starts[0] - self.steps if starts else 0
            self._own.iteration += gap * (len(marks) - 1) // max(marks[-1].steps - marks[0].steps, 1)
            self._meter.counts[unit] += gap
            jumped += gap
            if len(starts) == 1:  # the last stretch is a single iteration, and would time nothing
                self._skipped.seconds += gap * rate
                gap = 0
            marks = []
        self._is_in_loop = False
        self._factor = self.steps / max(self.steps - jumped, 1)
        if self.steps < budget:
            self._remark("The run can end before its budget, as this rehearsal did.")

    def stage(self, name: str, config: Any, work: Callable) -> Any:
        if self._is_in_loop:
            self._remark("It starts stages as it makes discoveries. Only those that it got to are counted.")
        return super().stage(name, config, work)

    def account(self) -> None:
        """Call it when its work is done."""
        skipped = self._skipped
        data = folder_bytes(self.folder.path / "dataset")
        if data and self._factor is None:
            skipped.seconds += (skipped.data_factor - 1) * self._meter.seconds("wall")
        elif data:
            skipped.data_factor = self._factor or 1.0
        more_data = data * (skipped.data_factor - 1)
        parts = [part for part in self._saver.parts.values() if hasattr(part, "foresee")]
        growth = [part.foresee(self._factor or 1.0) for part in parts]
        skipped.memory = max(skipped.memory, sum(memory for memory, _ in growth), more_data * (self._factor is None))
        skipped.disk += more_data + sum(disk for _, disk in growth) + self._unwritten_bytes()
        skipped.phases = dict(self.timer.seconds)

    def _unwritten_bytes(self) -> float:
        """Of the rows that it has jumped over, and of a second checkpoint."""
        folder = self.folder
        saved = Checkpoints(folder.checkpoints).newest_first()
        if not (saved and folder.metrics.exists()):
            return 0
        logs = folder.metrics.stat().st_size + folder_bytes(folder.path / "tensorboard")
        rows = self.steps / self.config.log.every / max(folder.metrics.read_bytes().count(b"\n"), 1)
        return logs * max(rows - 1, 0) + saved[0][1].stat().st_size * (len(saved) == 1)

    def _mark(self) -> _Mark:
        aside = sum(self.timer.seconds.get(phase, 0) for phase in _NOT_BY_THE_STEP)
        return _Mark(time.perf_counter() - aside - self._own.seconds_in_stages["wall"], self.steps)

    def _remark(self, text: str) -> None:
        if text not in self._skipped.remarks:
            self._skipped.remarks.append(text)


def folder_bytes(path: Path) -> int:
    return sum(file.stat().st_size for file in path.rglob("*") if file.is_file())


def _timed(marks: list[_Mark]) -> list[_Mark]:
    """A stretch's first iteration that counts steps may compile or warm up, so the timing begins after it."""
    return [mark for mark in marks if mark.steps > marks[0].steps]


def _is_enough(marks: list[_Mark]) -> bool:
    timed = _timed(marks)
    if not timed or timed[-1].steps == timed[0].steps:
        return False
    seconds = timed[-1].seconds - timed[0].seconds
    return seconds > _SLOW_SECONDS or (seconds > _STRETCH_SECONDS and len(timed) > _FEWEST_ITERATIONS)


def _seconds_per_step(marks: list[_Mark]) -> float:
    timed = _timed(marks)
    first = timed[0] if timed and timed[-1].steps > timed[0].steps else marks[0]
    return (marks[-1].seconds - first.seconds) / max(marks[-1].steps - first.steps, 1)
