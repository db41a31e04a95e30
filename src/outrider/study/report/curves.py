"""Learning curves: the runs' metrics thinned, put on a common grid, and summed up as an IQM with its interval."""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from outrider.core.errors import InputError, suggest
from outrider.study import statistics
from outrider.study.report.records import Record, RunRecords, number
from outrider.study.scores import is_success
from outrider.study.statistics import Limits

Axis = Literal["steps", "time"]
Columns = dict[str, np.ndarray]
"""A run's metrics, NaN where a row lacks one."""

RETURNS = ("episode/return", "validation/return_mean")
"""The metrics on which reference lines mean something."""
BY_ATTEMPT = ("return", "success")
_PREFERRED = (*RETURNS, "loss/total")
_IN_TRAINING = {"return_mean": "episode/return", "success_rate": "episode/success"}
_TIME = "time/wall_seconds"
_ROWS = 300
_POINTS = 120
_SAME_POINT = 0.002
_DRAWN_RUNS = 10


@dataclass(frozen=True)
class Line:
    arm: str
    x: np.ndarray
    band: np.ndarray
    """[4, points], as `statistics.band` gives it."""
    runs: np.ndarray
    """[runs, points], NaN where a run has no value; none if the line itself is the only one, or if they are many."""


class RunCurves(NamedTuple):
    columns: Columns
    is_finished: bool = False


@dataclass
class Panel:
    task: str
    stage: str
    unit: str
    references: dict[str, float]
    limits: dict[str, Limits]
    """Of the metrics that measure the score."""
    runs: dict[str, list[RunCurves]] = field(default_factory=lambda: defaultdict(list))
    """By arm."""

    def metrics(self) -> set[str]:
        return {name for runs in self.runs.values() for run in runs for name in run.columns} - {self.unit, _TIME}

    def lines(self, metric: str, axis: Axis, smooth: float = 0) -> list[Line]:
        x = _TIME if axis == "time" else self.unit
        limits = (0, 1) if is_success(metric) else self.limits.get(metric)
        lines = (
            _line(arm, [run for run in runs if {metric, x} <= run.columns.keys()], x, metric, limits, smooth)
            for arm, runs in self.runs.items()
        )
        return [line for line in lines if line]


def panels(collection: RunRecords, score: str) -> list[Panel]:
    """One for each task, stage and unit: a run that learns from a dataset counts updates, not steps."""
    found: dict[tuple[str, str, str], Panel] = {}
    for (task, arm), records in collection.cells().items():
        for record in records:
            stages = {stage: read_columns(folder.metrics) for stage, folder in record.with_stages()}
            for stage, columns in (stages or {"": outside_columns(record, score)}).items():
                if columns:
                    unit = "env_steps" if np.nansum(columns.get("env_steps", 0)) else "updates"
                    if (key := (task, stage, unit)) not in found:
                        limits = {name: collection.range(task, score) for name in _metrics_of(score) if not stage}
                        found[key] = Panel(*key, collection.references(task), limits)
                    found[key].runs[arm].append(RunCurves(columns, record.status == "finished"))
    return list(found.values())


def outside_columns(record: Record, score: str) -> Columns:
    """A table does not say how its curve was measured, so it stands beside our training and validation curves alike."""
    if not (record.outside and record.outside.steps):
        return {}
    scores = np.array(record.outside.scores)
    return {"env_steps": np.array(record.outside.steps)} | dict.fromkeys(_metrics_of(score), scores)


def _metrics_of(score: str) -> list[str]:
    return [f"validation/{score}", *([_IN_TRAINING[score]] if score in _IN_TRAINING else [])]


def choose_metric(known: set[str], asked: str = "") -> str:
    if asked and asked not in known:
        raise InputError(f"No run has logged {asked!r}. {suggest(asked, known)}")
    others = sorted(known, key=lambda name: ("/" not in name or name.startswith("time/"), name))
    return asked or next((name for name in [*_PREFERRED, *others] if name in known), "")


def attempts(collection: RunRecords, name: str) -> dict[str, list[Line]]:
    """By task, the test return or success of each attempt, from the runs that have one."""
    found = defaultdict(list)
    for (task, arm), records in collection.cells().items():
        figures = [y for record in records if len(y := _by_attempt(record, name))]
        runs = [RunCurves({"attempt": np.arange(1.0, len(y) + 1), name: y}) for y in figures]
        if line := _line(arm, runs, "attempt", name, (0, 1) if is_success(name) else None):
            found[task].append(line)
    return found


