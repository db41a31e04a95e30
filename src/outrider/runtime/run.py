"""What a method's loop is handed: random streams, logging, and iterations that survive a kill."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Literal, SupportsFloat, TypeVar

import numpy as np

from outrider.core import files, seeds
from outrider.core.errors import InexactResume, InputError, Interrupted
from outrider.core.protocols import Stateful
from outrider.ops.schedules import crossed
from outrider.runtime import process, progress, provenance, signals
from outrider.runtime.checkpoints import Checkpoints
from outrider.runtime.folder import RunFolder
from outrider.runtime.logs import Logs
from outrider.runtime.meter import Meter
from outrider.runtime.settings import RunConfig
from outrider.runtime.wandb_log import WandbLog

Config = TypeVar("Config", bound=RunConfig)
Resource = TypeVar("Resource")
Result = dict[str, Any]
Unit = Literal["env_steps", "updates"]


class Run:
    """Made by `execute`. A method sets its parts up, names them to `track`, and loops over `iterations`."""

    def __init__(self, folder: RunFolder, method: str, config: RunConfig, resources: ExitStack, quiet: bool) -> None:
        self.folder, self.method, self.config = folder, method, config
        self.device = process.choose_device(config.device)
        self.iteration = 0
        self.unit: Unit = "env_steps"
        self._meter = Meter()
        self.timer = self._meter.timer
        """`with run.timer("learning"):` adds to the run's breakdown of time."""
        self._resources, self._quiet = resources, quiet
        self._display = self.closing(progress.display(quiet))
        self._checkpoints = Checkpoints(folder.checkpoints)
        self._streams: dict[str, np.random.Generator] = {}
        self._parts: dict[str, Stateful] = {}
        self._logs: Logs | None = None
        self._wandb: WandbLog | None = None
        self._is_resumed = folder.is_created()
        self._row_wanted = False
        self._generators = resources.enter_context(
            process.isolated(seeds.derive(config.seed, "global"), self.device, config.threads)
        )

    @property
    def env_steps(self) -> int:
        return self._meter.counts["env_steps"]

    @property
    def updates(self) -> int:
        return self._meter.counts["updates"]

    @property
    def steps(self) -> int:
        """Progress in the unit of the budget."""
        return self._meter.counts[self.unit]

    def rng(self, purpose: str) -> np.random.Generator:
        """A random stream of its own, saved with the run. Ask for it before the loop or inside it."""
        if purpose not in self._streams:
            self._streams[purpose] = seeds.stream(self.config.seed, purpose)
        return self._streams[purpose]

    def track(self, **parts: Stateful | None) -> None:
        """Name what a checkpoint holds. A part that is None is left out."""
        self._parts |= {name: part for name, part in parts.items() if part is not None}

    def closing(self, resource: Resource) -> Resource:
        """Calls its `close` when the run ends, however it ends."""
        return self._resources.enter_context(closing(resource))  # type: ignore[type-var]

    def count(self, env_steps: int = 0, updates: int = 0, frames: int | None = None) -> None:
        counts = self._meter.counts
        counts["env_steps"] += env_steps
        counts["updates"] += updates
        counts["frames"] += env_steps if frames is None else frames

    def log(self, metrics: Mapping[str, SupportsFloat]) -> None:
        """The next row shows each one's mean since the last row. A NaN or an infinity stops the run."""
        self._meter.add(metrics, averaged=True)

    def show(self, metrics: Mapping[str, SupportsFloat], now: bool = False) -> None:
        """The next row shows each one's latest value. With `now`, this iteration ends with a row."""
        self._meter.add(metrics, averaged=False)
        self._row_wanted |= now

    def say(self, text: str) -> None:
        self._display.say(text)
        if self._logs:
            self._logs.write_line(text)

    def iterations(self, budget: int, unit: Unit = "env_steps") -> Iterator[int]:
        """Restores what is tracked, then yields until `count` has reached the budget.

        Rows are written, checkpoints saved and signals obeyed only between iterations.
        """
        self.unit = unit
        self._restore()
        saved_at = started_at = time.monotonic()
        started_from = self.steps
        while (before := self.steps) < budget:
            yield self.iteration
            self.iteration += 1
            if self.steps == started_from:  # a warm-up must not lower the speed shown
                started_at = time.monotonic()
            speed = (self.steps - started_from) / max(time.monotonic() - started_at, 1e-9)
            done = self.steps >= budget
            if done or self._row_wanted or crossed(self.config.log.every, before, self.steps):
                self._report(budget, speed)
            self._display.update(self.steps, budget, speed, self._meter.latest)
            signal = signals.received()
            if done or signal or time.monotonic() - saved_at >= self.config.checkpoint.seconds:
                self._save()
                saved_at = time.monotonic()
            if signal:
                raise Interrupted(
                    f"Stopped by {signal} and saved at step {self.steps:,}. Repeat the command to continue."
                )
        self._display.close()

    def stage(self, name: str, config: Config, work: Callable[[Config, "Run"], Result]) -> tuple[Result, Path]:
        """A child run in stages/NAME. Finished with the same settings, it is skipped; with others, redone.

        Returns its result and its folder. To redo a stage whenever an earlier one changes, put the earlier
        one's `settings.digest` among its settings.
        """
        folder = RunFolder(self.folder.path / "stages" / name)
        if folder.is_created() and folder.differences(name, config):
            folder.clear()
        return _execute(folder, name, config, work, self._quiet), folder.path

    def discard(self, name: str) -> None:
        """After the loop: takes a large part out of the checkpoints. A later extension starts that part afresh."""
        del self._parts[name]
        self._save(kept=1)

    def totals(self) -> Result:
        seconds = {f"{kind}_seconds": round(self._meter.seconds(kind), 2) for kind in ("cpu", "wall")}
        return {**self._meter.counts, **seconds}

    def _report(self, budget: int, speed: float) -> None:
        assert self._logs
        row = self._meter.take_row() | {"time/steps_per_second": round(speed, 1)}
        self._row_wanted = False
        self._logs.write_row(self.steps, row)
        if self._wandb:
            self._wandb.write_row(row)
        line = f"{self.unit} {progress.status(self.steps, budget, speed, row)}"
        self._logs.write_line(line)
        self._display.report(line)

    def _save(self, kept: int = 2) -> None:
        assert self._logs
        with self.timer("saving"):
            ours = {
                "iteration": self.iteration,
                "meter": self._meter.state_dict(),
                "logs": self._logs.synced_sizes(),
                "streams": {purpose: rng.bit_generator.state for purpose, rng in self._streams.items()},
                "generators": self._generators.state_dict(),
            }
            parts = {name: part.state_dict() for name, part in self._parts.items()}
            self._checkpoints.save(self.steps, self.iteration, {"run": ours, "parts": parts}, kept)

    def _restore(self) -> None:
        notes: list[str] = []
        state = self._checkpoints.load(notes.append)
        inexact = self._load(state) if state else []
        self.folder.result.unlink(missing_ok=True)  # of a smaller budget; only now that the run can go on
        sizes = state["run"]["logs"] if state else {}
        self._logs = self.closing(Logs(self.folder.path, self.config.log.tensorboard, sizes))
        if self.config.log.wandb:
            self._wandb = self.closing(WandbLog(self.folder, self.config, self.unit))
        for note in notes:
            self.say(note)
        if not self._is_resumed:
            self.say(f"Training {self.method} on {self.device} in {self.folder.path}")
            return
        resume = {self.unit: self.steps, "exact": not inexact} | ({"reason": "; ".join(inexact)} if inexact else {})
        self.folder.update_record(resumes=[*self.folder.read_record()["resumes"], resume])
        how = f", but not exactly: {resume['reason']}" if inexact else ""
        self.say(f"Resuming {self.folder.path} from step {self.steps:,}{how}.")

    def _load(self, state: dict[str, Any]) -> list[str]:
        """Returns the reasons, if any, why the run will not continue bit for bit."""
        record, inexact = self.folder.read_record(), []
        now = provenance.versions() | {"device": str(self.device)}
        for name, then in (record["versions"] | {"device": record["device"]}).items():
            if name in ("device", "torch", "numpy", "outrider") and now.get(name) != then:
                inexact.append(f"{name} was {then} and is now {now.get(name)}")
        for name, part in self._parts.items():
            try:
                if name not in state["parts"]:
                    raise InexactResume(f"the {name} was not kept")
                part.load_state_dict(state["parts"][name])
            except InexactResume as reason:
                inexact.append(str(reason))
        ours = state["run"]
        self.iteration = ours["iteration"]
        self._meter.load_state_dict(ours["meter"])
        self._generators.load_state_dict(ours["generators"])
        for purpose, stream in ours["streams"].items():
            self.rng(purpose).bit_generator.state = stream
        return inexact


