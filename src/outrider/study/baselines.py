"""The suites that come with the package, and the scores that a report puts beside a study of one.

A suite is the study file `suites/NAME.toml`. The folder `suites/NAME/` holds its baselines: `about.toml` with the
published figures, and `stored.json` with our own runs, which `make results` writes.
"""

from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from outrider.core.config_files import read_table
from outrider.core.errors import InputError, suggest
from outrider.core.files import read_json

SUITES = Path(__file__).with_name("suites")


@dataclass(frozen=True)
class Column:
    """One method's scores. The budgets are those of a task."""

    name: str
    scores: dict[str, float]
    steps: float | None
    cpu_seconds: float | None = None
    mean: float | None = None
    """Over the whole suite, if a paper gives that without every task's score."""

    @staticmethod
    def of(name: str, runs: list[dict[str, Any]]) -> "Column":
        """Each run has a `task`, a `score`, its `steps` and its `cpu_seconds`."""

        def by_task(key: str) -> dict[str, float]:
            known = [run for run in runs if run[key] is not None]
            tasks = dict.fromkeys(run["task"] for run in known)
            return {task: fmean(run[key] for run in known if run["task"] == task) for task in tasks}

        def budget(key: str) -> float | None:
            """A task with more seeds weighs no more."""
            means = by_task(key).values()
            return fmean(means) if means else None

        return Column(name, by_task("score"), budget("steps"), budget("cpu_seconds"))


@dataclass(frozen=True)
class Baselines:
    score: str
    tasks: list[str]
    tuned: list[str]
    note: str
    processor: str = ""
    """On which the stored runs were timed."""
    columns: list[Column] = field(default_factory=list)


def suites() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SUITES.glob("*.toml"), key=lambda path: path.stem)}


def check_baselines(name: str) -> None:
    known = [path.parent.name for path in SUITES.glob("*/about.toml")]
    if name not in known:
        raise InputError(f"There are no baselines {name!r}. {suggest(name, known)}")


def read_baselines(name: str) -> Baselines:
    check_baselines(name)
    about = read_table(SUITES / name / "about.toml")
    stored = read_json(SUITES / name / "stored.json")
    columns = [Column.of(f"{method} (stored)", runs) for method, runs in stored["methods"].items()]
    for method, entry in about["published"].items():
        columns.append(
            Column(f"{method} (published)", entry.get("scores", {}), entry.get("steps"), mean=entry.get("mean"))
        )
    tasks = list(read_table(suites()[name])["envs"])
    return Baselines(about["score"], tasks, about["tuned"], about["note"], stored["processor"], columns)
