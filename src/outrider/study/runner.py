"""Running a study from its file to its report."""

import os
import sys
from collections.abc import Collection, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from outrider.api import default_folder
from outrider.config import TrainConfig
from outrider.core.config_files import read_table
from outrider.core.errors import ChangedInputs, InputError
from outrider.core.settings import as_table, overlay, per_process
from outrider.runtime import caller, inputs, parallel, progress, signals
from outrider.runtime.checkpoints import Checkpoints
from outrider.runtime.lifecycle import Lifecycle
from outrider.study import schedule
from outrider.study.board import LiveTable
from outrider.study.design import Arm, Design, read_design, read_seeds
from outrider.study.folder import Manifest, Member, StudyFolder
from outrider.study.plan import PlannedRun, check_score, plan
from outrider.study.pool import Job, LocalPool, Pool
from outrider.study.report.records import read_record
from outrider.study.report.summary import unknown_score
from outrider.study.report.write import write_study_files
from outrider.study.worker import lacks_training_score


@caller.undisturbed()
def run_study(
    study: str | Path | Mapping[str, Any],
    *,
    out: str | Path | None = None,
    ray: str | None = None,
    workers: int | None = None,
    settings: Mapping[str, Any] | None = None,
    quiet: bool = False,
    **changes: Any,
) -> dict[str, Any]:
    """Train what a study still lacks, write its report, and return what `report` returns, with `folder` added.

    `study` is a file or the table that one would hold. `changes` replace its entries, such as `seeds=10`,
    and `settings` are set in every run.
    """
    design, name = _load_design(study, changes)
    design = replace(design, overrides=dict(settings or {}))
    return _run_design(design, Path("runs") / name if out is None else Path(out), ray, workers, quiet)


def run_trials(
    method: str, config: TrainConfig, trials: str, out: str | None, ray: str | None, workers: int | None
) -> dict[str, Any]:
    """The study of one method and its settings, with seeds that count up from its own."""
    seeds = [config.seed + offset for offset in read_seeds(trials, "--trials")]
    settings = {name: value for name, value in as_table(config).items() if name != "seed"} | per_process(config)
    folder = out or f"{str(default_folder(method, config)).rpartition('-')[0]}-trials"
    return _run_design(Design([Arm(method, method)], seeds, settings=settings), Path(folder), ray, workers, quiet=False)


def _load_design(study: str | Path | Mapping[str, Any], changes: Mapping[str, Any]) -> tuple[Design, str]:
    """With the name that its folder has unless it is given another."""
    if isinstance(study, Mapping):
        return read_design({**study, **changes}, Path()), "study"
    path = Path(study).expanduser()
    table = read_table(path)
    try:
        design = read_design(table | dict(changes), path.parent)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return replace(design, options=overlay(design.options, {"title": design.options.title or path.stem})), path.stem


def _run_design(design: Design, out: Path, ray: str | None, workers: int | None, quiet: bool) -> dict[str, Any]:
    if workers is not None and workers < 1:
        raise InputError(f"--workers must be at least 1, not {workers}.")
    if workers and ray not in (None, "local"):
        raise InputError("A Ray cluster decides how many runs it holds, so --workers does not go with its address.")
    if parallel.is_launched():
        raise InputError("torchrun shares one run between processes. Start a study without it.")
    runs, tasks = plan(design)
    check_score(runs, design.options.score)
    study = StudyFolder(out)
    say = (progress.SilentDisplay() if quiet else progress.LineDisplay()).say
    with study.locked():
        runs = [_at_own_budget(study, planned) for planned in runs]
        manifest = Manifest(design.options, tasks, [planned.member for planned in runs])
        waiting = [planned for planned in runs if not _is_finished(study, planned, design.options.gap)]
        say(f"{study.path}: {len(runs)} runs, {len(waiting)} to train.")
        if others := {path.name for path in study.runs.glob("*")} - {member.folder for member in manifest.runs}:
            say(
                f"{len(others)} other runs there are no longer in the study. They are kept, and left out of the report."
            )
        with ExitStack() as resources:
            if waiting:
                cpus = design.options.cpus or max(planned.config.threads for planned in runs)
                pool = resources.enter_context(
                    closing(_open_pool(ray, workers, cpus, design.options.gpus, len(waiting)))
                )
                resources.enter_context(signals.deferred(announce=False))  # after Ray has set handlers of its own
                say(pool.description)
                _dry_run(pool, study, waiting)
            study.write(manifest)
            if waiting:
                _train(pool, study, manifest, waiting, quiet)
        _check_scored(study, manifest, manifest.runs)
        return write_study_files(study) | {"folder": str(study.path)}


