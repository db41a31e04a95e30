"""The search folder, and its `search.json`: every candidate, and what it has scored so far."""

from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from outrider.core import files
from outrider.core.errors import DamagedFile, InputError
from outrider.core.migrations.studies import upgrade_search
from outrider.core.settings import overlay
from outrider.runtime.locking import claimed
from outrider.study.design import Options
from outrider.study.folder import StudyFolder
from outrider.study.scores import SIGNS

FORMAT = 2


@dataclass
class Candidate:
    arm: str
    number: int
    """From 1, among its method's."""
    settings: dict[str, Any]
    scores: list[float] = field(default_factory=list)
    """On validation, after each round that it has been through."""
    status: Literal["running", "complete", "stopped early", "failed"] = "running"
    error: str = ""
    failures: int = 0
    """How often it has failed. Each repetition of the search tries a failed candidate again."""


@dataclass
class Ledger:
    identity: dict[str, Any]
    """All that the scores depend on, besides each candidate's own settings."""
    options: Options
    starts: dict[str, dict[str, Any]]
    """By method, the untuned values of the settings that are searched."""
    candidates: list[Candidate] = field(default_factory=list)
    importance: dict[str, dict[str, float]] = field(default_factory=dict)

    @property
    def sign(self) -> int:
        return SIGNS[self.identity["better"]]

    def of(self, arm: str) -> list[Candidate]:
        return [candidate for candidate in self.candidates if candidate.arm == arm]

    def winner(self, arm: str) -> Candidate | None:
        complete = [candidate for candidate in self.of(arm) if candidate.status == "complete"]
        return max(complete, key=lambda candidate: self.sign * candidate.scores[-1], default=None)


class SearchFolder(StudyFolder):
    """Its `runs/` are the candidates'. The confirmation is an ordinary study within it."""

    def __init__(self, path: str | Path) -> None:
        super().__init__(path)
        self.manifest = self.path / "search.json"
        self.confirmation = StudyFolder(self.path / "confirmation", f"{self.name}-confirmation")

    def write_ledger(self, ledger: Ledger) -> None:
        files.write_json(self.manifest, {"format": FORMAT} | asdict(ledger))

    def read_ledger(self) -> Ledger:
        stored = files.read_json(self.manifest)
        if not stored.keys() >= {"format", "identity", "candidates"}:
            raise InputError(f"{self.path} holds a search.json that Outrider did not write. Choose another --out.")
        files.check_format(stored["format"], FORMAT, self.manifest)
        try:
            stored = upgrade_search(stored)
            candidates = [Candidate(**candidate) for candidate in stored["candidates"]]
            options = overlay(Options(), stored["options"])
            return Ledger(dict(stored["identity"]), options, dict(stored["starts"]), candidates, stored["importance"])
        except (KeyError, TypeError, ValueError) as error:
            raise DamagedFile(f"{self.manifest} is damaged ({error}).") from error

    def locked(self) -> AbstractContextManager[None]:
        if StudyFolder(self.path).manifest.exists():
            raise InputError(f"{self.path} holds a study. Choose another --out.")
        return claimed(self.manifest, "search", self.read_ledger)
