"""From a table of steps to our format. The layout is D4RL's (Fu et al. 2020, arXiv 2004.07219): a row for each step."""

import re
from contextlib import closing
from dataclasses import replace
from functools import partial, reduce
from operator import getitem
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from outrider.core.errors import InputError
from outrider.core.notes import note
from outrider.core.spec import MASK, ActionSpec, Spec
from outrider.core.step import Arrays, concatenate, select
from outrider.data.dataset_writer import DatasetWriter, Trial, new_dataset
from outrider.data.formats.table_columns import Columns, columns_of_entry, find_columns, plain_name
from outrider.data.formats.table_episodes import FLAGS, LABELS, Episodes, RepeatedStep, find_episodes, has_step_count
from outrider.data.formats.table_settings import ABSENT, EVERY_END, TableSettings
from outrider.data.formats.table_spaces import (
    Part,
    are_named,
    entry_names,
    guessed_translator,
    our_actions,
    our_observations,
)
from outrider.data.formats.tables import Table, open_table, table_files
from outrider.data.new_folders import check_new
from outrider.data.recording import description
from outrider.envs import tasks
from outrider.envs.backends.compiled import CompiledTask
from outrider.envs.make import time_limit, translator_of
from outrider.envs.observation_spaces import Source
from outrider.envs.profile import one_env
from outrider.envs.settings import EnvSettings
from outrider.envs.spaces import Translator
from outrider.envs.text import tokens
from outrider.envs.wrappers.common import innermost
from outrider.replay.store import stored_shapes

_FRACTION = re.compile(r"-?\d*[.,]\d*[1-9].*|\d+e-\d+")

Log = dict[str, Part]
"""One file's columns, by the part of a step that they hold."""


class Origin(NamedTuple):
    """What is known of the environment that a log came from."""

    translator: Translator
    spec: Spec
    time_limit: int
    about: dict[str, Any]
    declared: dict[str, spaces.Space]
    """The environment's own space for each entry of the observation, if it has one."""


def import_table(source: Path, out: Path, format: str, settings: TableSettings) -> dict[str, Any]:
    """`source` is a file, or a folder of files. Says which columns were read as what, and which were left out."""
    check_new(out)
    if not (paths := table_files(source, format)):
        raise InputError(f"{source} holds no {format} files.")
    origin = _origin(settings.env) if settings.env.id else None
    logs = [_read(path, format, settings, origin) for path in paths]
    _check_alike(logs)
    if origin is None:
        translator = guessed_translator(logs[0]["obs"], [log["action"] for log in logs], settings.action_space)
        origin = Origin(translator, translator.spec, 0, {"guessed_spaces": True}, {})
    rows = [_rows(log, number, origin, settings.beyond_bounds) for number, log in enumerate(logs)]
    steps, obs, next_obs = (concatenate(list(of_files)) for of_files in zip(*rows, strict=True))
    _drop_namesakes(logs[0], steps, settings)
    _check_ends(logs, settings)
    try:
        episodes = find_episodes(steps, obs, next_obs, origin.time_limit, all_terminal=settings.terminal == EVERY_END)
    except RepeatedStep as repeat:
        raise _repeated_step(logs, steps, repeat.args[0]) from None

    spec = Spec(origin.spec.obs, origin.spec.action, masked=MASK in steps)
    layout = origin.translator.to_dict()
    layout["spec"]["masked"] = spec.masked
    with new_dataset(out, spec, settings.env.padding, **origin.about | {"translator": layout}) as writer:
        if not _write(writer, episodes, steps, obs, next_obs):
            raise InputError(f"In {source} no step has a known outcome. Name where each led with --next-obs.")
        writer.publish()
    columns = {part: list(found.suffixes) for part, found in logs[0].items() if found.suffixes}
    used = {name for names in columns.values() for name in names}
    return {"columns": columns, "left_out": [name for name in logs[0]["obs"].table.names if name and name not in used]}


def _origin(settings: EnvSettings) -> Origin:
    # A worker does not show its environment's bounds, and our batched copies declare none.
    backend = "gymnasium" if settings.backend == "batched" else settings.backend
    with closing(one_env(replace(settings, workers=0, backend=backend))) as envs:
        translator = translator_of(envs).with_origins({})  # the values are stored as the file has them
        if stored_shapes(envs.spec) != stored_shapes(translator.spec):
            raise InputError(
                f"These settings add to what {settings.id} shows, and a log holds only its own observations. "
                "Leave out env.frames, env.feedback, env.clock and env.trial."
            )
        space = _observation_space(innermost(envs), settings)
        sources = translator.sources.items() if space is not None else ()
        declared = {key: reduce(getitem, source.path, space) for key, source in sources}
        return Origin(translator, envs.spec, time_limit(envs, settings), description(envs, settings), declared)


