"""A study as its file states it: methods, tasks, a grid and seeds. Reading one imports no method."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from outrider.core.errors import InputError, suggest
from outrider.core.imports import name_of
from outrider.core.settings import group, overlay, setting
from outrider.study.baselines import check_baselines
from outrider.study.figure_settings import FigureSettings, as_lists
from outrider.study.scores import direction

MAX_RUNS = 10_000
Table = dict[str, Any]

_PLURALS = {"method": "methods", "preset": "presets", "env": "envs", "tasks": "envs", "environments": "envs"}
_PARTS = ("methods", "presets", "envs", "seeds", "steps", "settings", "grid", "references", "outside")
_OF_THE_STUDY = {"methods", "presets", "envs", "seeds", "title", "score", "better", "gap", "baselines"}


@dataclass(frozen=True)
class Options:
    title: str = setting("", "the report's heading")
    score: str = setting("return_mean", "the figure of result.json that is compared")
    better: str = setting("", "whether a higher or a lower score is better; returns and successes need not say")
    curve: str = setting("", "the metric that the report opens with; empty chooses one")
    gap: bool = setting(False, "also score each final policy on its training tasks")
    baselines: str = setting("", "the suite whose stored and published scores the report shows beside these")
    cpus: int = setting(0, "cores for each run; 0 takes the runs' threads", least=0)
    gpus: float = setting(0.0, "GPUs for each run; a fraction shares one", least=0)
    figure: FigureSettings = group(FigureSettings(), "what curves.pdf shows")

    def __post_init__(self) -> None:
        direction(self.score, self.better)
        if self.gpus > 1:
            raise InputError("gpus must be at most 1: a study's run uses one device. For more, see torchrun.")


@dataclass(frozen=True)
class Arm:
    """A method with settings of its own: one line of the table, unless a grid makes several of it."""

    name: str
    method: str
    preset: str | None = None
    config: Path | None = None
    settings: Table = field(default_factory=dict)
    grid: dict[str, list] = field(default_factory=dict)
    tasks: tuple[str, ...] = ()
    """The names of those that it plays; empty for all."""


@dataclass(frozen=True)
class Task:
    name: str = ""
    """Empty: named after the environment that the settings turn out to have."""
    preset: str | None = None
    settings: Table = field(default_factory=dict)
    references: dict[str, float] = field(default_factory=dict)
    range: tuple[float, float] | None = None
    """The scores that count as 0 and 1 when tasks are pooled."""
    heading: str = ""
    """That of a table which names no environment otherwise: the environment's id, or only a label."""


@dataclass(frozen=True)
class Design:
    arms: list[Arm]
    seeds: list[int]
    tasks: list[Task] = field(default_factory=lambda: [Task()])
    settings: Table = field(default_factory=dict)
    grid: dict[str, list] = field(default_factory=dict)
    references: dict[str, float] = field(default_factory=dict)
    options: Options = field(default_factory=Options)
    overrides: Table = field(default_factory=dict)
    """Settings from the command line, which come after all others."""
    outside: list[Path] = field(default_factory=list)
    """Tables of other people's scores."""

    def __post_init__(self) -> None:
        if self.options.baselines:
            check_baselines(self.options.baselines)
        points = sum(math.prod(map(len, (self.grid | arm.grid).values())) for _, arm in self.pairs())
        if (runs := points * len(self.seeds)) > MAX_RUNS:
            raise InputError(f"This makes {runs:,} runs, and a study holds at most {MAX_RUNS:,}.")

    def pairs(self) -> list[tuple[Task, Arm]]:
        return [(task, arm) for task in self.tasks for arm in self.arms if not arm.tasks or task.name in arm.tasks]


