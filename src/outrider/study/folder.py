"""The study folder: `study.json`, which says what each folder of `runs/` stands for, and the workers' output."""

import json
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from outrider.core import files
from outrider.core.errors import DamagedFile, InputError
from outrider.core.migrations.studies import upgrade_study
from outrider.core.settings import overlay
from outrider.runtime.folder import RunFolder
from outrider.runtime.locking import claimed
from outrider.study.design import Options

FORMAT = 2


@dataclass(frozen=True)
class Member:
    """One run of a study."""

    folder: str
    arm: str
    task: str
    method: str
    seed: int
    steps: int


@dataclass(frozen=True)
class TaskNotes:
    references: dict[str, float] = field(default_factory=dict)
    range: tuple[float, float] | None = None


@dataclass(frozen=True)
class OutsideRun:
    """A run of another library, known only by its scores. The last is its final one."""

    arm: str
    task: str
    seed: int | str
    scores: list[float]
    steps: list[float]
    """One for each score, or none."""
    file: str


@dataclass(frozen=True)
class Manifest:
    options: Options
    tasks: dict[str, TaskNotes]
    runs: list[Member]
    failures: dict[str, str] = field(default_factory=dict)
    """By folder. A run that was refused, or whose process died, cannot say so itself."""
    grids: dict[str, str] = field(default_factory=dict)
    """For each arm that is a point of a grid, the method whose grid it is."""
    outside: list[OutsideRun] = field(default_factory=list)


class StudyFolder:
    def __init__(self, path: str | Path, name: str = "") -> None:
        self.path = Path(path).expanduser()
        self.name = name or self.path.resolve().name
        self.manifest = self.path / "study.json"
        self.lock = self.path / ".lock"
        self.runs = self.path / "runs"

    def run(self, member: Member) -> RunFolder:
        return RunFolder(self.runs / Path(member.folder).name)

    def output(self, member: Member) -> Path:
        """What the run's process printed, with the traceback if it failed."""
        return self.path / "output" / f"{member.folder}.txt"

    def write(self, manifest: Manifest) -> None:
        files.write_json(self.manifest, {"format": FORMAT} | asdict(manifest))

    def read(self) -> Manifest:
        stored = files.read_json(self.manifest)
        files.check_format(stored.get("format"), FORMAT, self.manifest)
        try:
            stored = upgrade_study(stored)
            tasks = {name: TaskNotes(**notes) for name, notes in stored["tasks"].items()}
            runs = [Member(**member) for member in stored["runs"]]
            outside = [OutsideRun(**run) for run in stored["outside"]]
            grids = dict(stored["grids"])
            return Manifest(
                overlay(Options(), stored["options"]), tasks, runs, dict(stored["failures"]), grids, outside
            )
        except (KeyError, TypeError, ValueError, AttributeError, InputError) as error:
            raise DamagedFile(f"{self.manifest} is damaged ({error}). Repeat the study to write it again.") from error

    def locked(self) -> AbstractContextManager[None]:
        if (self.path / "search.json").exists() and self.lock.exists() and not self.manifest.exists():
            raise InputError(f"{self.path} holds a search. Choose another --out.")
        return claimed(self.manifest, "study", self._check_ours)

    def _check_ours(self) -> None:
        """One that is damaged is written again, if the runs beside it show that this is a study's folder."""
        try:
            is_ours = files.read_json(self.manifest).keys() >= {"format", "options", "runs"}
        except DamagedFile:
            is_ours = False
        if not (is_ours or (self.lock.exists() and any(self.runs.glob("*/run.json")))):
            raise InputError(f"{self.path} holds a study.json that Outrider did not write. Choose another --out.")


def shown(value: Any) -> str:
    """A setting's value as a user would type it."""
    return value if isinstance(value, str) and value else json.dumps(value, default=str)
