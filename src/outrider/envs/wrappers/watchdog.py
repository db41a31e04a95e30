"""Stopping an environment that hangs in this process."""

import signal
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from outrider.core.errors import EnvError
from outrider.core.protocols import Envs
from outrider.core.step import Step
from outrider.envs.wrappers.common import Wrapper

_TICKS = 10  # counted rather than timed, so that a process that was suspended does not pass for hung


class Watchdog(Wrapper):
    """Raises from within the stuck call, so the traceback shows where. That takes a signal, so it works only in the
    main thread, while nothing else uses SIGALRM, and for code that returns to Python now and then."""

    def __init__(self, envs: Envs, timeout: float) -> None:
        super().__init__(envs)
        self.call: object = None
        self._main_thread = threading.main_thread().ident
        self._closed = threading.Event()
        is_free = signal.getsignal(signal.SIGALRM) in (signal.SIG_DFL, _give_up)
        if is_free and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGALRM, _give_up)
            _open.add(self)
            threading.Thread(target=_watch, args=(weakref.ref(self), self._closed, timeout), daemon=True).start()

    def reset(self) -> Step:
        return self.watched(self.envs.reset)

    def step(self, actions: np.ndarray) -> Step:
        return self.watched(self.envs.step, actions)

    def close(self) -> None:
        self._closed.set()
        _open.discard(self)
        is_ours = signal.getsignal(signal.SIGALRM) is _give_up
        if is_ours and not _open and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
        self.envs.close()

    def state_dict(self) -> Any:
        return self.envs.state_dict()

    def load_state_dict(self, state: Any) -> None:
        self.envs.load_state_dict(state)

    def watched(self, call: Callable[..., Any], *arguments: Any) -> Any:
        self.call = call if threading.get_ident() == self._main_thread else None
        try:
            return call(*arguments)
        finally:
            self.call = None


_open: weakref.WeakSet[Watchdog] = weakref.WeakSet()


def _watch(envs: weakref.ref, closed: threading.Event, timeout: float) -> None:
    seen = None
    ticks = 0
    while not closed.wait(timeout / _TICKS) and envs():
        call = getattr(envs(), "call", None)  # a bound method, so a new object for every call
        ticks = ticks + 1 if call is not None and call is seen else 0
        seen = call
        if ticks == _TICKS:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGALRM)


def _give_up(number: int, frame: Any) -> None:
    place = f"{frame.f_code.co_filename}, line {frame.f_lineno}"
    raise EnvError(f"An environment gave no answer within env.timeout seconds. It was in {place}.")
