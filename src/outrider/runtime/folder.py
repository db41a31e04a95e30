"""The run folder: its entries, its record, and the lock that keeps it to one learner."""

import fcntl
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import tomli_w

from outrider.core import files
from outrider.core.config_files import read_table
from outrider.core.errors import InputError, Interrupted
from outrider.core.settings import as_table, overlay
from outrider.runtime import provenance
from outrider.runtime.settings import RunConfig, identity

FORMAT = 1
_LEARNERS_FILES = (".", "checkpoints/**/.", "ranks/**/.", "dataset/.", "episodes/.", "pictures/.", "videos/.test.mp4.")
"""How the names begin of what a killed learner may have half written. Collectors and `eval` may be writing others."""

Config = TypeVar("Config", bound=RunConfig)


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

    def of_rank(self, rank: int) -> "RunFolder":
        """Where a rank other than 0 keeps its checkpoints: it has environments, streams and replay of its own."""
        return RunFolder(self.path / "ranks" / str(rank))

    def with_stages(self, prefix: str = "") -> Iterator[tuple[str, "RunFolder"]]:
        """The run itself, under an empty name, and then its child runs."""
        yield prefix, self
        for child in sorted(self.path.glob("stages/*")):
            if child.is_dir() and not child.is_symlink():
                yield from RunFolder(child).with_stages(f"{prefix}/{child.name}".lstrip("/"))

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
            for start in _LEARNERS_FILES:
                for leftover in self.path.glob(f"{start}*{files.PARTIAL}"):
                    leftover.unlink()
            yield

    def claim(self, method: str, config: RunConfig, ranks: int, ownership: ExitStack) -> dict[str, Any] | None:
        """The result, if there is one. Otherwise the folder is ours while `ownership` lasts, and notes a failure."""
        if result := self.finished_result(method, config):  # before the lock, so that it works on a read-only folder
            return result
        existed = self.path.exists()
        ownership.enter_context(self.locked())
        if result := self.finished_result(method, config):
            return result
        if self.is_created() and (began_with := self.read_record().get("ranks", 1)) != ranks:
            how = f"under torchrun with {began_with} ranks" if began_with > 1 else "without torchrun"
            raise InputError(f"{self.path} was started {how}. Continue it the same way, or choose another --out.")
        if self.is_created() and self.differences(method, config):
            self._keep_only_stages()
        ownership.enter_context(self._noting_failure(existed))
        return None

    def begin(self, method: str, config: RunConfig, device: str, ranks: int) -> None:
        if self.is_created():
            self.update_record(status="running", error=None)
            self.write_config(method, config)
        else:
            self.create(method, config, device, ranks)

    def finish(self, result: dict[str, Any], reached: int) -> dict[str, Any]:
        files.write_json(self.result, result)
        self.update_record(status="finished", reached=reached)
        return result

    def create(self, method: str, config: RunConfig, device: str, ranks: int = 1) -> None:
        # The record goes first: from then on the folder is ours, whenever a kill may come.
        record = {
            "format": FORMAT,
            "status": "running",
            "method": method,
            "command": sys.argv,
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "device": device,
            "ranks": ranks,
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

    def as_begun(self, config: Config) -> Config:
        """With what `auto` came to when the run began."""
        if config.compile != "auto" or not self.config.exists():
            return config
        return overlay(config, {"compile": self.read_settings().get("compile", "auto")})

    def differences(self, method: str, config: RunConfig) -> list[str]:
        """How the stored run differs from this one, the budget aside."""
        if (stored_method := self.read_record().get("method")) != method:
            return [f"method is {stored_method!r} there and {method!r} here"]
        stored, asked = identity(overlay(type(config)(), self.read_settings())), identity(self.as_begun(config))
        return [
            f"{name} is {stored[name]!r} there and {value!r} here"
            for name, value in asked.items()
            if stored[name] != value
        ]

    def finished_result(self, method: str, config: RunConfig) -> dict[str, Any] | None:
        """The stored result, if it answers this command. Other settings on the folder are refused.

        Only those that they call `revisable` can change. The run then starts again, and finds its stages as they were.
        """
        if not self.is_created():
            return None
        if differences := self.differences(method, config):
            free = tuple(name + end for name in config.revisable for end in " .")
            differences = [text for text in differences if not text.startswith(free)]
            if not differences:
                return None
            shown = "; ".join(differences[:8]) + (f"; and {len(differences) - 8} more" if len(differences) > 8 else "")
            raise InputError(f"{self.path} holds a run with other settings: {shown}. Choose another --out.")
        record = self.read_record()
        if record["status"] == "finished" and record["reached"] >= config.steps and self.result.exists():
            return files.read_json(self.result)
        return None

    @contextmanager
    def _noting_failure(self, existed: bool) -> Iterator[None]:
        """A run that never got going is taken back, so that the corrected command can use the same folder."""
        is_new = not self.is_created()
        try:
            yield
        except BaseException as error:
            holds_work = self.checkpoints.exists() or any(self.path.glob("stages/*/checkpoints"))
            if is_new and isinstance(error, InputError) and not holds_work:
                self.clear()
                (self.path / ".lock").unlink()
                if not existed:
                    self.path.rmdir()
            else:
                status = "interrupted" if isinstance(error, Interrupted | KeyboardInterrupt) else "failed"
                with suppress(OSError, InputError):  # the first error is the one to report
                    self.update_record(status=status, error=f"{type(error).__name__}: {error}")
            raise

    def clear(self) -> None:
        """Empties the folder, its record last, so that a kill in between leaves a folder that is still ours."""
        self.config.unlink(missing_ok=True)
        for entry in sorted(self.path.iterdir(), key=lambda entry: entry == self.record):
            if entry.name != ".lock":
                _remove(entry)

    def _keep_only_stages(self) -> None:
        """A finished policy moves to earlier/N. The logs are cut back when the run starts again."""
        if self.policy.exists():
            aside = self.path / "earlier" / str(1 + len(list(self.path.glob(f"earlier/*/{self.policy.name}"))))
            aside.mkdir(parents=True, exist_ok=True)
            for entry in filter(Path.exists, (self.config, self.result, self.metrics)):
                shutil.copyfile(entry, aside / entry.name)
            self.policy.replace(aside / self.policy.name)
        for entry in (self.result, self.checkpoints, self.videos, self.path / "pictures"):
            _remove(entry)


def _remove(entry: Path) -> None:
    if entry.is_dir() and not entry.is_symlink():
        shutil.rmtree(entry)
    else:
        entry.unlink(missing_ok=True)
