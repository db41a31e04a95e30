"""Which columns of a table hold which part of a step: by their usual names, or as the user says."""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase

from outrider.core.errors import InputError, suggest
from outrider.core.spec import MASK
from outrider.data.formats.table_settings import ABSENT, EVERY_END, TableSettings
from outrider.data.formats.tables import Table

USUAL_NAMES = {
    "next_obs": ("next_observation", "next_obs", "new_obs", "obs_next", "observation_next", "next_state", "new_state"),
    "mask": ("action_mask", "observation_action_mask", "observations_action_mask", "obs_action_mask"),
    "obs": ("observation", "obs", "state"),
    "action": ("action", "act"),
    "reward": ("reward", "rew", "next_reward"),
    "terminal": ("next_terminated", "terminal", "terminated", "termination"),
    "timeout": ("next_truncated", "timeout", "truncated", "truncation"),
    "done": ("next_done", "done", "episode_terminal"),
    "first": ("episode_start",),
    "episode": ("episode", "episode_id", "episode_index", "eps_id", "ep", "trajectory", "trajectory_id", "traj_id"),
    "slot": ("env_id", "env_index", "env_idx"),
    "step": ("step", "timestep", "time_step", "t", "frame_index"),
}
"""Each also in the plural. A column serves the first part that it fits.

Where a log has both `done` and `next_done`, as CleanRL's and TorchRL's do, the first is about the step before.
"""
_OF_SEVERAL_COLUMNS = ("next_obs", "mask", "obs", "action")
_ABOUT_AN_ACTION = re.compile(
    r"(^|_)((log_?)?(p|probs?|probability|std)|logits?|dist_inputs|entropy|mean|q_values?|mask|name|prev|previous|"
    r"time|timestamp)(_?\d+)?$"
)
"""What follows `action_` in the name of a column that tells about the action, and is no part of it."""
_IDENTIFIERS = ("id", "idx", "index", "name", "date")
_OF_NEXT_OBS = re.compile(r"(observation|obs|state)s?(_next(_|\d|$)|[_\d](.*_)?(next|prime)$)")
"""Such as obs_next_0 and obs_x_next, which begin as the observation's own columns do."""
_PART_OF_NAME = re.compile(r"^(next_|new_)?(observation|obs|state)s?(_next)?_?|_(next|prime)$")
_NAMES_SHOWN = 20

Columns = dict[str, dict[str, str]]
"""For each part of a step, its columns in order, each with what its name adds to the part's: obs_x adds x."""


def find_columns(table: Table, settings: TableSettings, entries: Collection[str] = ()) -> Columns:
    """`entries` are the keys of the environment's Dicts, which count as entries however they sound."""
    stated = {part: text for part in USUAL_NAMES if (text := getattr(settings, part))}
    columns = {part: _stated(table, part, text) for part, text in stated.items()}
    taken = {name for found in columns.values() for name in found}
    for part in USUAL_NAMES:
        free = [name for name in table.names if name not in taken]
        if part not in stated:
            columns[part] = _usual(table, part, free, entries)
            taken |= columns[part].keys()
        elif part == "next_obs":  # unread, they are still no part of the observation
            taken |= {name for name in free if _is_of_next_obs(name)}
    _refuse_arrays_by_episode(table, columns)
    for part in ("obs", "action", "reward"):
        if not columns[part] and not (part == "reward" and part in stated):
            remedy = f"Name it with --{part}" + (f", or add --reward {ABSENT}" if part == "reward" else "")
            raise InputError(f"{table.path} has no column such as {USUAL_NAMES[part][0]}. {remedy}. {_listed(table)}")
    # Columns that are named, and not numbered, may stand in another order for the next observation.
    places = {_entry_name(suffix): place for place, suffix in enumerate(columns["obs"].values())}
    if set(map(_entry_name, columns["next_obs"].values())) == places.keys():
        columns["next_obs"] = dict(sorted(columns["next_obs"].items(), key=lambda pair: places[_entry_name(pair[1])]))
    return {part: columns[part] for part in vars(settings) if columns.get(part)}


def columns_of_entry(key: str, suffixes: dict[str, str]) -> list[str]:
    """Of an entry of a Dict: the column that is named after it, or else those that are numbered after it."""
    plain = {name: plain_name(suffix) for name, suffix in suffixes.items()}
    exact = [name for name, suffix in plain.items() if suffix == plain_name(key)]
    numbered = [name for name, suffix in plain.items() if re.fullmatch(rf"{plain_name(key)}_?\d+", suffix)]
    return exact or sorted(numbered, key=numbers_in)