def _observation_space(simulator: Any, settings: EnvSettings) -> Any:
    """None for a built-in task, which declares no bounds."""
    if hasattr(simulator, "offered"):
        return simulator.offered("observation_space")
    return getattr(tasks.own(settings.id, CompiledTask) or simulator, "observation_space", None)


def _read(path: Path, format: str, settings: TableSettings, origin: Origin | None) -> Log:
    spec = origin.spec if origin else None
    find = partial(find_columns, settings=settings, entries=entry_names(origin.translator) if origin else ())
    with open_table(path, format, settings.decimal_comma, check_names=find) as table:
        columns = find(table)
        if spec and are_named(spec.obs):
            columns |= {part: _shown(columns[part], spec) for part in ("obs", "next_obs") if part in columns}
        log = {part: Part(table, _arrays(table, columns, part, origin), names) for part, names in columns.items()}
    first_action, actions = next(iter(log["action"].arrays.items()))
    if not len(actions):
        raise InputError(f"{path} holds no steps.")
    log |= _with_final_observation(log, len(actions))
    for part, found in log.items():
        for name, array in found.arrays.items():
            if len(array) != len(actions):
                lengths = f"{name} has {len(array):,} rows, but {first_action} has {len(actions):,}"
                raise InputError(f"{path}: {lengths}. Every column needs one row for each step.")
            if not array.size or (part in ("reward", "step", *FLAGS, *LABELS) and array.size != len(array)):
                raise InputError(f"{path}: {name} has the shape {list(array.shape)}, which no column of {part} has.")
    return log


def _shown(suffixes: dict[str, str], spec: Spec) -> dict[str, str]:
    """Less the columns of entries that the policy is not shown, such as MiniGrid's mission."""
    shown = {name: suffixes[name] for key in spec.obs for name in columns_of_entry(key, suffixes)}
    return shown or suffixes


def _arrays(table: Table, columns: Columns, part: str, origin: Origin | None) -> Arrays:
    texts = _text_sources(origin.translator) if origin else {}
    arrays = {}
    for name, suffix in columns[part].items():
        if part in LABELS:
            arrays[name] = table.labels(name)
        elif part in ("obs", "next_obs") and (source := texts.get(plain_name(suffix) or "obs")):
            arrays[name] = np.array([tokens(str(text), source.shape[0], source.text) for text in table.labels(name)])
        else:
            arrays[name] = table.numbers(name)
    return arrays


def _text_sources(translator: Translator) -> dict[str, Source]:
    entries = translator.spec.obs
    return {plain_name(key): source for key, source in translator.sources.items() if entries[key].is_text}


def _with_final_observation(log: Log, steps: int) -> Log:
    """A file of one episode may hold one more observation than it has steps."""
    obs = log["obs"]
    ends = [array for part in ("terminal", "timeout", "done") if part in log for array in log[part].arrays.values()]
    if "next_obs" in log or any(len(array) != steps + 1 for array in obs.arrays.values()):
        return {}
    if any(flags[:-1].any() for flags in ends):
        return {}
    acted_on = obs._replace(arrays=select(obs.arrays, slice(steps)))
    return {"obs": acted_on, "next_obs": obs._replace(arrays=select(obs.arrays, slice(1, None)))}


def _check_alike(logs: list[Log]) -> None:
    first = logs[0]["obs"].table.path
    for log in logs:
        for part in sorted(log.keys() | logs[0].keys()):
            if part not in log or part not in logs[0] or list(log[part].arrays) != list(logs[0][part].arrays):
                raise InputError(
                    f"{first} and {log['obs'].table.path} differ in their columns for {part}, or in their order. "
                    "Name those to read with flags."
                )


def _drop_namesakes(log: Log, steps: Arrays, settings: TableSettings) -> None:
    """T may be a temperature, time_step a duration, and eps an epsilon. The values tell."""
    names: dict[str, str] = {part: next(iter(log[part].arrays)) for part in ("episode", "step") if part in log}

    def drop(part: str, why: str) -> None:
        note(f"{names[part]} is left out, since it {why}. If it is the {part}, add --{part} {names[part]!r}.")
        del log[part], steps[part]

    is_short = not settings.episode and plain_name(names.get("episode", "")) in ("ep", "eps")
    if is_short and any(map(_FRACTION.fullmatch, np.unique(steps["episode"]))):
        drop("episode", "holds fractions")
    if "step" in log and not settings.step:
        step = steps["step"]
        is_plain = plain_name(names["step"]) not in ("t", "ts", "steps") and np.ptp(step) and not (step % 1).any()
        if not (is_plain or has_step_count(steps)):
            drop("step", "does not count steps")