def _at_own_budget(study: StudyFolder, planned: PlannedRun) -> PlannedRun:
    """A run that has been trained beyond this budget cannot stand for it, so another is trained beside it."""
    member = planned.member
    folder = study.run(member)
    with suppress(InputError):
        has_larger_budget = folder.is_created() and folder.read_settings().get("steps", 0) > member.steps
        has_gone_beyond = any(steps > member.steps for steps, _ in Checkpoints(folder.checkpoints).newest_first())
        if has_larger_budget and (folder.is_finished() or has_gone_beyond):
            return replace(planned, member=replace(member, folder=f"{member.folder}-{member.steps}steps"))
    return planned


def _is_finished(study: StudyFolder, planned: PlannedRun, gap: bool) -> bool:
    method = planned.member.method
    lifecycle = Lifecycle(study.run(planned.member), method, planned.config, inputs.digests(method, planned.config))
    try:
        result = lifecycle.stored_result()
    except ChangedInputs:
        raise
    except InputError:  # a damaged folder fails its own run, not the study
        return False
    return result is not None and not (gap and lacks_training_score(result))


def _check_scored(study: StudyFolder, manifest: Manifest, ended: Collection[Member]) -> None:
    """Refuses to go on once a run of every kind has ended, and none of them has the study's score."""
    if {(member.arm, member.task) for member in ended} != {(member.arm, member.task) for member in manifest.runs}:
        return
    records = [read_record(study.run(member)) for member in ended]
    if (hint := unknown_score(records, manifest.options.score)) is not None:
        raise InputError(
            f"No finished run has a score {manifest.options.score!r}. {hint} "
            "Correct the study's score and repeat the command: what has been trained is kept."
        )


def _open_pool(ray: str | None, workers: int | None, cpus: int, gpus: float, jobs: int) -> Pool:
    if ray is None:
        return LocalPool(workers, cpus, gpus, jobs)
    from outrider.study.cluster import RayPool

    return RayPool(ray, workers, cpus, gpus)


def _dry_run(pool: Pool, study: StudyFolder, waiting: list[PlannedRun]) -> None:
    """Sets one run of each kind up where it will train, so that a wrong environment or dataset is known at once."""
    kinds = {(planned.member.arm, planned.member.task): planned for planned in reversed(waiting)}
    jobs = {
        planned.member: replace(_job(study, planned, gap=False), dry_run=True, output=os.devnull)
        for planned in reversed(kinds.values())
        if not study.run(planned.member).is_created()
    }
    for member, outcome in schedule.outcomes(pool, jobs, refresh=lambda: None, say=lambda *_: None):
        if outcome.status == "refused":
            raise InputError(f"{member.arm} on {member.task}: {outcome.reason}")


def _train(pool: Pool, study: StudyFolder, manifest: Manifest, waiting: list[PlannedRun], quiet: bool) -> None:
    jobs: dict[Member, Job] = {planned.member: _job(study, planned, manifest.options.gap) for planned in waiting}
    first_finished: dict[tuple[str, str], Member] = {}
    with closing(LiveTable(study, manifest.runs, jobs, quiet)) as board:
        for member, outcome in schedule.outcomes(pool, jobs, board.refresh, board.say):
            if outcome.status != "finished":
                manifest.failures[member.folder] = outcome.reason
                study.write(manifest)
            board.end(member, manifest.failures.get(member.folder))
            if outcome.status == "finished" and (member.arm, member.task) not in first_finished:
                first_finished[member.arm, member.task] = member
                _check_scored(study, manifest, first_finished.values())


def _job(study: StudyFolder, planned: PlannedRun, gap: bool) -> Job:
    member = planned.member
    folder, output, lock = (str(path.absolute()) for path in (study.run(member).path, study.output(member), study.lock))
    settings = as_table(planned.config) | per_process(planned.config)
    return Job(member.method, settings, folder, output, lock, str(Path.cwd()), sys.argv, gap, False)
