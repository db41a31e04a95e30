"""From a study's design to its runs, each with its settings resolved and checked."""

import itertools
import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from outrider import registry
from outrider.api import default_folder
from outrider.collection.episodes import SUMMARY_ENTRIES
from outrider.config import TrainConfig
from outrider.core import secrets
from outrider.core.errors import InputError, suggest
from outrider.core.settings import checked, per_process
from outrider.envs import tasks
from outrider.envs.backends import atari, meta_world
from outrider.study.design import Arm, Design, Options, Table, Task
from outrider.study.folder import Member, TaskNotes, shown
from outrider.study.scores import direction

RUN_ENTRIES = (
    "seed",
    "env_steps",
    "frames",
    "updates",
    "cpu_seconds",
    "wall_seconds",
    "eval",
    "best_validation",
    "peak_memory_bytes",
)
_ID = re.compile(r"-v[0-9]+$|^\S+[:/]\S+$|\.py:")


@dataclass(frozen=True)
class PlannedRun:
    member: Member
    config: TrainConfig
    grid: str = ""
    """The method among whose grid of settings this is one point, if it is."""


def plan(design: Design) -> tuple[list[PlannedRun], dict[str, TaskNotes]]:
    """Seed by seed, so that a study which is cut short has compared everything at least once."""
    cells = []
    notes = {}
    grids = {}
    for task, arm in design.pairs():
        grid = design.grid | arm.grid
        for values in itertools.product(*grid.values()):
            point = dict(zip(grid, values, strict=True))
            config = _configure(design, arm, task, point)
            of_task = {name: value for name, value in point.items() if _changes_task(name)}
            arm_name = _label(arm.name, {name: value for name, value in point.items() if name not in of_task})
            task_name = _label(task.name or config.env.id or getattr(config, "dataset", "") or "dataset", of_task)
            cells.append((arm_name, task_name, arm.method, config))
            grids[arm_name] = arm.name if arm_name != arm.name else ""
            notes[task_name] = TaskNotes(design.references | task.references, task.range)
    _refuse_twins(cells)
    # A folder's name leaves the budget out, so that it may grow; only runs that differ in nothing else need it.
    budgets = Counter(default_folder(method, config) for _, _, method, config in cells)
    runs = []
    for seed, (arm_name, task_name, method, config) in itertools.product(design.seeds, cells):
        budget = f"-{config.steps}steps" if budgets[default_folder(method, config)] > 1 else ""
        config = replace(config, seed=seed)
        folder = default_folder(method, config).name + budget
        member = Member(folder, arm_name, task_name, method, seed, config.steps)
        runs.append(PlannedRun(member, config, grids[arm_name]))
    return runs, notes


def check_shared_settings(config: TrainConfig) -> None:
    for name in per_process(config).keys() - {"changed_inputs"}:
        raise InputError(f"{name} is for one process of one run, so it does not go with a study or --trials.")


def check_score(runs: list[PlannedRun], options: Options) -> None:
    """Refuses a score that none of the methods ever reports. Whether a task has it shows only in its first result."""
    score = options.score
    reports = [registry.find(method).reports for method in {planned.member.method for planned in runs}]
    known = {*SUMMARY_ENTRIES, *RUN_ENTRIES, *(name for names in reports for name in names or ())}
    if None not in reports and (first := score.partition(".")[0]) not in known:
        raise InputError(f"No run of this study will have a score {score!r}. {suggest(first, known)}")
    if not direction(score, options.better):
        raise InputError(f'Is more or less of {score} better? Beside the score, add better = "higher" or "lower".')


def _configure(design: Design, arm: Arm, task: Task, point: Table) -> TrainConfig:
    """Preset < file < the study's settings < the task's < the method's < the grid < flags."""
    try:
        defaults = registry.find(arm.method).config()
        changes: Table = {}
        for layer in (design.settings, _settings_of(task), arm.settings, point, design.overrides):
            changes |= checked(defaults, layer)
        if "seed" in changes:
            raise InputError("A study sets each run's seed itself. Give them as seeds = [0, 1, 2].")
        config = registry.configure(arm.method, arm.preset or task.preset, arm.config, changes | {"seed": 0})
        check_shared_settings(config)
        # --trials hands over settings that are resolved, and says which of them were derived.
        return replace(config, derived=changes.get("derived", config.derived))
    except InputError as error:
        raise InputError(f"{arm.name}{f' on {task.name}' if task.name else ''}: {error}") from None
    except Exception as error:
        error.add_note(f"This came from the random play that sizes {arm.name} to its task. No run has been started.")
        raise


def _settings_of(task: Task) -> Table:
    """A heading such as "5 tasks", over settings of the environment, labels a variant of the preset's."""
    name = task.heading
    is_id = _ID.search(name) or tasks.find(name) or atari.game_of(name) or meta_world.is_benchmark(name)
    is_label = not is_id and any(setting.startswith("env.") for setting in task.settings)
    return task.settings if is_label or not name else {"env.id": name} | task.settings


def _refuse_twins(cells: list[tuple[str, str, str, TrainConfig]]) -> None:
    """Twins would share their folders, and count as independent evidence."""
    seen: dict[Any, str] = {}
    for arm, task, method, config in cells:
        key = (default_folder(method, config), config.steps)
        name = f"{arm} on {task}"
        if key in seen:
            raise InputError(f"{seen[key]} and {name} have the same settings. Remove one, or make them differ.")
        seen[key] = name


def _changes_task(setting: str) -> bool:
    return setting in ("env", "env.id") or setting.startswith("env.kwargs.")


def _label(name: str, point: Table) -> str:
    point = secrets.concealed(point)
    parts = [f"{setting}={shown(value)}" for setting, value in point.items() if setting not in ("env", "env.id")]
    return " ".join([name, *parts])
