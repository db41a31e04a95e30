"""Running a study from its file to its report."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from outrider.api import default_folder
from outrider.config import TrainConfig
from outrider.core import secrets
from outrider.core.config_files import read_table
from outrider.core.errors import ChangedInputs, InputError, OtherSettings, suggest
from outrider.core.settings import as_table, per_process
from outrider.runtime import caller, inputs, progress
from outrider.runtime.checkpoints import Checkpoints
from outrider.runtime.lifecycle import Lifecycle
from outrider.study import schedule
from outrider.study.baselines import suites
from outrider.study.board import LiveTable
from outrider.study.cost import expected_cost
from outrider.study.design import Arm, Design, read_design, read_seeds
from outrider.study.figure_settings import labels
from outrider.study.folder import Manifest, Member, StudyFolder, shown
from outrider.study.jobs import Placement, job_of, open_pool, set_up
from outrider.study.outside import read_outside
from outrider.study.plan import PlannedRun, check_score, plan
from outrider.study.pool import Pool
from outrider.study.report.records import read_record
from outrider.study.report.summary import unknown_score
from outrider.study.report.write import Reported, write_study_files
from outrider.study.worker import missing_scores


@caller.undisturbed()
def run_study(
    study: str | Path | Mapping[str, Any],
    *,
    out: str | Path | None = None,
    ray: str | None = None,
    workers: int | None = None,
    settings: Mapping[str, Any] | None = None,
    quiet: bool = False,
    dry_run: bool = False,
    **changes: Any,
) -> dict[str, Any]:
    """Train what a study still lacks, write its report, and return what `report` returns, with `folder` added.

    `study` is a file, the table that one would hold, or the name of a suite. `changes` replace its entries, such as
    `seeds=10`, and `settings` are set in every run. In a table, an environment may be a function or a class.
    With `dry_run`, it returns what the runs that the study lacks would cost, as `outrider.dry_run` does for one.
    """
    design, name = _load_design(study, changes)
    design = replace(design, overrides=dict(settings or {}))
    if design.options.baselines:
        design = _named_with_overrides(design)
    folder = StudyFolder(Path("runs") / name if out is None else out)
    return (cost_of_design if dry_run else run_design)(design, folder, Placement(ray, workers), quiet)


def run_trials(
    method: str,
    config: TrainConfig,
    trials: str,
    out: str | None,
    ray: str | None,
    workers: int | None,
    dry_run: bool = False,
) -> dict[str, Any]:
    """The study of one method and its settings, with seeds that count up from its own."""
    seeds = [config.seed + offset for offset in read_seeds(trials, "--trials")]
    settings = {name: value for name, value in as_table(config).items() if name != "seed"} | per_process(config)
    folder = out or f"{str(default_folder(method, config)).rpartition('-')[0]}-trials"
    design = Design([Arm(method, method)], seeds, settings=settings)
    return (cost_of_design if dry_run else run_design)(
        design, StudyFolder(folder), Placement(ray, workers), quiet=False
    )


def _load_design(study: str | Path | Mapping[str, Any], changes: Mapping[str, Any]) -> tuple[Design, str]:
    """With the name that its folder has unless it is given another."""
    if isinstance(study, str) and not Path(study).expanduser().is_file():
        if study not in suites() and not Path(study).suffix:
            raise InputError(f"{study} is neither a study file nor a suite. {suggest(study, suites())}")
        if study in suites():
            return read_design(read_table(suites()[study]) | dict(changes), Path()), study
    with design_table(study, changes, "study") as (table, home, name):
        return read_design(table, home), name


def _named_with_overrides(design: Design) -> Design:
    """Or a changed method would stand beside the stored runs of the default, under the same name."""
    changes = secrets.concealed(design.overrides).items()
    flags = [f"--{name} {shown(value)}" for name, value in changes if name != "changed_inputs"]
    return replace(design, arms=[replace(arm, name=" ".join([arm.name, *flags])) for arm in design.arms])


@contextmanager
def design_table(
    source: str | Path | Mapping[str, Any], changes: Mapping[str, Any], usual_name: str
) -> Iterator[tuple[dict[str, Any], Path, str]]:
    """A file's table or the one given, the folder of the files that it names, and its name. Errors name the file."""
    if isinstance(source, Mapping):
        yield {**source, **changes}, Path(), usual_name
        return
    path = Path(source).expanduser()
    table = read_table(path) | dict(changes)
    has_title = any(str(key).strip().lower() == "title" and value for key, value in table.items())
    try:
        yield table if has_title else table | {"title": path.stem}, path.parent, path.stem
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def run_design(design: Design, study: StudyFolder, placement: Placement, quiet: bool) -> Reported:
    placement.check()
    runs, tasks = plan(design)
    check_score(runs, design.options)
    outside = [run for file in design.outside for run in read_outside(file, design.outside)]
    members: list[Any] = [*(planned.member for planned in runs), *outside]
    labels(design.options.figure.methods, {member.arm for member in members}, "method")
    labels(design.options.figure.tasks, {member.task for member in members}, "task")
    say = (progress.SilentDisplay() if quiet else progress.LineDisplay()).say
    with study.locked():
        runs = [_at_own_budget(study, planned) for planned in runs]
        grids = {planned.member.arm: planned.grid for planned in runs if planned.grid}
        manifest = Manifest(design.options, tasks, [planned.member for planned in runs], grids=grids, outside=outside)
        waiting = [planned for planned in runs if not is_finished(study, planned, _splits(manifest, planned))]
        say(f"{study.path}: {len(runs)} runs, {len(waiting)} to train.")
        if others := {path.name for path in study.runs.glob("*")} - {member.folder for member in manifest.runs}:
            say(
                f"{len(others)} other runs there are no longer in the study. They are kept, and left out of the report."
            )
        if waiting:
            threads = max(planned.config.threads for planned in runs)
            with open_pool(placement, design.options, threads, len(waiting), say) as pool:
                set_up(pool, study, waiting)
                study.write(manifest)
                _train(pool, study, manifest, waiting, quiet)
        else:
            study.write(manifest)
        _check_scored(study, manifest, manifest.runs)
        return write_study_files(study.path)