def read_design(table: Mapping[str, Any], home: Path) -> Design:
    """`home` is the folder in which the files that it names as `config` or `outside` are looked for."""
    parts: Table = {}
    known = [*_PARTS, *vars(Options())]
    for spelled, value in table.items():
        key = _PLURALS.get(key := str(spelled).strip().lower(), key)
        if key not in known:
            hint = "For ranges, use `outrider search`." if key == "ranges" else suggest(key, known)
            raise InputError(f"A study has no entry {spelled!r}. {hint} The runs' settings go under `settings`.")
        if key in parts:
            raise InputError(f"{key} is given twice, once as {spelled!r}.")
        if value is not None:
            parts[key] = value
    if not parts.get("methods"):
        raise InputError('A study needs methods, such as methods = ["ppo", "rnd"].')
    parts["figure"] = as_lists(parts.get("figure", {}))
    steps = {"steps": parts["steps"]} if "steps" in parts else {}
    design = Design(
        arms=[_arm(name, entry, home) for name, entry in _named(parts["methods"], "methods", "method")],
        seeds=read_seeds(parts.get("seeds", 5), "seeds"),
        tasks=_tasks(parts.get("envs"), parts.get("presets")),
        settings=_settings({"settings": parts.get("settings")}) | steps,
        grid=_grid(parts.get("grid")),
        references=_references(parts.get("references")),
        options=overlay(Options(), {key: value for key, value in parts.items() if key not in _PARTS}),
        outside=_files(parts.get("outside", []), home),
    )
    _check_pairs(design)
    return design


def _check_pairs(design: Design) -> None:
    names = [task.name for task in design.tasks if task.name]
    for arm in design.arms:
        for name in sorted(set(arm.tasks) - set(names)):
            raise InputError(
                f"{arm.name}: envs picks from the study's tasks, and {name!r} is not one. {suggest(name, names)} "
                "In TOML, the study's own envs goes above the first [heading]."
            )
    for name in sorted(set(names) - {task.name for task, _ in design.pairs()}):
        raise InputError(f"No method plays {name}. Add it to the envs of one, or remove it.")


def read_seeds(value: Any, name: str) -> list[int]:
    """A count, or the seeds themselves."""
    if not isinstance(value, list):
        if not 1 <= (count := _whole(value, name)) <= MAX_RUNS:
            raise InputError(f"{name} must be between 1 and {MAX_RUNS:,}, not {count}.")
        return list(range(count))
    seeds = [_whole(seed, name) for seed in value]
    if not seeds or len(set(seeds)) < len(seeds):
        raise InputError(f"{name} must list at least one seed, and none twice.")
    return seeds


def _whole(value: Any, name: str) -> int:
    text = str(value).strip().removesuffix(".0")
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise InputError(f"{name} takes whole numbers from 0 up, not {str(value)[:80]!r}.")
    return int(text)


def _named(value: Any, part: str, main: str) -> list[tuple[str, Table]]:
    """One name, a list of names or of tables, or a table of tables. A bare name is its entry's `main` too."""
    entries: list[tuple[Any, Any]]
    if isinstance(value, Mapping):
        entries = list(value.items())
    else:
        entries = [(None, entry) for entry in (value if isinstance(value, list) else [value])]
    named: dict[str, Table] = {}
    objects: dict[str, Any] = {}
    for key, entry in entries:
        table = {main: entry} if isinstance(entry, str) or _is_code(entry) else _table(entry, f"Each of {part}")
        own_name = table.get(main)
        if _is_code(own_name):
            table[main] = name_of(own_name)
            if objects.setdefault(table[main], own_name) != own_name and not callable(own_name):
                raise InputError(f"Two of {part} are both {table[main]}. Name each by its file, as file.py:NAME.")
            own_name = getattr(own_name, "__name__", "<")
            own_name = table[main].partition(":")[2] if "<" in own_name else own_name  # a lambda, or a partial
        name = table.pop("name", own_name if key is None else key)
        if not isinstance(name, str | int | float) or not str(name).strip():
            raise InputError(f"Each of {part} needs a name.")
        if (name := str(name).strip()) in named:
            raise InputError(f"{part} has {name!r} twice. Give each a name of its own.")
        named[name] = table
    return list(named.items())


