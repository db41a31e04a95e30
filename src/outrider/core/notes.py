"""Telling the user something from anywhere: in a run it goes to the display and the log, and otherwise to stderr."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress


def _to_stderr(text: str) -> None:
    with suppress(OSError):
        print(text, file=sys.stderr)


_listeners: list[tuple[Callable[[str], None], set[str]]] = [(_to_stderr, set())]


def note(text: str) -> None:
    """Each text is told once."""
    say, told = _listeners[-1]
    if text not in told:
        told.add(text)
        say(text)


@contextmanager
def listening(say: Callable[[str], None]) -> Iterator[None]:
    listener: tuple[Callable[[str], None], set[str]] = (say, set())
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)
