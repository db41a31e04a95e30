"""What the user sees while a study runs: a live table on a terminal, a line for each event in a pipe."""

import json
import statistics
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from outrider.core.errors import InputError
from outrider.runtime import progress, signals
from outrider.runtime.logs import Row
from outrider.study.cost import makespan
from outrider.study.folder import Member, StudyFolder

_TAIL_BYTES = 1 << 16
_LINE_SECONDS = 60
_SHARE_THAT_TELLS = 0.1  # of a run's budget; before it, its start-up would pass for its speed


class LiveTable:
    """It reads the runs' folders, and so is the same whichever machine trains them."""

    def __init__(
        self, study: StudyFolder, members: Sequence[Member], waiting: Collection[Member], quiet: bool, workers: int = 1
    ) -> None:
        self._workers = workers
        self._study = study
        self._members = members
        self._states = {member: "waiting" if member in waiting else "finished" for member in members}
        self._stamps = {member: self._stamp(member) for member in waiting}
        self._rows = {member: _last_row(study.run(member).metrics) for member in members}
        self._started = self._printed = time.monotonic()
        self._took: dict[Member, float] = {}
        for member in set(members) - set(waiting):
            self._note_duration(member)
        self._lines = progress.SilentDisplay() if quiet else progress.LineDisplay()
        self._live = Live(auto_refresh=False, transient=True) if sys.stdout.isatty() and not quiet else None
        self._bar = progress.NotebookBar() if progress.is_in_notebook() and not quiet else None

    def say(self, member: Member, text: str) -> None:
        line = f"{member.arm} on {member.task}, seed {member.seed}: {text}"
        if self._live:
            self._live.console.print(Text(line), soft_wrap=True)
        else:
            self._lines.say(line)

    def end(self, member: Member, failure: str | None) -> None:
        self._states[member] = "finished" if failure is None else "failed"
        self._rows[member] = _last_row(self._study.run(member).metrics)
        self._note_duration(member)
        if failure is not None:
            self.say(member, f"failed. {failure}")
        elif not (self._live or self._bar):
            self.say(member, f"finished ({self._count('finished')} of {len(self._members)})")

    def refresh(self) -> None:
        for member, stamp in self._stamps.items():
            if self._states[member] == "waiting" and self._stamp(member) != stamp:
                self._states[member] = "running"
            if self._states[member] == "running":
                self._rows[member] = _last_row(self._study.run(member).metrics)
        if self._live:
            self._live.start()
            self._live.update(self.table(self._live.console.height - 6), refresh=True)
        elif self._bar:
            self._bar.show(self._share(self._members), self._summary())
        elif time.monotonic() - self._printed >= _LINE_SECONDS:
            self._printed = time.monotonic()
            self._lines.say(self._summary())

    def close(self) -> None:
        if self._live:
            self._live.stop()

    def table(self, height: int) -> Table:
        """A line for each method and task. If they do not all fit, those that are running come first."""
        cells: dict[tuple[str, str], list[Member]] = {}
        for member in self._members:
            cells.setdefault((member.arm, member.task), []).append(member)
        lines = list(cells.items())
        if len(lines) > height:
            lines = sorted(lines, key=lambda line: all(self._states[member] != "running" for member in line[1]))
        table = Table(box=None, caption=self._summary(), caption_justify="left", expand=True, pad_edge=False)
        for title in ("method", "task", "done", "", "latest"):
            table.add_column(title, no_wrap=title in ("done", ""), overflow="fold", ratio=None if title else 1)
        for (arm, task), members in lines[: max(height, 1)]:
            states = Counter(self._states[member] for member in members)
            done = Text(f"{states['finished']}/{len(members)}")
            done.append(f" {states['failed']} failed" if states["failed"] else "", "red")
            started = [member for member in members if self._states[member] == "running" or self._rows[member]]
            latest = max(started, key=lambda member: (self._states[member] == "running", member.seed), default=None)
            score = Text(self._latest(latest) if latest else "")
            style = "bold" if states["running"] else "dim"
            table.add_row(Text(arm), Text(task), done, ProgressBar(1, self._share(members)), score, style=style)
        return table

    def _latest(self, member: Member) -> str:
        """The run's score, or that of the stage that a pipeline is in."""
        if self._states[member] == "running":
            stage, folder = max(self._study.run(member).with_stages(), key=lambda pair: _changed(pair[1].metrics))
            if stage:
                return f"{stage}: {progress.score(_last_row(folder.metrics))}"
        return progress.score(self._rows[member])

    def _summary(self) -> str:
        if signals.received():
            return signals.SAVING
        counts = [f"{n} {state}" for state in ("finished", "running", "waiting", "failed") if (n := self._count(state))]
        elapsed = time.monotonic() - self._started
        share = self._share(self._members)
        return f"{', '.join(counts)}; {share:.0%} after {timedelta(seconds=round(elapsed))}{self._time_left()}"

    def _time_left(self) -> str:
        """A run takes as long as the others of its method and task. Of a kind that has not begun, nothing is known."""
        running, waiting = (
            [one for one in self._members if self._states[one] == state] for state in ("running", "waiting")
        )
        durations = defaultdict(list)
        for member, seconds in self._took.items():
            durations[member.arm, member.task].append(seconds)
        for member in running:
            share = self._share([member])
            is_pipeline = (self._study.run(member).path / "stages").exists()
            if share >= _SHARE_THAT_TELLS and not (is_pipeline or durations[member.arm, member.task]):
                durations[member.arm, member.task].append(self._rows[member].get("time/wall_seconds", 0) / share)
        left = [
            statistics.fmean(of_kind) * (1 - self._share([member]))
            for member in running + waiting
            if (of_kind := durations[member.arm, member.task])
        ]
        if not any(left):
            return ""
        bound = "about" if len(left) == len(running + waiting) else "at least"
        return f", {bound} {timedelta(seconds=round(makespan(left, self._workers)))} left"

    def _note_duration(self, member: Member) -> None:
        with suppress(InputError):
            if self._states[member] == "finished":
                self._took[member] = self._study.run(member).read_result()["wall_seconds"]

    def _count(self, state: str) -> int:
        return sum(found == state for found in self._states.values())

    def _share(self, members: Sequence[Member]) -> float:
        def done(member: Member) -> float:
            row = self._rows[member]
            is_over = self._states[member] in ("finished", "failed")
            return 1.0 if is_over else min((row.get("env_steps") or row.get("updates", 0)) / member.steps, 1.0)

        return sum(map(done, members)) / len(members)

    def _stamp(self, member: Member) -> int:
        """A run rewrites its record when it starts. Comparing stamps needs no clock that the nodes agree on."""
        return _changed(self._study.run(member).record)


def _changed(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_mtime_ns
    return 0


def _last_row(path: Path) -> Row:
    with suppress(OSError, ValueError, IndexError), path.open("rb") as file:
        file.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
        return json.loads(file.read().split(b"\n")[-2])
    return {}
