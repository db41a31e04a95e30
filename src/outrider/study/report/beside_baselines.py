"""A study's scores beside a suite's stored and published ones: task by task, pooled, and with each budget."""

from statistics import fmean
from typing import NamedTuple

from outrider.study.baselines import Baselines, Column, read_baselines
from outrider.study.report.records import RunRecords, grouped


class Beside(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    note: str


def beside_baselines(collection: RunRecords, score: str) -> Beside | None:
    """Nothing, unless the studies name one suite's baselines, and compare what those measure."""
    names = {study.baselines for study in collection.options} - {""}
    if len(names) != 1 or (baselines := read_baselines(names.pop())).score != score:
        return None
    counted = [record for record in collection.records if record.compared(score) is not None]
    ours = []
    for arm, records in grouped(counted, lambda record: record.arm).items():
        runs = [
            {"task": record.task, "score": record.compared(score)}
            | {"steps": record.score("env_steps"), "cpu_seconds": record.score("cpu_seconds")}
            for record in records
        ]
        ours.append(Column.of(arm, runs))
    return side_by_side(ours, baselines, list(dict.fromkeys(record.task for record in collection.records)))


def side_by_side(ours: list[Column], baselines: Baselines, tasks: list[str]) -> Beside:
    is_whole = set(tasks) == set(baselines.tasks)
    known = [one for one in baselines.columns if one.scores.keys() & set(tasks) or (is_whole and one.mean is not None)]
    columns = [*ours, *known]
    rows = [
        [task + " *" * (task in baselines.tuned), *(_score(one.scores.get(task)) for one in columns)] for task in tasks
    ]
    for label, pooled in _pools(columns, baselines, tasks).items():
        stated = is_whole and len(pooled) == len(tasks)
        means = [_mean(one, pooled, one.mean if stated else None) for one in columns]
        rows.append([label, *map(_score, means)])
    rows.append(["Steps for a task", *(_count(one.steps) for one in columns)])
    rows.append(["CPU-seconds for a task", *(_count(one.cpu_seconds) for one in columns)])
    note = (
        f"Each score is the mean {baselines.score} of a method's runs, and a budget is the mean over its tasks. "
        f"Our defaults were tuned on the tasks with a star. The stored runs were timed on {baselines.processor}. "
    )
    return Beside(["Task", *(one.name for one in columns)], rows, note + baselines.note)


def _pools(columns: list[Column], baselines: Baselines, tasks: list[str]) -> dict[str, list[str]]:
    """Means are comparable only over the same tasks, so each set of tasks that a method has gets a row."""
    pools = {tuple(tasks): f"all {len(tasks)} tasks"}
    untuned = tuple(task for task in tasks if task not in baselines.tuned)
    pools.setdefault(untuned, f"the {len(untuned)} without a star")
    for column in columns:
        covered = tuple(task for task in tasks if task in column.scores)
        pools.setdefault(covered, f"the {len(covered)} of {column.name}")
    return {f"Mean of {label}": list(pooled) for pooled, label in pools.items() if len(pooled) > 1}


def _mean(column: Column, tasks: list[str], stated: float | None) -> float | None:
    return fmean(column.scores[task] for task in tasks) if column.scores.keys() >= set(tasks) else stated


def _score(value: float | None) -> str:
    return "" if value is None else f"{round(value, 2) + 0:,.2f}"  # adding 0 drops the sign of -0.0


def _count(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}"
