"""CPU time of this process and its workers, and where a run's time goes."""

import os
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

_worker_seconds = 0.0


def cpu_seconds() -> float:
    return time.process_time() + _worker_seconds


def add_worker_seconds(seconds: float) -> None:
    global _worker_seconds
    _worker_seconds += seconds


@contextmanager
def counting_children() -> Iterator[None]:
    """Counts the programs that run to their end within the block, such as a compiler."""
    before = os.times()
    try:
        yield
    finally:
        after = os.times()
        add_worker_seconds(after.children_user + after.children_system - before.children_user - before.children_system)


class Stopwatch:
    """Wall-clock seconds by phase. A phase within another is taken out of it."""

    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self._open: list[str] = []

    @contextmanager
    def __call__(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        self._open.append(phase)
        try:
            yield
        finally:
            elapsed = time.perf_counter() - start
            self.seconds[self._open.pop()] += elapsed
            if self._open:
                self.seconds[self._open[-1]] -= elapsed
