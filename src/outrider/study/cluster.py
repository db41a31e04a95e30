"""A study's jobs as Ray tasks. Each task hands its job to the same worker process that a local study uses."""

import fcntl
import itertools
import logging
import os
import signal
import socket
import tempfile
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from outrider.core.errors import InputError, OutriderError
from outrider.core.imports import require
from outrider.study.pool import Job, Outcome, Worker, available_cores, gpu_names

_OBJECT_STORE_BYTES = 100 << 20  # only jobs and outcomes pass through Ray; by default it takes 30% of the memory
_NO_TPU = {"TPU": 0}  # where it finds one, Ray asks the cloud's metadata service about it
_WORKERS: dict[str | None, Worker] = {}
"""The one that this process of Ray keeps from task to task, under its GPU."""


class RayPool:
    def __init__(self, address: str, workers: int | None, cpus: int, gpus: float) -> None:
        self._ray = ray = _connect(address, (workers or 0) * cpus)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        room = sum(int(min(node.get("CPU", 0) / cpus, node.get("GPU", 0) / gpus if gpus else 1e9)) for node in nodes)
        self.size = room
        self.description = f"Training {room} at a time on {len(nodes)} Ray node{'s' * (len(nodes) > 1)}."
        if not room:
            lack = f"No Ray node has the {cpus} CPUs and {gpus:g} GPUs that a run asks for."
            if address == "local":
                ray.shutdown()
                raise InputError(f"{lack} Lower --cpus or --gpus.")
            self.description = f"{lack} Waiting for one to join."
        # Ray is not to retry: the study does, and can tell a run that gets nowhere from one that is unlucky.
        self._task = ray.remote(num_cpus=cpus, num_gpus=gpus, max_retries=0)(_perform_on_node)
        self._has_share = bool(gpus)
        self._running: set[Any] = set()

    def submit(self, job: Job) -> Future[Outcome]:
        reference = self._task.remote(job, self._has_share)
        self._running.add(reference)
        outcome: Future[Outcome] = Future()

        def settle(answer: Future) -> None:
            self._running.discard(reference)
            error = answer.exception()
            outcome.set_result(self._outcome_of_error(error) if error else answer.result())

        reference.future().add_done_callback(settle)
        return outcome

    def interrupt(self) -> None:
        for reference in self._running.copy():
            self._ray.cancel(reference)

    def close(self) -> None:
        self._ray.shutdown()

    def _outcome_of_error(self, error: BaseException) -> Outcome:
        errors = self._ray.exceptions
        if isinstance(error, errors.TaskCancelledError):
            return Outcome("interrupted", "Its Ray task was cancelled.")
        if isinstance(error, errors.RayTaskError):
            return Outcome("failed", f"Ray could not run it: {str(error).strip().splitlines()[-1]}")
        return Outcome("lost", f"Ray lost its worker or its node ({type(error).__name__}).")


def _perform_on_node(job: Job, has_share: bool) -> Outcome:
    """Ray picks the GPU of a run that asks for a share of one. Any other run would see them all, and use the first."""
    import ray

    here = ray.get_runtime_context().get_node_id()
    [resources] = [node["Resources"] for node in ray.nodes() if node["NodeID"] == here]
    with _gpu_in_turn(0 if has_share else int(resources.get("GPU", 0))) as gpu:
        return _perform(job, gpu)


@contextmanager
def _gpu_in_turn(count: int) -> Iterator[str | None]:
    """Of so many on this node. Each run locks the first place that is free, and the places go round the GPUs."""
    if not (names := gpu_names(count)):
        yield None
        return
    for place in itertools.count():
        with Path(tempfile.gettempdir(), f"outrider-{os.getuid()}-gpu-place-{place}.lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            yield names[place % len(names)]
            return


def _perform(job: Job, gpu: str | None) -> Outcome:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a node started with `&` ignores it, and so Ray's cancel
    for other in _WORKERS.keys() - {gpu}:  # a process cannot change its GPU
        _WORKERS.pop(other).kill()
    worker = _WORKERS.setdefault(gpu, Worker(None if gpu is None else {"CUDA_VISIBLE_DEVICES": gpu}))
    try:
        return worker.perform(job)
    except KeyboardInterrupt:  # how Ray cancels
        worker.dismiss()
        worker.wait()
        _WORKERS.clear()
        return Outcome("interrupted", "Its Ray task was cancelled.")


def import_ray(loopback: bool) -> Any:
    """Ray reads these variables when it is imported, and its processes inherit them."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if loopback:
        # Despite its name it acts on Linux too. Without it Ray finds its own address by connecting to a public
        # DNS server, and listens on every interface.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    ray = require("ray", "ray")
    try:
        _ = ray._private.ray_constants.ENABLE_RAY_CLUSTER, ray._private.node.Node.start_api_server
    except AttributeError:  # without them Ray would contact other hosts, so the study does not go on
        raise InputError(f"Outrider cannot configure Ray {ray.__version__}. Run: pip install ray==2.61.0") from None
    if loopback:
        ray._private.ray_constants.ENABLE_RAY_CLUSTER = False  # the caller may have imported Ray before
    return ray


@contextmanager
def without_api_server(ray: Any) -> Iterator[None]:
    """For starting a head node. With the dashboard and usage statistics both off, Ray still starts the dashboard's
    process, which asks three clouds' metadata services where it is. No option prevents that, and tasks do not need it.
    """
    node = ray._private.node.Node
    original = node.start_api_server
    node.start_api_server = lambda *_, **__: None
    try:
        yield
    finally:
        node.start_api_server = original


def _connect(address: str, local_cpus: int) -> Any:
    host = "" if address in ("local", "auto") else _reachable_host(address)
    ray = import_ray(loopback=address == "local" or host in ("localhost", "::1") or host.startswith("127."))
    if ray.is_initialized():
        raise InputError("This process is already connected to Ray. Call ray.shutdown() before the study.")
    options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    if address == "local":
        options |= {"include_dashboard": False, "object_store_memory": _OBJECT_STORE_BYTES, "resources": _NO_TPU}
        options["num_cpus"] = local_cpus or available_cores()
    try:
        with without_api_server(ray):
            ray.init(address, **options)
    except (ConnectionError, ValueError, RuntimeError) as error:
        kind = OutriderError if address == "local" else InputError
        raise kind(f"Cannot use Ray at {address}: {str(error).strip().splitlines()[0]}") from error
    return ray


def _reachable_host(address: str) -> str:
    """Ray itself would keep trying for many minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not parts.hostname or not parts.port:
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), timeout=10).close()
    except ValueError:
        raise InputError(f"--ray takes local, auto or HOST:PORT, not {address!r}.") from None
    except OSError as error:
        raise InputError(f"No Ray cluster answers at {address} ({error}). Is its head node running?") from error
    return parts.hostname
