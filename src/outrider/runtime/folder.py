"""The run folder: its entries, its record, and setting an earlier run aside."""

import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import tomli_w

from outrider.core import files, secrets
from outrider.core.config_files import read_table
from outrider.core.errors import InputError
from outrider.core.migrations.runs import current_record, current_result
from outrider.core.migrations.settings import restored, unchosen, with_derived
from outrider.core.settings import as_table, flatten, incidental, overlay
from outrider.runtime import entries, provenance
from outrider.runtime.checkpoints import Checkpoints
from outrider.runtime.locking import claimed
from outrider.runtime.precision import bf16_settings
from outrider.runtime.settings import RunConfig, identity

FORMAT = 2
_RECORD_KEYS = {"format", "status", "method"}
_KEYS_OF_A_MOVE = {"moving_to", "moves_whole_run"}

Config = TypeVar("Config", bound=RunConfig)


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
        self.source = self.path / "source.zip"

    def policy_at(self, steps: int) -> Path:
        return self.checkpoints / f"policy-{steps}.safetensors"

    def checkpoint_file(self, wanted: str, is_whole: bool = False) -> Path:
        """The file of `last`, `best` or a step. Unless it must be a whole checkpoint, it may hold a policy alone."""
        is_finished = self.read_record()["status"] == "finished"
        checkpoints = Checkpoints(self.checkpoints)
        saved = checkpoints.newest_first()
        by_step = dict(reversed(saved)) | checkpoints.kept()
        files = {str(steps): path for steps, path in by_step.items()}
        if saved:
            files["last"] = saved[0][1]
        if not is_whole:
            files |= {path.stem.removeprefix("policy-"): path for path in self.checkpoints.glob("policy-*.safetensors")}
            if self.policy.exists() and (is_finished or not saved):
                files["last"] = self.policy
            if self.best_policy.exists():
                files["best"] = self.best_policy
        if wanted in files:
            return files[wanted]
        if wanted == "last":
            raise InputError(f"{self.path} has saved no {'checkpoint' if is_whole else 'policy'} yet.")
        if wanted == "best" and not is_whole:
            raise InputError(f"{self.path} has no best policy, since no validation has run (see eval.every).")
        known = ", ".join(sorted(files, key=lambda name: (name.isdecimal(), len(name), name)))
        raise InputError(f"{self.path} has no {'whole ' * is_whole}checkpoint {wanted!r}. It has: {known}.")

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
        if not record.keys() >= _RECORD_KEYS:
            raise InputError(f"{self.path} is not a run folder: Outrider did not write its run.json.")
        files.check_format(record["format"], FORMAT, self.record)
        return current_record(record)

    def read_result(self) -> dict[str, Any]:
        return current_result(files.read_json(self.result))

    def update_record(self, **changes: Any) -> None:
        files.write_json(self.record, self.read_record() | changes)

    def read_settings(self) -> dict[str, Any]:
        """The stored settings, without the method's name. The secrets that an early release stored are concealed."""
        return secrets.concealed({key: value for key, value in read_table(self.config).items() if key != "method"})

    def write_config(self, method: str, config: RunConfig) -> None:
        files.write_bytes(self.config, tomli_w.dumps({"method": method} | as_table(config)).encode())

    @contextmanager
    def locked(self) -> Iterator[None]:
        with claimed(self.record, "run", self.read_record):
            if self.record.exists():
                entries.remove_partial_files(self.path)
            yield

    def create(self, method: str, config: RunConfig, device: str, ranks: int = 1, **more: Any) -> None:
        # The record goes first: from then on the folder is ours, whenever a kill may come.
        record = {
            "format": FORMAT,
            "id": uuid.uuid4().hex,
            "status": "running",
            "method": method,
            "command": secrets.concealed_command(sys.argv),
            "directory": str(Path.cwd()),
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "device": device,
            "ranks": ranks,
            "instruction_set": provenance.instruction_set(),
            "versions": provenance.versions(),
            "git": provenance.git_state(),
            "resumes": [],
        }
        files.write_json(self.record, record | more)
        self.write_config(method, config)

    def is_created(self) -> bool:
        return self.record.exists() and (self.config.exists() or self._has_checkpoint())

    def is_finished(self) -> bool:
        return self.is_created() and self.read_record()["status"] == "finished" and self.result.exists()

    def holds_work(self) -> bool:
        """Whether anything would be lost by starting again."""
        return any(
            folder.result.exists() or folder.policy.exists() or folder._has_checkpoint()
            for _, folder in self.with_stages()
        )

    def as_begun(self, config: Config) -> Config:
        """With what was derived, and what `auto` came to, when the run began. An earlier default stays as it was."""
        if not self.config.exists():
            return config
        blank, written = type(config)(), self.read_settings()
        stored = flatten(restored(blank, with_derived(written, config.derived)))
        asked = flatten(config)
        derived = {name: stored[name] for name in config.derived if name in stored["derived"] and name in stored}
        defaults = flatten(blank)
        chosen_once = {name: stored[name] for name in ("compile", *bf16_settings(config)) if asked[name] == "auto"}
        former = unchosen(blank, written, self.read_record())
        as_before = {name: value for name, value in former.items() if asked[name] == defaults[name]}
        return overlay(config, chosen_once, as_before, derived, {"derived": stored["derived"]})

    def differences(self, method: str, config: RunConfig) -> dict[str, str]:
        """For each setting in which the stored run differs from this one, a phrase that says how.

        The budget does not count, and nor do settings that cannot change a result.
        """
        if (stored_method := self.read_record()["method"]) != method:
            return {"method": f"method is {stored_method!r} there and {method!r} here"}
        stored = identity(restored(type(config)(), self.read_settings()))
        asked = identity(self.as_begun(config))
        free = incidental(config)
        return {
            name: f"{name} is {stored[name]!r} there and {value!r} here"
            for name, value in asked.items()
            if stored[name] != value and name not in free
        }

    def clear(self) -> None:
        """Removes our files but for the record, so that the folder is still ours. A new run can then be created."""
        self.config.unlink(missing_ok=True)
        entries.remove(self.path, [name for name in entries.EVERYTHING if name != self.record.name])

    def set_aside(self) -> Path:
        """Moves the whole run to earlier/N, where it still opens. A new run can then be created."""
        aside = self._earlier_folder(moves_whole_run=True)
        files.write_json(aside / self.record.name, self._record_at_rest())
        entries.move(self.path, [name for name in entries.EVERYTHING if name != self.record.name], aside)
        return aside

    def is_half_set_aside(self) -> bool:
        return bool(self.read_record().get("moves_whole_run"))

    def keep_only_stages(self) -> None:
        """A finished policy moves to earlier/N. The logs are cut back when the run starts again."""
        if self.policy.exists():
            aside = self._earlier_folder(moves_whole_run=False)
            for entry in filter(Path.exists, [self.config, self.result, self.metrics]):
                shutil.copyfile(entry, aside / entry.name)
            entries.move(self.path, [self.videos.name, "pictures"], aside)
            entries.move(self.path, [self.policy.name], aside)
        entries.remove(self.path, [self.result.name, self.checkpoints.name])
        files.write_json(self.record, self._record_at_rest() | {"status": "running"})

    def _record_at_rest(self) -> dict[str, Any]:
        return {key: value for key, value in self.read_record().items() if key not in _KEYS_OF_A_MOVE}

    def _has_checkpoint(self) -> bool:
        return any(entries.is_ours(f"checkpoints/{path.name}") for path in self.checkpoints.glob("[!.]*"))

    def _earlier_folder(self, moves_whole_run: bool) -> Path:
        """The move is noted in the record first, so that one which was killed goes on into the same folder."""
        taken = [int(path.name) for path in self.path.glob("earlier/*") if path.name.isdecimal()]
        number = int(self.read_record().get("moving_to") or max(taken, default=0) + 1)
        self.update_record(moving_to=number, moves_whole_run=moves_whole_run)
        aside = self.path / "earlier" / str(number)
        aside.mkdir(parents=True, exist_ok=True)
        entries.remove_partial_files(aside)
        return aside


def shared_policy(path: Path) -> Path:
    """The policy file of a folder that holds one and is no run, such as an exported one. Otherwise `path` itself."""
    folder = RunFolder(path)
    return folder.policy if folder.policy.is_file() and not folder.record.exists() else path
