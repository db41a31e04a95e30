"""The report's figures: a row for each task and arm, the tasks pooled, the comparisons, and what to beware of."""

import itertools
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from outrider.core.errors import InputError, suggest
from outrider.study import statistics
from outrider.study.report.beside_baselines import Beside, beside_baselines
from outrider.study.report.records import Record, RunRecords, number
from outrider.study.scores import SIGNS
from outrider.study.statistics import Estimate, Limits

POOLED = "all tasks"
_EVERY_PAIR_UP_TO = 4
_FEWEST_TO_DIFFER = 5
"""With fewer runs on a single task, even a clean sweep may be luck."""


@dataclass(frozen=True)
class Row:
    task: str
    arm: str
    runs: int
    """Those that are counted: finished, and with a score."""
    failed: int
    unfinished: int
    iqm: Estimate | None = None
    mean: float | None = None
    std: float | None = None
    success_rate: float | None = None
    gap: Estimate | None = None
    env_steps: float | None = None
    updates: float | None = None
    cpu_seconds: float | None = None
    validation: float | None = None
    rank: int | None = None
    """Among the points of its method's grid on this task, by the IQM on validation."""
    scores: list[float] = field(default_factory=list)
    """Of the single runs, from the lowest up; and so are the gaps."""
    gaps: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Comparison:
    arm: str
    over: str
    tasks: int
    probability: Estimate


@dataclass(frozen=True)
class Summary:
    score: str
    better: str
    """Higher or lower; empty if nobody has said. Then nothing is ranked, and to beat is to score above."""
    rows: list[Row]
    comparisons: list[Comparison]
    scaling: str
    """How the tasks were made comparable for pooling; empty if there is nothing to pool."""
    warnings: list[str]
    beside: Beside | None = None


def summarise(collection: RunRecords, score: str, better: str) -> Summary:
    cells = collection.cells()
    scores = {cell: _scores(records, score) for cell, records in cells.items()}
    rows = [_row(task, arm, records, score, collection.range(task, score)) for (task, arm), records in cells.items()]
    rows = _ranked(rows, cells, SIGNS[better]) if better else rows
    pooled, scaling = _pooled(collection, scores, rows, score)
    comparisons = _comparisons(collection.arms(), {cell: SIGNS.get(better, 1) * one for cell, one in scores.items()})
    warnings = [*collection.warnings, *_of_searches(collection), *_of_counts(collection, rows, score)]
    if not better:
        warnings.append(f"Nothing says whether more or less of {score} is better. Give --better higher or lower.")
    beside = beside_baselines(collection, score)
    return Summary(score, better, rows + pooled, comparisons, scaling, warnings + _of_runs(collection), beside)


def check_score(collection: RunRecords, score: str) -> None:
    if (hint := unknown_score(collection.records, score)) is not None:
        raise InputError(f"No run has a score {score!r}. {hint}")


def unknown_score(records: list[Record], score: str, split: str = "test") -> str | None:
    """A hint, if some runs have finished and none has this score."""
    finished = [record for record in records if record.status == "finished"]
    finished = [record for record in finished if not record.outside] or finished
    if not finished or len(_scores(finished, score)):
        return None
    tests = [test for record in finished if isinstance(test := record.entry("eval", split), dict)]
    return suggest(score, {name for test in tests for name, value in test.items() if number(value) is not None})


def _scores(records: list[Record], score: str) -> np.ndarray:
    return np.array([figure for record in records if (figure := record.compared(score)) is not None])


def _row(task: str, arm: str, records: list[Record], score: str, limits: Limits) -> Row:
    counted = [record for record in records if record.compared(score) is not None]
    states = Counter(record.status for record in records)
    counts = len(counted), states["failed"], states["unfinished"] + states["not started"]
    if not counted:
        return Row(task, arm, *counts)
    test = _scores(counted, score)
    train = [record.score(score, "train") for record in counted]
    means: dict[str, Any] = {}
    for name in ("success_rate", "env_steps", "updates", "cpu_seconds"):
        values = [value for record in counted if (value := record.score(name)) is not None]
        means[name] = float(np.mean(values)) if values else None
    on_validation = [record.score(score, "validation") for record in counted if record.grid]
    if on_validation and None not in on_validation:
        means["validation"] = statistics.iqm([np.array(on_validation)]).value
    if None not in train:
        means["gap"] = statistics.generalisation_gap(np.array(train), test, limits)
        means["gaps"] = sorted((np.array(train) - test).tolist())
    return Row(
        task,
        arm,
        *counts,
        iqm=statistics.iqm([test], limits),
        mean=float(test.mean()),
        std=float(test.std(ddof=1)) if len(test) > 1 else None,
        scores=sorted(test.tolist()),
        **means,
    )


def _ranked(rows: list[Row], cells: dict[tuple[str, str], list[Record]], sign: int) -> list[Row]:
    """Choosing settings by their test scores would flatter the one that is chosen."""

    def grid_of(row: Row) -> tuple[str, str]:
        return row.task, cells[row.task, row.arm][0].grid

    def rank(row: Row, validation: float) -> int:
        rivals = [other.validation for other in rows if grid_of(other) == grid_of(row)]
        return 1 + sum(rival is not None and sign * rival > sign * validation for rival in rivals)

    return [row if row.validation is None else replace(row, rank=rank(row, row.validation)) for row in rows]


