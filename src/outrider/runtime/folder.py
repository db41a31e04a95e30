"""The run folder: its entries, its record, and the lock that keeps it to one learner."""

import fcntl
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import tomli_w

from outrider.core import files
from outrider.core.errors import InputError, Interrupted
from outrider.core.settings import as_table, overlay
from outrider.core.tables import read_table
from outrider.runtime import provenance
from outrider.runtime.settings import RunConfig, identity

FORMAT = 1


class Busy(InputError):
    """Another process holds the folder's lock."""


@contextmanager
def claimed(record: Path, kind: str) -> Iterator[None]:
    """Makes and locks the folder of `record`, unless it holds other files and no record.

    The lock goes with the process, so a kill leaves none behind.
    """
    folder = record.parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not record.exists() and (strangers := sorted(folder.glob("[!.]*"))):
            raise InputError(f"{folder} holds other files ({strangers[0].name}) and no {kind}. Choose another --out.")
        lock = (folder / ".lock").open("a")
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Busy(f"Another process is training in {folder}. Wait for it, or stop it.") from None
        yield


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.toml"
        self.record = self.path / "run.json"
        self.result = self.path / "result.json"
        self.policy = self.path / "policy.safetensors"
        self.metrics = self.path / "metrics.jsonl"
        self.checkpoints = self.path / "checkpoints"
        self.best_policy = self.checkpoints / "best.safetensors"
        self.videos = self.path / "videos"

    def policy_at(self, steps: int) -> Path:
        return self.checkpoints / f"policy-{steps}.safetensors"

    def read_record(self) -> dict[str, Any]:
        if not self.record.exists():
            what = "is not a run folder: it has no run.json" if self.path.exists() else "does not exist"
            raise InputError(f"{self.path} {what}.")
        record = files.read_json(self.record)
        files.check_format(record.get("format"), FORMAT, self.record)
        return record

    def update_record(self, **changes: Any) -> None:
        files.write_json(self.record, self.read_record() | changes)

    def read_settings(self) -> dict[str, Any]:
        """The stored settings, without the method's name."""
        return {key: value for key, value in read_table(self.config).items() if key != "method"}

    def write_config(self, method: str, config: RunConfig) -> None:
        files.write_bytes(self.config, tomli_w.dumps({"method": method} | as_table(config)).encode())

    @contextmanager
    def locked(self) -> Iterator[None]:
        with claimed(self.record, "run"):
            for folder in (self.path, self.checkpoints, self.checkpoints / "chunks"):
                for leftover in folder.glob(f".*{files.PARTIAL}"):
                    leftover.unlink()
            yield

    def create(self, method: str, config: RunConfig, device: str) -> None:
        # The record goes first: from then on the folder is ours, whenever a kill may come.
        record = {
            "format": FORMAT,
            "status": "running",
            "method": method,
            "command": sys.argv,
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "device": device,
            "versions": provenance.versions(),
            "git": provenance.git_state(),
            "resumes": [],
        }
        files.write_json(self.record, record)
        if config.log.source:
            provenance.write_source(self.path / "source.zip")
        self.write_config(method, config)

    def is_created(self) -> bool:
        return self.record.exists() and (self.config.exists() or self.checkpoints.exists())

    def differences(self, method: str, config: RunConfig) -> list[str]:
        """How the stored run differs from this one, the budget aside."""
        if (stored_method := self.read_record().get("method")) != method:
            return [f"method is {stored_method!r} there and {method!r} here"]
        stored, asked = identity(overlay(type(config)(), self.read_settings())), identity(config)
        return [
            f"{name} is {stored[name]!r} there and {value!r} here"
            for name, value in asked.items()
            if stored[name] != value
        ]

    def finished_result(self, method: str, config: RunConfig) -> dict[str, Any] | None:
        """The stored result, if it answers this command. Other settings on the folder are refused."""
        if not self.is_created():
            return None
        if differences := self.differences(method, config):
            shown = "; ".join(differences[:8]) + (f"; and {len(differences) - 8} more" if len(differences) > 8 else "")
            raise InputError(f"{self.path} holds a run with other settings: {shown}. Choose another --out.")
        record = self.read_record()
        if record["status"] == "finished" and record["reached"] >= config.steps and self.result.exists():
            return files.read_json(self.result)
        return None

    def holds_work(self) -> bool:
        return self.checkpoints.exists() or any(self.path.glob("stages/*/checkpoints"))

    def record_failure(self, error: BaseException) -> None:
        status = "interrupted" if isinstance(error, Interrupted | KeyboardInterrupt) else "failed"
        with suppress(OSError, InputError):  # the first error is the one to report
            self.update_record(status=status, error=f"{type(error).__name__}: {error}")

    def withdraw(self, keep_folder: bool) -> None:
        """Takes back a run that never got going, so that the corrected command can use the same folder."""
        self.clear()
        (self.path / ".lock").unlink()
        if not keep_folder:
            self.path.rmdir()

    def clear(self) -> None:
        """Empties the folder, its record last, so that a kill in between leaves a folder that is still ours."""
        self.config.unlink(missing_ok=True)
        for entry in sorted(self.path.iterdir(), key=lambda entry: entry == self.record):
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry)
            elif entry.name != ".lock":
                entry.unlink()
