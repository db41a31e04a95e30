"""Finding the runs under the folders that a report is asked for, finished or not, and naming what they compare."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypeVar

from outrider.core import files
from outrider.core.errors import InputError, suggest
from outrider.runtime.folder import RunFolder
from outrider.runtime.inputs import Digests, changes
from outrider.study.design import Options
from outrider.study.folder import OutsideRun, StudyFolder, TaskNotes, shown
from outrider.study.outside import read_outside
from outrider.study.search.ledger import Ledger, SearchFolder

Key = TypeVar("Key", bound=Hashable)
_MAX_DEPTH = 4


@dataclass
class Record:
    """One run, as its folder describes it. An outside run has none."""

    folder: RunFolder | None
    status: Literal["finished", "failed", "unfinished", "not started"] = "not started"
    arm: str = ""
    task: str = ""
    seed: int | str | None = None
    error: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    """Under dotted names, with `method` and without `seed`."""
    result: dict[str, Any] = field(default_factory=dict)
    source: Path | None = None
    """The study that it belongs to."""
    inputs: Digests = field(default_factory=dict)
    grid: str = ""
    """The method among whose grid of settings its arm is one point."""
    outside: OutsideRun | None = None

    @property
    def name(self) -> str:
        return self.folder.path.resolve().name if self.folder else self.outside.file if self.outside else ""

    def with_stages(self) -> Iterator[tuple[str, RunFolder]]:
        return self.folder.with_stages() if self.folder else iter(())

    def entry(self, *path: str) -> Any:
        """From result.json; None where it has no such entry."""
        found: Any = self.result
        for key in path:
            if isinstance(found, list) and re.fullmatch(r"-?[0-9]+", key):
                found = found[int(key)] if -len(found) <= int(key) < len(found) else None
            else:
                found = found.get(key) if isinstance(found, dict) else None
        return found

    def score(self, name: str, split: str = "test") -> float | None:
        """A figure of one split, or failing that one that the method reports for the run as a whole."""
        figure = number(self.entry("eval", split, *name.split(".")))
        return number(self.entry(*name.split("."))) if figure is None and split != "train" else figure

    def compared(self, score: str) -> float | None:
        """The final figure on test. An outside table's scores are taken to be whichever figure is compared."""
        return self.outside.scores[-1] if self.outside else self.score(score)


@dataclass
class RunRecords:
    records: list[Record] = field(default_factory=list)
    tasks: dict[str, TaskNotes] = field(default_factory=dict)
    options: list[Options] = field(default_factory=list)
    """Of each study."""
    warnings: list[str] = field(default_factory=list)
    searches: list[Ledger] = field(default_factory=list)

    def cells(self) -> dict[tuple[str, str], list[Record]]:
        """By task and arm."""
        by_task = grouped(self.records, lambda record: record.task).values()
        return grouped((record for records in by_task for record in records), lambda record: (record.task, record.arm))

    def arms(self) -> list[str]:
        return list(dict.fromkeys(record.arm for record in self.records))

    def references(self, task: str) -> dict[str, float]:
        """The mean of what the runs report, where the study does not state a value."""
        levels = defaultdict(list)
        for record in self.records:
            if record.task == task and isinstance(reported := record.entry("references"), dict):
                for name, level in reported.items():
                    if number(level) is not None:
                        levels[name].append(level)
        stated = self.tasks.get(task, TaskNotes()).references
        return {name: sum(values) / len(values) for name, values in levels.items()} | stated


def collect(paths: Sequence[Path]) -> RunRecords:
    """Each path is a run, a study, a search, a folder with such somewhere in it, or a table of outside scores."""
    collection = RunRecords()
    found: dict[Any, Record] = {}
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        searches = len(collection.searches)
        records = list(_walk(path, collection, _MAX_DEPTH) if path.is_dir() else map(_of_outside, read_outside(path)))
        if not records and len(collection.searches) == searches:
            raise InputError(f"{path} holds no run and no study.")
        for record in records:
            key = record.folder.path.resolve() if record.folder else repr(record.outside)
            if record.source or key not in found:
                found[key] = record
    collection.records = [record for record in found.values() if record.folder]
    _name_loose_runs([record for record in collection.records if not record.source])
    _separate_namesakes(collection)
    _separate_budgets(collection)
    _separate_versions(collection)
    _add_outside(collection, [record for record in found.values() if record.outside])
    return collection