def _pooled(
    collection: RunRecords, scores: dict[tuple[str, str], np.ndarray], rows: list[Row], score: str
) -> tuple[list[Row], str]:
    """A row for each arm that has scores on every task."""
    tasks = list(dict.fromkeys(task for task, _ in scores))
    arms = [arm for arm in collection.arms() if all(len(scores.get((task, arm), ())) for task in tasks)]
    if len(tasks) < 2 or not arms:
        return [], ""
    ranges = {}
    parts = []
    for task in tasks:
        stated = collection.range(task, score)
        seen = np.concatenate([values for (name, _), values in scores.items() if name == task])
        low, high = ranges[task] = stated or (seen.min(), seen.max())
        parts.append(f"{task} from {low:.4g} to {high:.4g}{'' if stated else ' (its worst and best run)'}")
    limits = (0, 1) if all(collection.range(task, score) for task in tasks) else None
    pooled = []
    for arm in arms:
        scaled = [(scores[task, arm] - low) / (high - low or 1) for task, (low, high) in ranges.items()]
        counts = np.sum([(row.runs, row.failed, row.unfinished) for row in rows if row.arm == arm], axis=0).tolist()
        mean = float(np.mean([task.mean() for task in scaled]))
        pooled.append(Row(POOLED, arm, counts[0], counts[1], counts[2], statistics.iqm(scaled, limits), mean))
    return pooled, f"In '{POOLED}' each task weighs the same, scaled to run from 0 to 1: {'; '.join(parts)}."


def _comparisons(arms: list[str], scores: dict[tuple[str, str], np.ndarray]) -> list[Comparison]:
    """Every pair of a few arms; of many, each against the first. The stronger of a pair is named first."""
    pairs = itertools.combinations(arms, 2) if len(arms) <= _EVERY_PAIR_UP_TO else ((arms[0], arm) for arm in arms[1:])
    scored = {cell: values for cell, values in scores.items() if len(values)}
    comparisons = []
    for over, arm in pairs:
        if shared := [task for task, name in scored if name == arm and (task, over) in scored]:
            ours, theirs = ([scored[task, name] for task in shared] for name in (arm, over))
            chance = statistics.probability_of_improvement(ours, theirs)
            if chance.value < 0.5:
                arm, over, chance = over, arm, statistics.probability_of_improvement(theirs, ours)
            comparisons.append(Comparison(arm, over, len(shared), chance))
    return comparisons


def _of_searches(collection: RunRecords) -> list[str]:
    warnings = []
    for ledger in collection.searches:
        for arm in ledger.starts:
            if failed := [one for one in ledger.of(arm) if one.status == "failed"]:
                warnings.append(
                    f"{len(failed)} of {len(ledger.of(arm))} candidates of {arm} failed, and repeating the search "
                    f"tries them again. The first: {failed[0].error}"
                )
    return warnings


def _of_counts(collection: RunRecords, rows: list[Row], score: str) -> list[str]:
    warnings = []
    total = len(collection.records)
    if failed := sum(row.failed for row in rows):
        warnings.append(f"{failed} of {total} runs failed and are not counted, which may flatter their methods.")
    if unfinished := sum(row.unfinished for row in rows):
        warnings.append(f"{unfinished} of {total} runs have not finished, and are not counted.")
    if unscored := total - failed - unfinished - sum(row.runs for row in rows):
        hint = unknown_score(collection.records, score) or ""
        warnings.append(f"{unscored} of {total} runs finished without a {score}, and are not counted. {hint}".strip())
    fewest = min((row.runs for row in rows if row.runs), default=_FEWEST_TO_DIFFER)
    if fewest < statistics.FEWEST_RUNS:
        warnings.append("A result from one or two runs has no interval, and may be luck. Train more seeds.")
    elif fewest < _FEWEST_TO_DIFFER:
        warnings.append(
            f"Some results rest on only {fewest} runs, so their intervals are wide. "
            f"It takes {_FEWEST_TO_DIFFER} runs of each method to show a difference on one task."
        )
    if any(row.runs >= statistics.FEWEST_RUNS and row.iqm and row.iqm.low is None for row in rows):
        warnings.append(
            "Where all runs scored the same there is no interval. To get one, give the task's range in the study file."
        )
    return warnings


def _of_runs(collection: RunRecords) -> list[str]:
    warnings = []
    for (task, arm), records in collection.cells().items():
        seeds = Counter(record.seed for record in records if record.status == "finished")
        if repeated := [seed for seed, count in seeds.items() if count > 1]:
            warnings.append(f"{arm} on {task} has seed {repeated[0]} more than once: those runs are not independent.")
        if cut := [count for record in records if (count := record.score("episodes_cut"))]:
            warnings.append(
                f"{arm} on {task}: {sum(cut):,.0f} test episodes, in {len(cut)} of its runs, were cut before their end."
            )
        of_runs = (text for record in records for text in record.entry("warnings") or [])
        warnings += [f"{arm} on {task}: {text}" for text in dict.fromkeys(map(str, of_runs))]
    return warnings
