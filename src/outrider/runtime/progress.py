"""What the user sees while a run trains: a bar on a terminal or in a notebook, plain lines in a pipe."""

import contextlib
import html
import importlib
import math
import sys
import time
from datetime import timedelta
from typing import Any

from outrider.runtime.logs import Row

_HEADLINE = {
    "episode/return": "return",
    "episode/success": "success",
    "validation/return_mean": "validation",
    "loss/total": "loss",
}


def score(row: Row) -> str:
    shown = {label: row[name] for name, label in _HEADLINE.items() if name in row}
    if len(shown) > 1:
        shown.pop("loss", None)
    return "  ".join(f"{label} {value:,.{2 if abs(value) < 100 else 0}f}" for label, value in shown.items())


def status(done: int, budget: int, speed: float, row: Row) -> str:
    left = timedelta(seconds=round(max(budget - done, 0) / speed)) if speed else "?"
    return "  ".join(filter(None, [f"{done:,}/{budget:,}", score(row), f"{speed:,.0f}/s", f"{left} left"]))


class SilentDisplay:
    def say(self, text: str) -> None:
        """A message."""

    def report(self, line: str) -> None:
        """A row of metrics, as a line."""

    def update(self, done: int, budget: int, speed: float, row: Row) -> None:
        """After every iteration."""

    def close(self) -> None:
        pass


class LineDisplay(SilentDisplay):
    def say(self, text: str) -> None:
        with contextlib.suppress(OSError):  # a reader that has gone away must not end the run
            print(text, flush=True)

    report = say  # type: ignore[assignment]


class ProgressBar(SilentDisplay):
    def __init__(self) -> None:
        from rich.progress import BarColumn, Progress, TextColumn

        self._progress = Progress(
            BarColumn(bar_width=None), TextColumn("{task.description}", markup=False), refresh_per_second=2, expand=True
        )
        self._task = self._progress.add_task("starting", total=None)

    def say(self, text: str) -> None:
        self._progress.console.print(text, markup=False, highlight=False, soft_wrap=True)

    def update(self, done: int, budget: int, speed: float, row: Row) -> None:
        self._progress.start()
        text = f"{min(done / budget, 1):.0%}  {status(done, budget, speed, row)}"
        self._progress.update(self._task, completed=done, total=budget, description=text)

    def close(self) -> None:
        if self._progress.live.is_started:
            self._progress.stop()


class NotebookBar(SilentDisplay):
    """One output of the cell, which is replaced as the run goes on. It needs no widgets."""

    say = LineDisplay.say

    def __init__(self) -> None:
        self._handle: Any = None
        self._shown_at = -math.inf

    def update(self, done: int, budget: int, speed: float, row: Row) -> None:
        self.show(min(done / budget, 1), status(done, budget, speed, row))

    def show(self, share: float, text: str) -> None:
        if share < 1 and time.monotonic() - self._shown_at < 0.5:
            return
        self._shown_at = time.monotonic()
        bar = f'<progress value="{share:.3f}"></progress> <code>{html.escape(text)}</code>'
        content = {"text/html": bar, "text/plain": text}
        if self._handle:
            self._handle.update(content, raw=True)
        else:
            self._handle = importlib.import_module("IPython.display").display(content, raw=True, display_id=True)


def is_in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


def display(quiet: bool) -> SilentDisplay:
    if is_in_notebook() and not quiet:
        return NotebookBar()
    return SilentDisplay() if quiet else ProgressBar() if sys.stdout.isatty() else LineDisplay()
