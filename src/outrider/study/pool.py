"""Worker processes as the study sees them, and the pool of them on this machine."""

import json
import math
import os
import queue
import signal
import threading
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from outrider.core.child import Child
from outrider.core.errors import InputError

_QUIET = {"PYGAME_HIDE_SUPPORT_PROMPT": "1", "OPENBLAS_NUM_THREADS": "1"}


@dataclass(frozen=True)
class Job:
    method: str
    settings: dict[str, Any]
    folder: str
    output: str
    study_lock: str
    directory: str
    """The study's working folder, from which the user's files are found."""
    command: list[str]
    splits: list[str]
    """Those on which the final policy is scored besides its own."""
    purpose: Literal["train", "set up", "rehearse"] = "train"
    """Setting a run up shows whether its settings can be used, and a rehearsal what it would cost."""
    group: str = ""
    """The study's name, for Weights & Biases."""
    objects: str = ""
    """The functions and classes that the settings name, as `shipping.packed` gives them."""


class Outcome(NamedTuple):
    status: Literal["finished", "failed", "refused", "interrupted", "lost"]
    reason: str = ""
    cost: dict[str, Any] | None = None


class Pool(Protocol):
    description: str
    size: int
    """How many jobs run at a time."""

    def submit(self, job: Job) -> Future[Outcome]: ...

    def interrupt(self) -> None:
        """Running jobs save and end as interrupted, and waiting ones do not start."""

    def close(self) -> None:
        """Ends every process at once."""


class Worker:
    """One process, kept from run to run because importing torch takes seconds, and replaced after any mishap."""

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self._environment = environment or {}
        self._child: Child | None = None
        self._dismissed = False
        self._guard = threading.RLock()

    def start(self) -> Child:
        with self._guard:
            if self._child is None:
                self._child = Child("outrider.study.worker:serve", _QUIET | os.environ | dict(self._environment))
            return self._child

    def perform(self, job: Job) -> Outcome:
        with self._guard:
            if self._dismissed:
                return Outcome("interrupted")
            child = self.start()
            child.send(json.dumps(asdict(job)))  # plain values, since the worker cannot import the user's code yet
        try:
            outcome = child.receive()
        except EOFError:
            outcome = _death(child.process.wait())
        if outcome.status != "finished":
            self.kill()
        return outcome

    def dismiss(self) -> None:
        """The run in hand saves, and no other starts."""
        with self._guard:
            self._dismissed = True
            if self._child:
                self._child.hang_up()

    def wait(self) -> None:
        if child := self._child:
            child.process.wait()

    def kill(self) -> None:
        with self._guard:
            child = self._child
            self._child = None
        if child:
            child.process.kill()
            child.process.wait()


def _death(status: int) -> Outcome:
    if status >= 0:
        return Outcome("failed", f"Its process ended with exit status {status}.")
    return Outcome("lost", f"Its process was ended by a signal: {signal.strsignal(-status)}.")


class LocalPool:
    def __init__(self, workers: int | None, cpus: int, gpus: float, jobs: int) -> None:
        places = _gpu_places(gpus or 1)  # without a share, runs are not limited by the GPUs, but take them in turn
        if gpus and not places:
            raise InputError(f"The study asks for {gpus:g} GPUs a run, and this machine has none. Use --gpus 0.")
        count = min(workers or min(max(available_cores() // cpus, 1), len(places) if gpus else jobs), jobs)
        self.size = count
        self.description = f"Training {count} at a time on this machine."
        self._workers = [Worker(places[index % len(places)] if places else None) for index in range(count)]
        self._idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        for worker in self._workers:
            worker.start()
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(count)

    def submit(self, job: Job) -> Future[Outcome]:
        return self._threads.submit(self._perform, job)

    def interrupt(self) -> None:
        for worker in self._workers:
            worker.dismiss()

    def close(self) -> None:
        self.interrupt()
        for worker in self._workers:
            worker.kill()
        self._threads.shutdown(cancel_futures=True)

    def _perform(self, job: Job) -> Outcome:
        worker = self._idle.get()
        try:
            return worker.perform(job)
        finally:
            self._idle.put(worker)


def available_cores() -> int:
    """Those that this process may use: a batch job or a container is often given fewer than the machine has."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores


def _gpu_places(share: float) -> list[dict[str, str]]:
    """An environment for each run that the GPUs have room for, taking them in turn."""
    import torch

    return [{"CUDA_VISIBLE_DEVICES": name} for name in gpu_names(torch.cuda.device_count())] * int(1 / share)


def gpu_names(count: int) -> list[str]:
    """Of the first so many that this process may use."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return list(map(str, range(count))) if visible is None else list(filter(None, visible.split(",")))[:count]
