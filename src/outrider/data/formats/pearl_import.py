"""The replay buffers of PEARL and rlkit, and their files of tasks. All are pickles, and are read as data."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from outrider.core.errors import DamagedFile, InputError
from outrider.core.step import Arrays
from outrider.data.formats.borel_layout import PARTS, ImportSettings, TaskLog, by_trial, named_family, write_logs
from outrider.data.formats.inert_pickle import fault, plain, read_pickle

_FIELDS = dict(zip(PARTS, ("_observations", "_actions", "_rewards", "_next_obs", "_terminals"), strict=True))
_ATTEMPTS = 3
_ATTEMPT_STEPS = 200
_MISSHAPEN = (LookupError, TypeError, ValueError, AttributeError, OverflowError, StopIteration, RecursionError)


def buffer_files(path: Path) -> list[Path]:
    """A snapshot, or a folder's newest, or its buffers of one task each."""
    if path.is_file():
        return [path] if path.suffix.lower() in (".cpkl", ".pkl") else []
    snapshots = sorted(path.glob("extra_snapshot_itr*.cpkl"), key=_number)
    return sorted(path.glob("borel_buffer_task_*.npy"), key=_number) or snapshots[-1:]


def import_pearl(source: Path, out: Path, settings: ImportSettings) -> None:
    if not (paths := buffer_files(source)):
        raise InputError(f"{source} is no .cpkl snapshot, and holds neither one nor borel_buffer_task_0.npy.")
    env, family = named_family(settings.env)
    tasks_file = _tasks_file(paths[0].parent, settings.tasks)
    steps = settings.attempt_steps or (family.limit if family else _ATTEMPT_STEPS)
    try:
        tasks = _read_tasks(tasks_file)
        if env == "AntDir" and np.abs(tasks).max() > 2 * np.pi:  # some forks write headings in degrees
            tasks = np.radians(tasks).tolist()
    except _MISSHAPEN as error:
        raise DamagedFile(f"{tasks_file} holds no list of tasks: {fault(error)}.") from error
    logs = []
    try:
        for place, number, arrays in _buffers(paths, settings, steps):
            if not 0 <= number < len(tasks):
                raise InputError(f"{place} has a buffer of task {number}, and {tasks_file} lists {len(tasks)} tasks.")
            logs.append(TaskLog(place, tasks[number], arrays))
    except _MISSHAPEN as error:
        raise DamagedFile(f"{source} holds no buffers of tasks: {fault(error)}.") from error
    if not logs:
        attempts = settings.attempts or _ATTEMPTS
        raise InputError(f"No buffer of {source} has {attempts} episodes of {steps} steps. Set --attempt-steps.")
    write_logs(logs, out, env, family, steps)


def _number(path: Path) -> int:
    return int(re.findall(r"\d+", f"0 {path.stem}")[-1])


def _tasks_file(folder: Path, named: str) -> Path:
    found = [Path(named).expanduser()] if named else sorted(path for path in folder.glob("*tasks*") if path.is_file())
    if len(found) != 1:
        raise InputError(f"Name the file of tasks with --tasks: {folder} holds {len(found)} that could be it.")
    return found[0]


def _read_tasks(path: Path) -> list[list[float]]:
    """The first value of each task's dict is its goal."""
    listed = read_pickle(path)
    listed = plain(listed["tasks"]) if isinstance(listed, dict) else listed
    return [_numbers(plain(next(iter(plain(task).values())))) for task in listed]


def _numbers(goal: Any) -> list[float]:
    parts = goal.ravel() if isinstance(goal, np.ndarray) else goal if isinstance(goal, list | tuple) else [goal]
    return [float(plain(part)) for part in parts]


def _array(node: Any) -> np.ndarray:
    """Never made from lists, whose shared parts could stand for any size."""
    if not isinstance(array := plain(node), np.ndarray):
        raise TypeError(f"an array is {type(array).__name__} instead")
    return array


def _buffers(paths: list[Path], settings: ImportSettings, steps: int) -> Iterator[tuple[Path, int, Arrays]]:
    for path in paths:
        content = read_pickle(path)
        if path.suffix == ".npy":
            yield path, _number(path), by_trial(path, {name: _array(content[name]) for name in PARTS}, 0)
            continue
        owner = content if "replay_buffer" in content else plain(content["algorithm"])
        for number, buffer in plain(plain(owner["replay_buffer"])["task_buffers"]).items():
            rows = _oldest_first(plain(buffer))[_window(settings.rows)]
            arrays = {name: _array(plain(buffer)[field])[rows] for name, field in _FIELDS.items()}
            attempts = settings.attempts or _ATTEMPTS
            if len(whole := _whole_trials(arrays["terminals"].ravel(), steps, attempts)):
                arrays = {name: part[whole] for name, part in arrays.items()}
                yield path, int(plain(number)), _flagged(by_trial(path, arrays, steps * attempts), steps)


def _oldest_first(buffer: dict[str, Any]) -> np.ndarray:
    """A ring that has wrapped starts at the first episode after its write position, if it recorded their starts."""
    size = int(plain(buffer["_size"]))
    top = int(plain(buffer["_top"]))
    room = _array(buffer["_terminals"]).size
    if not 0 <= size <= room:
        raise ValueError(f"a buffer claims {size} rows, and has {room}")
    rows = np.roll(np.arange(size), -top)
    starts = [int(plain(start)) for start in plain(buffer.get("_episode_starts", []))]
    return rows[np.isin(rows, starts).argmax() :] if size else rows


def _window(text: str) -> slice:
    if not (match := re.fullmatch(r"(-?\d+)?:(-?\d+)?", text or ":")):
        raise InputError(f"--rows must be START:END, such as :1200 or -1200:, not {text!r}.")
    return slice(*(end and int(end) for end in match.groups()))


def _whole_trials(terminals: np.ndarray, steps: int, attempts: int) -> np.ndarray:
    """Rows. An episode is cut after `steps` or at a terminal; short ones are dropped, and so is a short last trial."""
    starts = []
    start = 0
    while start + steps <= len(terminals):
        early = np.flatnonzero(terminals[start : start + steps - 1])
        starts += [] if len(early) else [start]
        start += int(early[0]) + 1 if len(early) else steps
    return (np.array(starts[: len(starts) // attempts * attempts], int)[:, None] + np.arange(steps)).ravel()


def _flagged(arrays: Arrays, steps: int) -> Arrays:
    """With the flag that marks an attempt's end, in trials of several."""
    count, length = arrays["obs"].shape[:2]
    if length == steps:
        return arrays
    flag = np.broadcast_to((np.arange(length + 1) % steps == 0)[:, None], (count, length + 1, 1)).copy()
    flag[:, 0] = False
    flags = {"obs": flag[:, :-1], "next_obs": flag[:, 1:]}
    return arrays | {name: np.concatenate([arrays[name], part], axis=2) for name, part in flags.items()}