def _is_code(entry: Any) -> bool:
    """From Python, an environment may be a function or a class, and a method an `outrider.Method`."""
    return callable(entry) or hasattr(entry, "make_policy")


def _files(value: Any, home: Path) -> list[Path]:
    names = value if isinstance(value, list) else [value]
    if not all(isinstance(name, str | Path) for name in names):
        raise InputError('outside must name CSV files, as in outside = ["scores.csv"].')
    return [home / Path(name).expanduser() for name in names]


def _arm(name: str, table: Table, home: Path) -> Arm:
    method, preset, config = (_text(table.pop(key, None), f"{name}: {key}") for key in ("method", "preset", "config"))
    grid = _grid(table.pop("grid", None))
    listed = table.pop("envs", None) or []
    tasks = tuple(str(task).strip() for task in (listed if isinstance(listed, list) else [listed]))
    return Arm(name, method or name, preset, home / config if config else None, _settings(table), grid, tasks)


def _tasks(envs: Any, presets: Any) -> list[Task]:
    """Each environment under each preset. A preset is named after its task, so several are several tasks."""
    listed = presets if isinstance(presets, list) else [presets]
    names = [_text(preset, "Each preset") for preset in listed] or [None]
    tasks = []
    for name, table in _named(envs, "envs", "env") if envs else [("", {})]:
        own = _text(table.pop("preset", None), f"{name}: preset")
        references = _references(table.pop("references", None))
        bounds = _range(table.pop("range", None), name)
        settings = _settings(table)
        heading = "" if own or any(_names_env(*entry) for entry in settings.items()) else name
        for preset in [own] if own else names:
            label = ", ".join(filter(None, [name, preset])) if len(names) > 1 and not own else name
            tasks.append(Task(label, preset, settings, references, bounds, heading))
    return tasks


def _names_env(key: str, value: Any) -> bool:
    return key == "env.id" or (key == "env" and (not isinstance(value, Mapping) or "id" in value))


def _settings(table: Table) -> Table:
    """What is left of an entry is its settings, given directly or under `settings`."""
    nested = _table(table.pop("settings", None), "settings")
    for key in sorted((table.keys() | nested.keys()) & _OF_THE_STUDY):
        raise InputError(f"{key} belongs to the whole study. In TOML, put it above the first [heading].")
    return dict(_leaves(table)) | dict(_leaves(nested))


def _grid(value: Any) -> dict[str, list]:
    grid = dict(_leaves(_table(value, "grid")))
    for name, values in grid.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"grid: {name} must list its values, as in {name} = [1, 2].")
    return grid


def _leaves(table: Mapping, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Dotted names. A free table's entries stay whole, since they may be tables themselves."""
    for key, value in table.items():
        if isinstance(value, Mapping) and not prefix.endswith("kwargs."):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _references(value: Any) -> dict[str, float]:
    return {str(name): _number(level, f"references: {name}") for name, level in _table(value, "references").items()}


def _range(value: Any, task: str) -> tuple[float, float] | None:
    if value is None:
        return None
    bounds = [_number(bound, f"{task}: range") for bound in value] if isinstance(value, list) else []
    if len(bounds) != 2 or bounds[0] >= bounds[1]:
        raise InputError(f"{task}: range must be a low score and a higher one, as in range = [0, 500].")
    return bounds[0], bounds[1]


def _number(value: Any, name: str) -> float:
    try:
        if not isinstance(value, bool) and math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{name} must be a number, not {str(value)[:80]!r}.")


def _text(value: Any, name: str) -> str | None:
    if not isinstance(value, str | None):
        raise InputError(f"{name} must be one name, not {str(value)[:80]}.")
    return value and value.strip()


def _table(value: Any, name: str) -> Table:
    if not isinstance(value, Mapping | None):
        raise InputError(f"{name} must hold names with their values, not {str(value)[:80]!r}.")
    return {str(key): entry for key, entry in (value or {}).items()}