def cost_of_design(design: Design, study: StudyFolder, placement: Placement, quiet: bool) -> dict[str, Any]:
    placement.check()
    runs, _ = plan(design)
    check_score(runs, design.options)
    if not (waiting := [planned for planned in runs if not is_finished(study, _at_own_budget(study, planned), [])]):
        raise InputError(f"All the runs of {study.path} have finished, so there is nothing to rehearse.")
    threads = max(planned.config.threads for planned in runs)
    with open_pool(placement, design.options, threads, len(waiting), say=lambda text: None) as pool:
        return expected_cost(pool, waiting)


def _splits(manifest: Manifest, planned: PlannedRun) -> list[str]:
    """Besides the test. The points of a grid are ranked on validation."""
    return ["train"] * manifest.options.gap + ["validation"] * bool(planned.grid)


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


def is_finished(study: StudyFolder, planned: PlannedRun, splits: list[str]) -> bool:
    method = planned.member.method
    lifecycle = Lifecycle(study.run(planned.member), method, planned.config, inputs.digests(method, planned.config))
    try:
        result = lifecycle.stored_result()
    except (ChangedInputs, OtherSettings):
        raise
    except InputError:  # a damaged folder fails its own run, not the study
        return False
    return result is not None and not missing_scores(result, splits)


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


def _train(pool: Pool, study: StudyFolder, manifest: Manifest, waiting: list[PlannedRun], quiet: bool) -> None:
    jobs = {planned.member: job_of(study, planned, _splits(manifest, planned)) for planned in waiting}
    first_finished: dict[tuple[str, str], Member] = {}
    with closing(LiveTable(study, manifest.runs, jobs, quiet, pool.size)) as board:
        for member, outcome in schedule.outcomes(pool, jobs, board.refresh, board.say):
            if outcome.status != "finished":
                manifest.failures[member.folder] = outcome.reason
                study.write(manifest)
            board.end(member, manifest.failures.get(member.folder))
            if outcome.status == "finished" and (member.arm, member.task) not in first_finished:
                first_finished[member.arm, member.task] = member
                _check_scored(study, manifest, first_finished.values())