def execute(
    path: str | Path, method: str, config: Config, work: Callable[[Config, Run], Result], quiet: bool = False
) -> Result:
    """Start `work` in a folder, or continue it there, or return the result that it has already reached."""
    with signals.deferred():
        return _execute(RunFolder(path), method, config, work, quiet)


def _execute(
    folder: RunFolder, method: str, config: Config, work: Callable[[Config, Run], Result], quiet: bool
) -> Result:
    if result := folder.finished_result(method, config):  # before the lock, so that it works on a read-only folder
        return result
    existed = folder.path.exists()
    with folder.locked(), ExitStack() as resources:
        if result := folder.finished_result(method, config):
            return result
        is_new = not folder.is_created()
        try:
            run = Run(folder, method, config, resources, quiet)
            if is_new:
                folder.create(method, config, str(run.device))
            else:
                folder.update_record(status="running", error=None)
                folder.write_config(method, config)
            result = work(config, run)
        except BaseException as error:
            if is_new and isinstance(error, InputError) and not folder.holds_work():
                folder.withdraw(keep_folder=existed)
            else:
                folder.record_failure(error)
            raise
        resources.close()
        result = {"method": method, "seed": config.seed, **run.totals(), **result}
        files.write_json(folder.result, result)
        folder.update_record(status="finished", reached=run.steps or config.steps)
        return result
