"""Taking a method's work to its result in a folder, or through a rehearsal, or only as far as its first iteration."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from outrider.core import notes, ram, ranks, secrets
from outrider.core.settings import flatten
from outrider.runtime import caller, inputs, parallel, precision, process, relocation, signals, sizes
from outrider.runtime.folder import RunFolder
from outrider.runtime.journal import OnRow
from outrider.runtime.lifecycle import Lifecycle
from outrider.runtime.rehearsal import Rehearsal, Skipped, folder_bytes
from outrider.runtime.run import Config, Result, Run


def execute(
    path: str | Path,
    method: str,
    config: Config,
    work: Callable[[Config, Run], Result],
    quiet: bool = False,
    on_row: OnRow | None = None,
) -> Result:
    """Start `work` in a folder, or continue it there, or return the result that it has already reached."""
    folder = RunFolder(path)
    with signals.deferred(), caller.undisturbed(), secrets.kept_from_errors():
        parallel.join()
        if (kept := secrets.among(flatten(config))) and not quiet:
            notes.note(f"Kept secret, and so no part of what tells one run from another: {', '.join(kept)}.")
        method, config = relocation.as_stored(folder, method, config)
        lifecycle = Lifecycle(folder, method, config, inputs.digests(method, config))
        return _execute(lifecycle, work, quiet, on_row)


def rehearse(method: str, config: Config, work: Callable[[Config, Run], Result]) -> tuple[Result, Skipped]:
    """The result of a `Rehearsal`, with the `disk_bytes` of its folder, which is not kept."""
    skipped = Skipped()
    with (
        tempfile.TemporaryDirectory(prefix="outrider-dry-run-") as folder,
        signals.immediate(),
        caller.undisturbed(),
        secrets.kept_from_errors(),
    ):
        lifecycle = Lifecycle(RunFolder(folder), method, config, {})
        result = _execute(lifecycle, work, True, None, partial(Rehearsal, skipped))
        return result | {"disk_bytes": folder_bytes(Path(folder))}, skipped


def _execute(
    lifecycle: Lifecycle,
    work: Callable[[Any, Run], Result],
    quiet: bool,
    on_row: OnRow | None,
    make_run: Callable[..., Run] = Run,
) -> Result:
    with ExitStack() as ownership, ExitStack() as resources:
        if result := parallel.from_rank_zero(lambda: lifecycle.claim(ranks.world_size(), ownership)):
            return result
        secrets.require(flatten(lifecycle.config))
        config = lifecycle.folder.as_begun(lifecycle.config)
        config = precision.resolved(config, process.choose_device(parallel.own_device(config.device)))
        run = make_run(lifecycle, config, resources, partial(_execute, make_run=make_run), quiet, on_row)
        parallel.from_rank_zero(lambda: lifecycle.begin(config, str(run.device), ranks.world_size()))
        with ram.explaining_exhaustion(), lifecycle.watching():
            sizes.check(config)
            outcome = work(config, run)
        if isinstance(run, Rehearsal):
            run.account()
        resources.close()
        result = {"method": run.method, "seed": config.seed, **run.totals(), **run.warnings(), **outcome}
        reached = run.steps if run.is_stopped else max(run.steps, config.steps)
        if run.is_stopped:
            warning = f"on_row stopped this run at step {run.steps:,} of {config.steps:,}."
            result["warnings"] = [*result.get("warnings", []), warning]
        return parallel.from_rank_zero(lambda: lifecycle.finish(run.config, result, reached))


def set_up(method: str, config: Config, work: Callable[[Config, Run], Result]) -> None:
    """Lets a method open its environments and data and build its networks, and stops it there."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as resources, suppress(_Ready):
        sizes.check(config)
        work(config, _SetUp(Lifecycle(RunFolder(folder), method, config, {}), config, resources, _execute, quiet=True))


class _Ready(Exception):
    """The method has set its parts up, and would now begin to train."""


class _SetUp(Run):
    def iterations(self, *_: Any, **__: Any) -> NoReturn:
        raise _Ready

    def stage(self, name: str, config: Any, work: Callable[[Any, Run], Result]) -> NoReturn:
        set_up(name, config, work)
        raise _Ready
