"""Running a search: candidates on validation, then the winner beside the untuned settings on test."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomli_w

from outrider.core import files
from outrider.core.errors import InputError, OutriderError
from outrider.core.imports import require
from outrider.core.settings import as_table, flatten, incidental
from outrider.runtime import caller, progress
from outrider.runtime.settings import identity
from outrider.study.design import Arm, Design
from outrider.study.jobs import Placement, open_pool, set_up
from outrider.study.plan import PlannedRun, check_score, plan
from outrider.study.report.write import write_study_files
from outrider.study.runner import design_table, is_finished, run_design
from outrider.study.scores import direction, is_success
from outrider.study.search import proposals
from outrider.study.search.ledger import Candidate, Ledger, SearchFolder
from outrider.study.search.rounds import Rounds, tuning_runs
from outrider.study.search.space import Search, read_search

_UNSAFE = r"[^\w-]+"
_WINNER_HEADER = "# Written by `outrider search`."


@caller.undisturbed()
def search(
    file: str | Path | Mapping[str, Any],
    *,
    out: str | Path | None = None,
    ray: str | None = None,
    workers: int | None = None,
    settings: Mapping[str, Any] | None = None,
    quiet: bool = False,
    **changes: Any,
) -> dict[str, Any]:
    """Tune on validation, confirm on test, and return what `run_study` returns for the confirmation, with `winners`.

    The arguments are those of `run_study`.
    """
    with design_table(file, changes, "search") as (table, home, name):
        asked = read_search(table, home, settings or {})
    placement = Placement(ray, workers)
    placement.check()
    require("optuna", "search")
    untuned = _untuned_runs(asked)
    folder = SearchFolder(Path("runs") / name if out is None else out)
    say = (progress.SilentDisplay() if quiet else progress.LineDisplay()).say
    with folder.locked():
        ledger = _open_ledger(asked, folder, untuned)
        _retry_failed(ledger, say)
        if _lacks_candidates(asked, ledger):
            threads = max(run.config.threads for run in untuned)
            with open_pool(placement, asked.design.options, threads, asked.schedule.batch * len(untuned), say) as pool:
                set_up(pool, folder, [] if ledger.candidates else untuned)
                _tune(asked, folder, ledger, Rounds(asked, folder, ledger, pool, say))
        winners = {arm.name: _winner(ledger, arm, folder) for arm in asked.design.arms if asked.ranges[arm.name]}
        written = _write_winners(asked, winners, folder)
        run_design(_confirmation(asked, ledger, winners), folder.confirmation, placement, quiet)
        result = write_study_files(folder.path)
    result["winners"] = [
        {"method": arm, "settings": winner.settings, "validation": winner.scores[-1], "files": written[arm]}
        | {"candidates": len(ledger.of(arm)), "failed": sum(one.status == "failed" for one in ledger.of(arm))}
        for arm, winner in winners.items()
    ]
    return result


def _untuned_runs(asked: Search) -> list[PlannedRun]:
    """Planning them checks all that the file says."""
    runs = []
    for arm in asked.design.arms:
        of_arm, tasks = tuning_runs(asked, arm, {})
        runs += of_arm
    score = asked.design.options.score
    check_score(runs, asked.design.options)
    if len(tasks) > 1 and not is_success(score) and not all(notes.range for notes in tasks.values()):
        raise InputError("To tune on several tasks, give each its range of scores, as in range = [0, 500].")
    return runs


def _open_ledger(asked: Search, folder: SearchFolder, untuned: list[PlannedRun]) -> Ledger:
    """Scores that were reached under other settings, or with other code, are never mixed with new ones."""
    design = asked.design
    described = {
        "the ranges": asked.ranges,
        "the seeds": design.seeds,
        "the score": [design.options.score, [task.range for task in design.tasks]],
        "better": direction(design.options.score, design.options.better),
        "stop_early": asked.schedule.stop_early,
        "the settings": {f"{run.member.arm} on {run.member.task}": _deciding(run) for run in untuned},
    }
    described = json.loads(json.dumps(described))
    starts = {run.member.arm: {name: _value_of(run, name) for name in asked.ranges[run.member.arm]} for run in untuned}
    ledger = Ledger(described, design.options, json.loads(json.dumps(starts)))
    stored = folder.read_ledger() if folder.manifest.exists() else ledger
    if stored.identity != described and not any(candidate.scores for candidate in stored.candidates):
        return ledger
    for name in described:
        if stored.identity.get(name) != described[name]:
            raise InputError(f"{folder.path} holds a search that differs in {name}. Choose another --out.")
    arms = {arm.name: arm for arm in design.arms}
    for candidate in {one.arm: one for one in stored.candidates if one.scores}.values():
        for run in tuning_runs(asked, arms[candidate.arm], candidate.settings)[0]:
            is_finished(folder, run, [])  # it refuses a run whose code or files have changed
    return replace(ledger, candidates=stored.candidates, importance=stored.importance)


def _deciding(run: PlannedRun) -> dict[str, Any]:
    """Defaults are left out, so that a setting which a later release adds does not make it another search."""
    defaults = identity(type(run.config)())
    left_out = {"seed", *incidental(run.config)}
    changed = {name: value for name, value in identity(run.config).items() if value != defaults[name]}
    own = {"method": run.member.method, "steps": run.config.steps}
    return own | {name: value for name, value in changed.items() if name not in left_out}


def _value_of(run: PlannedRun, name: str) -> Any:
    settings = flatten(run.config)
    table, _, key = name.rpartition(".")
    return settings[name] if name in settings else settings[table].get(key)


def _retry_failed(ledger: Ledger, say: Callable[[str], None]) -> None:
    """The fault may have passed, as a full disk does. They go on from their checkpoints, in the round that failed."""
    for candidate in ledger.candidates:
        if candidate.status == "failed":
            say(f"{candidate.arm}, candidate {candidate.number}: trying it again.")
            candidate.status = "running"
            candidate.error = ""


def _lacks_candidates(asked: Search, ledger: Ledger) -> bool:
    counts = [len(ledger.of(arm)) for arm, ranges in asked.ranges.items() if ranges]
    return min(counts) < asked.schedule.candidates or any(one.status == "running" for one in ledger.candidates)


def _tune(asked: Search, folder: SearchFolder, ledger: Ledger, rounds: Rounds) -> None:
    while batch := [one for one in ledger.candidates if one.status == "running"] or _new_batch(asked, ledger):
        folder.write_ledger(ledger)
        rounds.finish(batch)
        for arm, ranges in asked.ranges.items():
            ledger.importance[arm] = proposals.importance(ranges, ledger.of(arm), ledger.sign)
        folder.write_ledger(ledger)


def _new_batch(asked: Search, ledger: Ledger) -> list[Candidate]:
    """Adds the next candidates of every method to the ledger."""
    known = len(ledger.candidates)
    for arm, ranges in asked.ranges.items():
        room = asked.schedule.candidates - len(ledger.of(arm)) if ranges else 0
        for _ in range(min(asked.schedule.batch, room)):
            earlier = ledger.of(arm)
            if (settings := proposals.propose(ranges, earlier, ledger.sign)) is not None:
                ledger.candidates.append(Candidate(arm, len(earlier) + 1, settings))
    return ledger.candidates[known:]


def _winner(ledger: Ledger, arm: Arm, folder: SearchFolder) -> Candidate:
    if winner := ledger.winner(arm.name):
        return winner
    reason = next((one.error for one in ledger.of(arm.name) if one.error), "")
    raise OutriderError(
        f"No candidate of {arm.name} came through. The first failure: {reason} See {folder.path}/output."
    )


def _tuned(arm: Arm, winner: Candidate) -> Arm:
    return replace(arm, name=f"{arm.name}, tuned", settings=arm.settings | winner.settings)


def _confirmation(asked: Search, ledger: Ledger, winners: dict[str, Candidate]) -> Design:
    arms = []
    for arm in asked.design.arms:
        arms.append(arm)
        if arm.name in winners and winners[arm.name].settings != ledger.starts[arm.name]:
            arms.append(_tuned(arm, winners[arm.name]))
    return replace(asked.design, arms=arms, seeds=asked.confirm)


def _write_winners(asked: Search, winners: dict[str, Candidate], folder: SearchFolder) -> dict[str, list[str]]:
    """A file for each method and task, which needs no preset beside it. Returns their paths, by method."""
    written: dict[str, list[str]] = {name: [] for name in winners}
    for arm in filter(lambda arm: arm.name in winners, asked.design.arms):
        runs, _ = plan(replace(asked.design, arms=[_tuned(arm, winners[arm.name])], seeds=[0]))
        for run in runs:
            labels = ["winner", *[arm.name] * (len(winners) > 1), *[run.member.task] * (len(runs) > 1)]
            path = folder.path / f"{re.sub(_UNSAFE, '_', '-'.join(labels))}.toml"
            if path.exists() and not path.read_bytes().startswith(_WINNER_HEADER.encode()):
                raise InputError(f"{path} is a file of your own. Move it, and repeat the command: nothing is lost.")
            files.write_bytes(path, _settings_file(run, path).encode())
            written[arm.name].append(str(path))
    return written


def _settings_file(run: PlannedRun, path: Path) -> str:
    """Whole, so that neither a preset nor a later change of the defaults shows through."""
    table = {"method": run.member.method} | as_table(run.config)
    table.pop("derived", None)
    return f"{_WINNER_HEADER} To train with it: outrider train METHOD --config {path.name}\n{tomli_w.dumps(table)}"
