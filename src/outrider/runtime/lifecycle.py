"""What a command means for the folder that it names: a new run, a resume, a stored result, or a refusal."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any

from outrider.core import files, notes, secrets
from outrider.core.errors import ChangedInputs, ChangedSoftware, InputError, Interrupted, OtherSettings
from outrider.core.migrations.settings import restored
from outrider.core.settings import incidental
from outrider.runtime import branching, inputs
from outrider.runtime.folder import RunFolder
from outrider.runtime.input_record import InputRecord
from outrider.runtime.settings import RunConfig
from outrider.runtime.source_archive import write_source

_SHOWN = 8


class Lifecycle:
    """Of one command on one folder. Only the rank that writes calls its methods.

    A stage is given no `digests`, but the lifecycle of its `whole` run, which answers for the inputs of all.
    """

    def __init__(
        self,
        folder: RunFolder,
        method: str,
        config: RunConfig,
        digests: inputs.Digests,
        whole: "Lifecycle | None" = None,
    ) -> None:
        self.folder = folder
        self.method = method
        self.config = config
        self.inputs = InputRecord(folder, method, config, digests)
        self._whole = whole
        self._has_saved = False
        self._is_taken_back_on_refusal = False

    def changed_inputs(self) -> list[str]:
        """Those that differ from what the stored run was trained on."""
        return self.inputs.changes() if self.folder.holds_work() else []

    def stored_result(self) -> dict[str, Any] | None:
        """The result, if it answers this command. Other settings or inputs on the folder are refused.

        Only settings that are `revisable` can change. The run then starts again, and finds its stages as they were.
        """
        folder = self.folder
        if not (folder.is_created() and folder.holds_work()) or folder.is_half_set_aside():
            return None
        differences = folder.differences(self.method, self.config)
        fixed = [text for name, text in differences.items() if name.partition(".")[0] not in self.config.revisable]
        if fixed:
            raise OtherSettings(
                f"{folder.path} holds a run with other settings: {_listed(fixed)}. Choose another --out."
            )
        changed = self.changed_inputs()
        if changed and self.config.changed_inputs == "refuse":
            raise (ChangedSoftware if self.inputs.has_only_software_changed() else ChangedInputs)(
                f"The run in {folder.path} was made from inputs that have changed since: {_listed(changed)}. "
                "To start afresh and keep the old run, add --changed_inputs restart, or choose another --out. "
                "To go on from its checkpoint all the same, add --changed_inputs continue."
            )
        if differences or changed or not folder.is_finished() or folder.read_record()["reached"] < self.config.steps:
            return None
        return folder.read_result()

    def claim(self, ranks: int, ownership: ExitStack) -> dict[str, Any] | None:
        """The result, if there is one. Otherwise the folder is ours while `ownership` lasts, and notes a failure."""
        folder = self.folder
        if result := self.stored_result():  # before the lock, so that it works on a read-only folder
            self._note_late_changes()
            return result
        ownership.enter_context(folder.locked())
        if result := self.stored_result():
            return result
        self._is_taken_back_on_refusal = not folder.record.exists()
        if folder.record.exists():
            self._make_room(ranks)
        ownership.enter_context(self._noting_failure())
        return None

    def begin(self, config: RunConfig, device: str, ranks: int) -> None:
        """A finished run stays as it is until `reopen`, so that an extension that is refused costs it nothing."""
        if not self.folder.is_created():
            self.folder.create(self.method, config, device, ranks, inputs=self.inputs.named)
        elif not self.folder.is_finished():
            self._mark_running(config)
        if (config.log.source or config.log.source_files) and not self.folder.source.exists():
            write_source(self.folder.source, self.method, config)
        if config.init.path and not self.folder.holds_work():
            branching.inherit_stages(config.init, self.method, self.folder)

    def reopen(self, config: RunConfig) -> None:
        """The run can go on, so the result of a smaller budget, or of other inputs, no longer stands."""
        folder = self.folder
        if folder.is_finished():
            self._mark_running(config)
        folder.result.unlink(missing_ok=True)
        if not self._whole:
            self.inputs.accept()

    def check_not_overwritten(self) -> None:
        """For a run that has no checkpoint to go on from, and so would train from the start."""
        folder = self.folder
        if folder.policy.exists() or (folder.result.exists() and folder.metrics.exists()):
            raise InputError(
                f"{folder.path} has been trained, but its checkpoints are gone, so it cannot go on. "
                "To train from the start, choose another --out."
            )

    def watching(self) -> AbstractContextManager[None]:
        """What the user's code opens within the block is an input."""
        return nullcontext() if self._whole else self.inputs.watching()

    def gather_inputs(self) -> None:
        """Unlike the other methods, every rank calls it."""
        if self._whole:
            self._whole.gather_inputs()
        else:
            self.inputs.gather()

    def before_saving(self) -> None:
        """No checkpoint is written before the record has the inputs that went into it."""
        if self._whole:
            self._whole.before_saving()
        else:
            if not self.folder.is_finished():
                self.inputs.accept()
            self.inputs.update(with_variables=not self._has_saved)
            self._has_saved = True

    def finish(self, config: RunConfig, result: dict[str, Any], reached: int) -> dict[str, Any]:
        self.reopen(config)
        self.inputs.update(with_variables=True)
        if changed := self.folder.read_record().get("changed_inputs"):
            warning = f"Part of this run was trained before its inputs changed: {_listed(changed)}."
            result = result | {"warnings": [*result.get("warnings", []), warning]}
        files.write_json(self.folder.result, result)
        self.folder.update_record(status="finished", reached=reached)
        return result

    def _note_late_changes(self) -> None:
        named = {"init.path": self.inputs.named.get("init.path", {})}
        if inputs.changes(named, self.folder.read_record().get("inputs", {})):
            notes.note(
                f"{self.config.init.path} has trained on since {self.folder.path} branched from it. "
                "To branch from where it is now, add --changed_inputs restart."
            )
        stored = incidental(restored(type(self.config)(), self.folder.read_settings()))
        if changed := [name for name, value in incidental(self.config).items() if stored[name] != value]:
            remedy = " For a video, use `outrider eval --video`." if "eval.videos" in changed else ""
            notes.note(f"{self.folder.path} has finished, so changing {', '.join(changed)} has no effect.{remedy}")

    def _make_room(self, ranks: int) -> None:
        folder = self.folder
        if folder.is_half_set_aside() or (self.changed_inputs() and self.config.changed_inputs == "restart"):
            notes.note(f"The run on the earlier inputs is now in {folder.set_aside()}.")
        elif not (folder.is_created() and folder.holds_work()):
            if not self._is_same_run(ranks):
                folder.clear()
        elif (began_with := folder.read_record().get("ranks", 1)) != ranks:
            how = f"under torchrun with {began_with} ranks" if began_with > 1 else "without torchrun"
            raise InputError(f"{folder.path} was started {how}. Continue it the same way, or choose another --out.")
        elif folder.differences(self.method, self.config):
            folder.keep_only_stages()
            self.inputs.add_named()

    def _is_same_run(self, ranks: int) -> bool:
        """Of one that has saved nothing. Otherwise it gives way, so that a corrected command can use its folder."""
        if not self.folder.config.exists():
            return self.folder.holds_work()
        record = self.folder.read_record()
        try:
            differences = self.folder.differences(self.method, self.config)
        except InputError:
            return False
        has_same_inputs = record.get("inputs", {}).keys() >= self.inputs.named.keys() and not self.inputs.changes()
        return not differences and record.get("ranks", 1) == ranks and has_same_inputs

    def _mark_running(self, config: RunConfig) -> None:
        self.folder.update_record(status="running", error=None)
        self.folder.write_config(self.method, config)

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        folder = self.folder
        try:
            yield
        except BaseException as error:
            with suppress(OSError, InputError):  # the first error is the one to report
                if self._is_taken_back_on_refusal and isinstance(error, InputError) and not folder.holds_work():
                    folder.clear()
                    folder.record.unlink(missing_ok=True)
                elif not folder.is_finished():
                    status = "interrupted" if isinstance(error, Interrupted | KeyboardInterrupt) else "failed"
                    folder.update_record(status=status, error=secrets.scrubbed(f"{type(error).__name__}: {error}"))
                    self.inputs.update(with_variables=True)
            raise


def _listed(phrases: list[str]) -> str:
    more = f"; and {len(phrases) - _SHOWN} more" if len(phrases) > _SHOWN else ""
    return "; ".join(phrases[:_SHOWN]) + more