def numbers_in(name: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", name)]


def plain_name(name: str) -> str:
    """`Next Obs[0]`, `nextObs.0` and `next_obs_0` are one name."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def _stated(table: Table, part: str, text: str) -> dict[str, str]:
    if text not in table.names and (text == ABSENT or (part, text) == ("terminal", EVERY_END)):
        return {}
    found: dict[str, str] = {}
    for pattern in [text] if text in table.names else map(str.strip, text.split(",")):
        if pattern in table.names:
            found[pattern] = pattern.rpartition("/")[2]
        elif matches := _members(table, pattern, table.names, [pattern]) or _matching(table.names, pattern):
            found |= matches
        else:
            hint = suggest(pattern, filter(None, table.names))
            raise InputError(f"{table.path} has no column {pattern!r} for {_flag(part)}. {hint}")
    if len(found) > 1 and part not in _OF_SEVERAL_COLUMNS:
        raise InputError(f"--{part} takes one column, but {text} names {len(found)}.")
    return found


def _matching(names: list[str], pattern: str) -> dict[str, str]:
    matches = [name for name in names if fnmatchcase(name, pattern)]
    if len({re.sub(r"\d+", "", name) for name in matches}) == 1:
        matches.sort(key=numbers_in)
    return {name: name.rpartition("/")[2] for name in matches}


def _usual(table: Table, part: str, names: list[str], entries: Collection[str]) -> dict[str, str]:
    if part == "next_obs":
        names = [name for name in names if MASK not in plain_name(name)]
    identifiers: dict[str, str] = {}
    for stem in USUAL_NAMES[part]:
        whole = [name for name in dict.fromkeys(names) if plain_name(name) in (stem, f"{stem}s")]
        if len(whole) > 1:
            raise InputError(f"{table.path} has both {whole[0]} and {whole[1]}. Choose one with {_flag(part)}.")
        if whole:
            return {whole[0]: ""}
        if part not in _OF_SEVERAL_COLUMNS:
            continue
        members = _members(table, stem, names, [stem, f"{stem}s"])
        named = {name for key in entries for name in columns_of_entry(key, members)}
        unsure = {name: plain_name(rest) for name, rest in members.items() if name not in named}
        if part == "action":
            others = {name for name, rest in unsure.items() if _ABOUT_AN_ACTION.search(rest)}
        else:
            others = {name for name, rest in unsure.items() if rest in _IDENTIFIERS and "/" not in name}
            identifiers = identifiers or {name: rest for name, rest in members.items() if name in others}
        if found := {name: rest for name, rest in members.items() if name not in others}:
            return found
    if part == "next_obs" and (later := [name for name in names if _is_of_next_obs(name)]):
        return {name: _entry_name(name) for name in later}
    return identifiers  # with nothing else, state_id is the state


def _is_of_next_obs(name: str) -> bool:
    return bool(_OF_NEXT_OBS.match(plain_name(name))) and MASK not in plain_name(name)


def _entry_name(name: str) -> str:
    """x of obs_x, next_obs_x and obs_x_next."""
    return _PART_OF_NAME.sub("", plain_name(name))


def _refuse_arrays_by_episode(table: Table, columns: Columns) -> None:
    """observations_0, observations_1 and so on would pass for the entries of one observation."""
    names = set(map(plain_name, table.names))
    is_numbered = {"observations_0", "actions_0", "rewards_0"} <= names
    if is_numbered and "observations_0" in columns["obs"] and not columns["reward"]:
        raise InputError(
            f"{table.path} holds arrays for each episode, such as observations_0 and rewards_0. Join them into one "
            "for each part, or write a file for each episode."
        )


def _members(table: Table, stem: str, names: list[str], spellings: list[str]) -> dict[str, str]:
    """Those numbered after the stem, by their numbers; or else those named after it, as the file orders them."""
    if any(mark in stem for mark in "*?["):
        return {}
    pattern = re.compile(rf"(?:{'|'.join(map(plain_name, spellings))})(?:_|(?=\d))(.+)")
    members = {name: match[1] for name in names if (match := pattern.fullmatch(plain_name(name)))}
    numbered = sorted((int(rest), name) for name, rest in members.items() if rest.isdecimal())
    if not numbered:
        return {name: name.partition("/")[2] or rest for name, rest in members.items()}
    numbers = [number for number, _ in numbered]
    start = min(numbers[0], 1)
    if numbers != list(range(start, start + len(numbers))):
        listed = ", ".join(name for _, name in numbered[:_NAMES_SHOWN])
        raise InputError(
            f"{table.path}: a number is missing or repeated among {listed}. If that is meant, list those columns."
        )
    return {name: str(number) for number, name in numbered}


def _flag(part: str) -> str:
    return "--" + part.replace("_", "-")


def _listed(table: Table) -> str:
    shown = ", ".join(name[:40] for name in table.names[:_NAMES_SHOWN] if name)
    return f"It has: {shown or 'nothing'}{', ...' * (len(table.names) > _NAMES_SHOWN)}.{table.advice}"
