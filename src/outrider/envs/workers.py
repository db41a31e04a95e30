"""Gymnasium environments shared out over worker processes. The data equal those of one process, bit for bit."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import gymnasium
import numpy as np

from outrider.core import clock
from outrider.core.errors import EnvError, InexactResume, InputError
from outrider.core.step import Step, concatenate
from outrider.envs.gym_envs import GymEnvs
from outrider.envs.settings import EnvSettings

_START = "import sys; from outrider.envs.workers import serve; serve(int(sys.argv[1]))"


class WorkerEnvs:
    def __init__(self, make: Callable[[], gymnasium.Env], settings: EnvSettings, seed: int) -> None:
        self.count = settings.count
        self._timeout = settings.timeout
        self._slots = np.array_split(np.arange(self.count), min(settings.workers, self.count))
        self._processes: list[subprocess.Popen] = []
        self._pipes: list[Connection] = []
        try:
            for slots in self._slots:
                self._start().send_bytes(cloudpickle.dumps((make, settings, seed, slots.tolist())))
            self.translator = self._replies(self._timeout + 60)[0]  # imports take time too
        except BaseException:
            self.close()
            raise
        self.spec = self.translator.spec

    def reset(self) -> Step:
        return _merge(self._call("reset"))

    def step(self, actions: np.ndarray) -> Step:
        return _merge(self._call("step", [actions[slots] for slots in self._slots]))

    def render(self) -> np.ndarray | None:
        return self._call("render")[0]

    def state_dict(self) -> list[Any]:
        return self._call("state_dict")

    def load_state_dict(self, state: list[Any]) -> None:
        self._call("load_state_dict", state, timeout=self._timeout + 2 * max(s["replay_seconds"] for s in state))

    def close(self) -> None:
        for pipe in self._pipes:
            pipe.close()
        deadline = time.monotonic() + 3
        for process in self._processes:
            try:
                process.wait(max(deadline - time.monotonic(), 0))
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()

    def _start(self) -> Connection:
        ours, theirs = socket.socketpair()
        with theirs:
            # A session of its own keeps a signal to our process group from reaching it before we have saved.
            process = subprocess.Popen(
                [sys.executable, "-c", _START, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
                start_new_session=True,
            )
        self._processes.append(process)
        self._pipes.append(Connection(ours.detach()))
        return self._pipes[-1]

    def _call(self, method: str, arguments: list[Any] | None = None, timeout: float | None = None) -> list[Any]:
        for index, pipe in enumerate(self._pipes):
            try:
                pipe.send((method, () if arguments is None else (arguments[index],)))
            except OSError:
                raise self._died(index) from None
        return self._replies(timeout or self._timeout)

    def _replies(self, timeout: float) -> list[Any]:
        replies, inexact = [], None
        for index, pipe in enumerate(self._pipes):
            try:
                if not pipe.poll(timeout):
                    raise EnvError(f"Worker {index} gave no answer within {timeout:g} s (env.timeout).")
                reply, seconds = pipe.recv()
            except (EOFError, OSError):
                raise self._died(index) from None
            clock.add_worker_seconds(seconds)
            if isinstance(reply, InexactResume):
                inexact = reply  # the other workers' replies must still be read
            elif isinstance(reply, Exception):
                raise reply
            replies.append(reply)
        if inexact:
            raise inexact
        return replies

    def _died(self, index: int) -> EnvError:
        return EnvError(f"Worker {index} died with exit status {self._processes[index].wait()}.")


def _merge(steps: list[Step]) -> Step:
    info = {}
    for key, example in {key: array for step in steps for key, array in step.info.items()}.items():
        blank = [np.zeros((len(step.reward), *example.shape[1:]), example.dtype) for step in steps]
        parts = [step.info.get(key, zeros) for step, zeros in zip(steps, blank, strict=True)]
        if all(part.shape[1:] == example.shape[1:] for part in parts):
            info[key] = np.concatenate(parts)
    flags = concatenate([{n: getattr(s, n) for n in ("reward", "first", "last", "terminal")} for s in steps])
    finals = [step.final_obs for step in steps if step.final_obs]
    obs = concatenate([step.obs for step in steps])
    return Step(obs, info=info, final_obs=concatenate(finals) if finals else {}, **flags)


def serve(descriptor: int) -> None:
    """A worker's whole life. It ends when the parent closes the pipe or dies."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)  # schedulers signal every process of a job
    threading.Thread(target=_leave_with, args=(os.getppid(),), daemon=True).start()
    pipe, envs, reported = Connection(descriptor), None, 0.0
    try:
        while message := pipe.recv_bytes():
            reply: Any
            try:
                if envs is None:
                    envs = GymEnvs(*cloudpickle.loads(message))
                    reply = envs.translator
                else:
                    method, arguments = cloudpickle.loads(message)
                    reply = getattr(envs, method)(*arguments)
            except (InputError, InexactResume) as error:
                reply = error
            except Exception:
                reply = EnvError(f"An environment raised in its worker process:\n{traceback.format_exc()}")
            used = time.process_time()
            pipe.send((reply, used - reported))
            reported = used
    except (EOFError, OSError):
        if envs is not None:
            envs.close()


def _leave_with(parent: int) -> None:
    """A worker whose environment hangs would never see the pipe close."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)