def read_columns(path: Path) -> Columns:
    """Parsing every row of a long log would take most of a report's time, so a few hundred are kept, evenly spaced.

    Rows are thinned among those with as many entries, so that rare ones, such as validations, all stay.
    """
    kinds: defaultdict[int, _EvenSample] = defaultdict(_EvenSample)
    with suppress(OSError), path.open("rb", buffering=1 << 20) as file:
        for index, line in enumerate(file):
            if line.endswith(b"\n"):  # otherwise it is still being written
                kinds[line.count(b":")].add((index, line))
    rows = []
    for _, line in sorted(entry for kind in kinds.values() for entry in kind.thinned()):
        with suppress(ValueError, RecursionError):
            if isinstance(row := json.loads(line), dict):
                rows.append(row)
    columns = {}
    for name in set().union(*rows):
        with suppress(TypeError, ValueError, OverflowError):
            columns[name] = np.fromiter((row.get(name, np.nan) for row in rows), float, len(rows))
    return columns


class _EvenSample:
    """Evenly spaced entries of a stream, and its last, in bounded memory."""

    def __init__(self) -> None:
        self._kept: list[tuple[int, bytes]] = []
        self._stride = 1
        self._seen = 0

    def add(self, entry: tuple[int, bytes]) -> None:
        if self._seen % self._stride == 0:
            self._kept.append(entry)
        if len(self._kept) == 8 * _ROWS:
            del self._kept[1::2]
            self._stride *= 2
        self._seen += 1
        self._last = entry

    def thinned(self) -> list[tuple[int, bytes]]:
        entries = self._kept if self._kept[-1] is self._last else [*self._kept, self._last]
        places = np.linspace(0, len(entries) - 1, min(len(entries), _ROWS)).round().astype(int)
        return [entries[place] for place in places]


def _by_attempt(record: Record, name: str) -> np.ndarray:
    figures = record.entry("eval", "test", f"{name}_by_attempt")
    return np.array([number(value) for value in figures] if isinstance(figures, list) else [], float)


def _line(arm: str, runs: list[RunCurves], x: str, y: str, limits: Limits, smooth: float = 0) -> Line | None:
    """No run leaves it on the way, or it would dip where a good one ends. A finished run keeps its last value."""
    series = []
    finished = []
    for columns, is_finished in runs:
        if (known := np.isfinite(columns[x]) & np.isfinite(columns[y])).any():
            series.append((columns[x][known], _smoothed(columns[x][known], columns[y][known], smooth)))
            finished.append(is_finished)
    if not series:
        return None
    counted, end = _counted(np.array([xs[-1] for xs, _ in series]), np.array(finished))
    grid = np.unique(np.concatenate([xs for xs, _ in series]))
    if len(grid) > _POINTS:
        grid = np.linspace(min(grid[0], end), end, _POINTS)
    else:  # Runs validate a few steps apart. Taken as distinct, those points would draw a spike where runs end.
        grid = grid[np.diff(grid, prepend=-np.inf) > _SAME_POINT * np.ptp(grid)]
        series = [(grid[np.searchsorted(grid, xs, "right") - 1], ys) for xs, ys in series]
        grid = grid[grid <= end]
    held = [ys[-1] if is_finished else np.nan for (_, ys), is_finished in zip(series, finished, strict=True)]
    values = np.array([np.interp(grid, xs, ys, np.nan, last) for (xs, ys), last in zip(series, held, strict=True)])
    band = statistics.band(values[counted], limits)
    if not band[3].any():
        return None
    begun = band[3] >= min(counted.sum() / 2, band[3].max())
    drawn = values if 1 < len(values) <= _DRAWN_RUNS else values[:0]
    return Line(arm, grid[begun], band[:, begun], drawn[:, begun])


def _smoothed(x: np.ndarray, y: np.ndarray, share: float) -> np.ndarray:
    """The window is centred, and narrows towards the ends, so that a curve neither lags nor ends too low."""
    if not share:
        return y
    reach = np.minimum(share * np.ptp(x) / 2, np.minimum(x - x.min(), x.max() - x))
    is_near = np.abs(x[:, None] - x) <= reach[:, None] * (1 + 1e-9)
    return is_near @ y / is_near.sum(1)


def _counted(ends: np.ndarray, is_finished: np.ndarray) -> tuple[np.ndarray, float]:
    """The runs that a line stands for, and its end. As in the table they are the finished ones, once there are any.

    Until then they are all but those that have barely begun, which would keep the line short.
    """
    if is_finished.any():
        return is_finished, ends[is_finished].max()
    counted = ends >= np.median(ends) / 2
    return counted, ends[counted].min()