def grouped(records: Iterable[Record], key: Callable[[Record], Key]) -> dict[Key, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return dict(groups)


def differing(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """The settings that have more than one value. One that only some methods have differs only among those."""

    def values(name: str) -> set[str]:
        is_optional = ".kwargs." in name
        return {shown(table.get(name)) for table in settings if name in table or is_optional}

    return [name for name in dict.fromkeys(name for table in settings for name in table) if len(values(name)) > 1]


def number(value: Any) -> float | None:
    is_number = isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
    return float(value) if is_number else None


def _walk(path: Path, collection: RunRecords, depth: int) -> Iterator[Record]:
    if (search := SearchFolder(path)).manifest.exists():  # its candidates were never tested
        collection.searches.append(search.read_ledger())
        yield from _walk(search.confirmation.path, collection, 0)
    elif (study := StudyFolder(path)).manifest.exists():
        manifest = study.read()
        for task, notes in manifest.tasks.items():
            known = collection.tasks.get(task, notes)
            collection.tasks[task] = TaskNotes(known.references | notes.references, notes.range or known.range)
        collection.options.append(manifest.options)
        for member in manifest.runs:
            record = read_record(study.run(member))
            record.arm = member.arm
            record.task = member.task
            record.seed = member.seed
            record.source = path.resolve()
            record.grid = manifest.grids.get(member.arm, "")
            if member.folder in manifest.failures and record.status != "finished":
                record.status = "failed"
                record.error = manifest.failures[member.folder]
            yield record
        yield from (replace(_of_outside(run), source=path.resolve()) for run in manifest.outside)
    elif RunFolder(path).record.exists():
        yield read_record(RunFolder(path))
    elif depth:
        for child in sorted(path.glob("[!.]*")):
            if child.is_dir():
                yield from _walk(child, collection, depth - 1)


def _of_outside(run: OutsideRun) -> Record:
    result = {"env_steps": run.steps[-1]} if run.steps else {}
    return Record(None, "finished", run.arm, run.task, run.seed, result=result, outside=run)


def _add_outside(collection: RunRecords, records: list[Record]) -> None:
    """They are never pooled with runs of ours."""
    ours = collection.cells()
    tasks = {task for task, _ in ours}
    for record in records:
        if (record.task, record.arm) in ours:
            record.arm += f" ({record.name})"
    for task in dict.fromkeys(record.task for record in records if tasks and record.task not in tasks):
        collection.warnings.append(f"Only outside runs are on the task {task!r}. {suggest(task, tasks)}".strip())
    collection.records += records


def read_record(folder: RunFolder) -> Record:
    record = Record(folder)
    if not folder.is_created():
        return record
    try:
        stored = folder.read_record()
        record.settings = {"method": stored.get("method")} | dict(_flat(folder.read_settings()))
        record.seed = record.settings.pop("seed", None)
        record.inputs = stored.get("inputs", {})
        if stored.get("status") == "finished":
            record.status = "finished"
            record.result = files.read_json(folder.result)
        elif stored.get("status") == "failed":
            record.status = "failed"
            record.error = str(stored.get("error"))
        else:
            record.status = "unfinished"
    except InputError as error:
        record.status = "failed"
        record.error = str(error)
    return record


def _flat(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        yield from _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


def _fingerprint(record: Record) -> str:
    """The same for the seeds of one experiment, wherever they ran and whatever they logged."""
    return shown(sorted(_compared_settings(record).items()))


def _compared_settings(record: Record) -> dict[str, Any]:
    incidental = ("log.", "checkpoint.", "device", "threads", "eval.videos")
    return {name: value for name, value in record.settings.items() if not name.startswith(incidental)}


def _name_loose_runs(records: list[Record]) -> None:
    """Runs that differ only in seed are one arm, named by what sets it apart, or by its folder if that is much."""
    for record in records:
        arguments = [f"{name[11:]}={shown(v)}" for name, v in record.settings.items() if name.startswith("env.kwargs.")]
        task = record.settings.get("env.id") or record.settings.get("dataset") or "unknown"
        record.task = " ".join([str(task), *arguments])
    for (_, method), kin in grouped(records, lambda record: (record.task, str(record.settings.get("method")))).items():
        names = differing([_compared_settings(record) for record in kin])
        for alike in grouped(kin, _fingerprint).values():
            first = alike[0]
            parts = [f"{name}={shown(first.settings.get(name))}" for name in names]
            arm = " ".join([method, *parts]) if first.settings and len(parts) <= 3 else first.name
            for record in alike:
                record.arm = arm


def _separate_namesakes(collection: RunRecords) -> None:
    """Two studies may give one name to different settings, which must not be pooled."""
    for records in collection.cells().values():
        started = [record for record in records if record.settings]
        if len({record.source for record in records}) > 1 and len(set(map(_fingerprint, started))) > 1:
            places = {record.source for record in records if record.source}
            is_clear = len({place.name for place in places}) == len(places)
            for record in records:
                if record.source:
                    record.arm += f" ({record.source.name if is_clear else record.source})"


def _separate_budgets(collection: RunRecords) -> None:
    for (task, arm), records in collection.cells().items():
        finished = [record for record in records if record.status == "finished"]
        if len({record.settings.get("steps") for record in finished}) > 1:
            collection.warnings.append(f"The runs of {arm} on {task} had different budgets, so each has its own row.")
            for record in filter(lambda record: record.settings, records):
                record.arm += f" steps={record.settings.get('steps')}"


def _separate_versions(collection: RunRecords) -> None:
    """Runs from different code or files are not pooled. Nor are methods compared across two versions of a task."""
    for task, records in grouped(collection.records, lambda record: record.task).items():
        for number, version in _versions(records, "env.", f"The runs on {task}", collection.warnings):
            for record in version:
                record.task += f" (version {number})"
                collection.tasks[record.task] = collection.tasks.get(task, TaskNotes())
    for (task, arm), records in collection.cells().items():
        for number, version in _versions(records, "", f"The runs of {arm} on {task}", collection.warnings):
            for record in version:
                record.arm += f" (version {number})"


def _versions(records: list[Record], prefix: str, whose: str, warnings: list[str]) -> list[tuple[int, list[Record]]]:
    """Numbered groups that agree in the inputs of the settings with this prefix; none if all runs do."""

    def changed(one: Record, other: Record) -> list[str]:
        is_comparable = {name for name in one.inputs if one.settings.get(name) == other.settings.get(name)}
        return changes({name: one.inputs[name] for name in is_comparable if name.startswith(prefix)}, other.inputs)

    versions: list[list[Record]] = []
    for record in sorted(records, key=lambda record: not record.inputs):
        if fitting := next((version for version in versions if not changed(version[0], record)), None):
            fitting.append(record)
        else:
            versions.append([record])
    if len(versions) < 2:
        return []
    what = "; ".join(sorted(changed(versions[0][0], versions[1][0]))[:3])
    warnings.append(f"{whose} were made from different versions of {what}, so each version has its own row.")
    return list(enumerate(versions, 1))
