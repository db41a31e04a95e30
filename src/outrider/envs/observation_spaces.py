"""Any of Gymnasium's observation spaces as named entries that a network can read."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from outrider.core.errors import InputError, suggest
from outrider.core.notes import note
from outrider.core.spec import MASK, ObsSpec, picture_axes, picture_shape
from outrider.envs.origins import Origin
from outrider.envs.settings import EnvSettings
from outrider.envs.text import Splitting, token_spec, whole_spec

PLAIN = "obs"
"""The name of an observation that is not a dict."""
MINIGRID_CLASSES = (11, 6, 3)  # object, colour, state
_BYTES_PER_WORD = 8
_NUMERIC = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)

KeyPath = tuple[str | int, ...]


@dataclass(frozen=True)
class Source:
    """Where one entry stands in the environment's own observation, and how it is laid out there."""

    path: KeyPath
    shape: tuple[int, ...]
    channels_first: bool = False
    start: tuple[int, ...] = ()
    """The lowest value of each category, where that is not 0."""
    origin: Origin = ()
    """What is subtracted from a vector before it becomes float32."""
    text: Splitting = "words"


def entries_of(space: spaces.Space, settings: EnvSettings) -> dict[str, tuple[ObsSpec, Source]]:
    """By name, in alphabetical order."""
    leaves = {".".join(map(str, path)) or PLAIN: (path, leaf) for path, leaf in _leaves(space, ())}
    for name in settings.drop:
        if not any(_is_within(key, name) for key in leaves):
            raise InputError(f"env.drop names {name!r}, which the observation lacks. {suggest(name, leaves)}")
    unread = [MASK] if MASK in leaves else []
    if _is_minigrid(space) and not _reads_mission(space["mission"], settings):  # type: ignore[index]
        unread.append("mission")
    entries = {
        key: _entry(key, path, leaf, settings)
        for key, (path, leaf) in sorted(leaves.items())
        if not any(_is_within(key, name) for name in (*settings.drop, *unread)) and not _is_empty(leaf)
    }
    if _is_minigrid(space) and "image" in entries:
        entries["image"] = _minigrid_view(space["image"])  # type: ignore[index]
    if not entries:
        raise InputError(f"The observation space {space} holds nothing that a network can read.")
    return entries


def space_at(space: spaces.Space, path: KeyPath) -> spaces.Space:
    return dict(_leaves(space, ()))[path]


def assembled(entries: Mapping[KeyPath, Any]) -> Any:
    """Each entry at its path, within dicts and tuples."""
    if () in entries:
        return entries[()]
    heads = dict.fromkeys(path[0] for path in entries)
    members = {head: assembled({path[1:]: entries[path] for path in entries if path[0] == head}) for head in heads}
    return tuple(members[head] for head in sorted(heads)) if all(isinstance(head, int) for head in heads) else members


def _leaves(space: spaces.Space, path: KeyPath) -> Iterator[tuple[KeyPath, spaces.Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, member in space.spaces.items() if isinstance(space.spaces, Mapping) else enumerate(space.spaces):
            yield from _leaves(member, (*path, key))
    else:
        yield path, space


def _entry(key: str, path: KeyPath, space: spaces.Space, settings: EnvSettings) -> tuple[ObsSpec, Source]:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        classes = np.asarray(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        start = tuple(np.ravel(space.start).tolist()) if np.any(space.start) else ()
        entry = ObsSpec("categories", (classes.size,), tuple(classes.ravel().tolist()))
        return entry, Source(path, classes.shape, start=start)
    if isinstance(space, spaces.Box) and _is_image(space, settings):
        channels_first = len(space.shape) == 3 and picture_axes(space.shape) != (0, 1, 2)
        return ObsSpec("image", picture_shape(space.shape)), Source(path, space.shape, channels_first)
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return ObsSpec("vector", space.shape or (1,)), Source(path, space.shape)
    if isinstance(space, spaces.Text) or space.dtype == np.dtype(str):  # the second is MiniGrid's MissionSpace
        if settings.text == "whole":
            entry = whole_spec(_BYTES_PER_WORD * settings.words)
            return entry, Source(path, entry.shape, text="whole")
        entry = token_spec(min(settings.words, getattr(space, "max_length", settings.words)))
        has_no_spaces = isinstance(space, spaces.Text) and not any(map(str.isspace, space.character_set))
        return entry, Source(path, entry.shape, text="characters" if has_no_spaces else "words")
    where, remedy = (f" at {key!r}", f", or leave it out with --env.drop {key}") if path else ("", "")
    raise InputError(
        f"The observation space {type(space).__name__}{where} is not supported. "
        f"Use Box, Discrete, MultiDiscrete, MultiBinary or Text, or a Dict or Tuple of them{remedy}."
    )


def _is_within(key: str, name: str) -> bool:
    return f"{key}.".startswith(f"{name}.")


def _is_empty(space: spaces.Space) -> bool:
    return isinstance(space, _NUMERIC) and not math.prod(space.shape or ())


def _is_image(space: spaces.Box, settings: EnvSettings) -> bool:
    ranks = (2, 3, 4) if settings.colour_stacks == "image" else (2, 3)
    return space.dtype == np.uint8 and len(space.shape) in ranks and space.high.min() == 255


def _is_minigrid(space: spaces.Space) -> bool:
    if not isinstance(space, spaces.Dict) or not {"image", "direction", "mission"} <= set(space.spaces):
        return False
    return max(space["image"].shape or ()) < 32  # a wrapper may have replaced the symbols by pixels


def _minigrid_view(space: spaces.Box) -> tuple[ObsSpec, Source]:
    """MiniGrid's own space has one bound for all three channels, which says nothing. A wrapper may give true ones."""
    highest = space.high.max((0, 1)).tolist()
    classes = MINIGRID_CLASSES if len(set(highest)) == 1 else tuple(int(value) + 1 for value in highest)
    return ObsSpec("categories", space.shape, classes), Source(("image",), space.shape)


def _reads_mission(space: spaces.Space, settings: EnvSettings) -> bool:
    is_numeric = isinstance(space, (*_NUMERIC, spaces.Dict, spaces.Tuple))
    if settings.mission == "read" or (settings.mission == "auto" and (is_numeric or settings.text == "whole")):
        return True
    if "mission" not in settings.drop:
        remedy = " To read it, add --env.mission read." if settings.mission == "auto" else ""
        note(f"The observation's mission is left out: the policy sees only the other entries.{remedy}")
    return False