def _repeated_step(logs: list[Log], steps: Arrays, row: int) -> InputError:
    file = steps["file"][row]
    column = logs[file]["step"]
    return column.table.fault(
        next(iter(column.arrays)),
        row - int(np.searchsorted(steps["file"], file)),
        f"repeats {steps['step'][row]:.15g} with other values. If the rows are of several environments, name the "
        f"column that tells them apart with --slot. If each row is a step of its own, add --step {ABSENT}",
    )


def _check_ends(logs: list[Log], settings: TableSettings) -> None:
    first = logs[0]["obs"].table.path
    marks_ends = logs[0].keys() & {*FLAGS, "episode", "step", "next_obs"} or len(logs) > 1
    if not marks_ends and not settings.terminal:
        raise InputError(
            f"{first} does not say where its episodes end. Name such a column with --terminal, --timeout, --done or "
            f"--episode. If it is one unbroken run, add --terminal {ABSENT}."
        )
    if not logs[0].keys() & {"terminal", "done"} and not settings.terminal:
        note(
            "No column marks terminal steps, so every episode counts as cut off. "
            f"Name one with --terminal, or add --terminal {EVERY_END} if all episodes ended by themselves."
        )


def _rows(log: Log, number: int, origin: Origin, beyond_bounds: bool) -> tuple[Arrays, Arrays, Arrays]:
    """One file's steps, observations and next observations, in our layout."""
    translator = origin.translator
    declared = {} if beyond_bounds else origin.declared
    action = our_actions(log["action"], translator, beyond_bounds)
    steps = {"action": action, "file": np.full(len(action), number), "reward": np.zeros(len(action), np.float32)}
    steps |= {part: log[part].whole(0, 1).ravel().astype(bool) for part in FLAGS if part in log}
    steps |= {part: log[part].flat().ravel() for part in LABELS if part in log}
    steps |= {part: log[part].flat().ravel().astype(np.float64) for part in ("reward", "step") if part in log}
    if "mask" in log:
        steps[MASK] = _mask(log["mask"], action, translator.spec.action)
    next_obs = our_observations(log["next_obs"], translator, declared) if "next_obs" in log else {}
    return steps, our_observations(log["obs"], translator, declared), next_obs


def _mask(part: Part, action: np.ndarray, spec: ActionSpec) -> np.ndarray:
    choices = sum(spec.sizes)
    if part.width != choices:
        raise InputError(
            f"{part.table.path}: the action mask has {part.width} entries, but there are {choices} choices. "
            f"Name the environment with --env, or add --mask {ABSENT}."
        )
    mask = np.hstack([part.whole(0, 1), np.ones((len(action), len(spec.low)))]).astype(bool)
    is_taken = np.zeros((len(action), choices), bool)
    np.put_along_axis(is_taken, spec.split(action)[0] + spec.offsets, True, axis=1)
    part.refuse(is_taken & ~mask[:, :choices], "forbids the action that was taken")
    return mask


def _write(writer: DatasetWriter, episodes: Episodes, steps: Arrays, obs: Arrays, next_obs: Arrays) -> int:
    """Returns the number of steps written.

    Without next observations, a log does not show where an episode's last step led. After a terminal step nothing reads
    that, and the last observation stands in. Otherwise the step is dropped, as D4RL does, and its observation is final.
    """
    dropped = 0
    for index, terminal, truncated in zip(np.split(episodes.order, episodes.ends[:-1]), *episodes[2:], strict=True):
        final = select(next_obs or obs, index[-1:])
        if not (next_obs or terminal):
            dropped += 1
            index = index[:-1]
        if not len(index):
            continue
        seen = concatenate([select(obs, index), final])
        if MASK in steps:
            seen[MASK] = np.vstack([steps[MASK][index], np.ones_like(steps[MASK][:1])])
        last = np.arange(len(index)) == len(index) - 1
        writer.add(Trial(seen, steps["action"][index], steps["reward"][index], last & terminal, last & truncated))
    if dropped:
        note(f"{dropped:,} cut-off episodes lose their last step, since the log does not show where it led.")
    return len(episodes.order) - dropped
