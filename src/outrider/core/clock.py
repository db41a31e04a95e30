"""CPU time of this process and its workers, and where a run's time goes."""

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


class Stopwatch:
    """Wall-clock seconds by phase."""

    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)

    @contextmanager
    def __call__(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[phase] += time.perf_counter() - start
