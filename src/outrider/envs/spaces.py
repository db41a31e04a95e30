"""Translation between Gymnasium's spaces and our `Spec`, with the checks that go with it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from outrider.core.errors import InputError
from outrider.core.notes import note
from outrider.core.spec import MASK, ActionSpec, ObsSpec, Spec
from outrider.core.step import Arrays

PLAIN = "obs"
"""The name of an observation that is not a dict."""
MINIGRID_CLASSES = (11, 6, 3)  # object, colour, state
_READABLE = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, spaces.Dict, spaces.Tuple)


@dataclass(frozen=True)
class Source:
    """Where one entry stands in the environment's own observation, and how it is laid out there."""

    path: tuple[str | int, ...]
    shape: tuple[int, ...]
    channels_first: bool = False
    start: tuple[int, ...] = ()
    """The lowest value of each category, where that is not 0."""


class Translator:
    """Turns an environment's own observations into ours, and our actions into its own.

    It holds no Gymnasium object, so that a saved policy can carry it.
    """

    def __init__(self, spec: Spec, sources: dict[str, Source], action: dict[str, Any]) -> None:
        self.spec = spec
        self.sources = sources
        self._action = action
        self._low = np.array(spec.action.low)
        self._high = np.array(spec.action.high)
        self._plain_shape = sources[PLAIN].shape if PLAIN in sources and not sources[PLAIN].path else None
        self.action_shape = tuple(action["shape"])

    @staticmethod
    def of(
        observation_space: spaces.Space, action_space: spaces.Space, masked: bool = False, drop_mission: bool = False
    ) -> "Translator":
        leaves = _leaves(observation_space, (), drop_mission)
        entries = {".".join(map(str, path)) or PLAIN: found for path, *found in leaves}
        entries.pop(MASK, None)
        if _is_minigrid(observation_space):
            view = entries["image"][0].shape
            highest = observation_space["image"].high.max((0, 1))  # type: ignore[index]
            classes = MINIGRID_CLASSES if highest.max() == 255 else tuple(int(value) + 1 for value in highest)
            entries["image"] = [ObsSpec("categories", view, classes), Source(("image",), view)]
        if not entries:
            raise InputError(f"The observation space {observation_space} holds nothing that a network can read.")
        action = _action_spec(action_space)
        if masked and action.kind == "box":
            raise InputError("The environment has an action mask, but its actions are continuous.")
        spec = Spec({key: entries[key][0] for key in sorted(entries)}, action, masked)
        layout = {
            "shape": list(action_space.shape or ()),
            "dtype": str(action_space.dtype),
            "start": np.ravel(getattr(action_space, "start", 0)).tolist(),
        }
        return Translator(spec, {key: entries[key][1] for key in spec.obs}, layout)

    def pick(self, observation: Any) -> dict[str, Any]:
        """The entries of one observation, or of a batch of them, still in the environment's layout."""
        picked = {}
        for key, source in self.sources.items():
            entry = observation
            for part in source.path:
                try:
                    entry = entry[part]
                except (KeyError, IndexError, TypeError):
                    raise InputError(f"The observation lacks {key!r}, which its space declares.") from None
            picked[key] = entry
        return picked

    def copy(self, observation: Any) -> Arrays:
        """A checked copy of one observation: environments may reuse their arrays."""
        if type(observation) is np.ndarray and observation.shape == self._plain_shape and observation.dtype != object:
            return {PLAIN: observation.copy()}  # the usual case, once for every slot and step
        copied = {}
        for key, entry in self.pick(observation).items():
            try:
                array = np.array(entry)
            except ValueError:
                raise InputError(f"The observation {key!r} is not a regular array.") from None
            if array.shape != self.sources[key].shape or array.dtype.kind not in "fiub":
                found = f"{array.dtype} of shape {array.shape}" if array.dtype != object else type(entry).__name__
                raise InputError(
                    f"The observation {key!r} is {found}, but its space declares shape {self.sources[key].shape}."
                )
            copied[key] = array
        return copied

    def observations(self, batch: Arrays) -> Arrays:
        """Picked entries [N, ...] in the layout and type of the spec."""
        translated = dict(batch)
        for key, entry in self.spec.obs.items():
            array = self.laid_out(key, batch[key])
            if entry.kind != "vector" and array.dtype.kind == "f":
                raise InputError(f"The observation {key!r} is {array.dtype}, but its space declares integers.")
            if entry.kind == "categories" and array.size and not _within(array, entry.classes):
                raise InputError(f"The observation {key!r} holds a value outside its declared space.")
            translated[key] = np.ascontiguousarray(array, entry.dtype)
        return translated

    def laid_out(self, key: str, array: np.ndarray) -> np.ndarray:
        """One entry [N, ...] in our layout, and still in its own type."""
        source = self.sources[key]
        array = np.moveaxis(array, 1, -1) if source.channels_first else array
        array = array.reshape(len(array), *self.spec.obs[key].shape)
        return array - np.array(source.start) if source.start else array

    def own_layout(self, key: str, array: np.ndarray) -> np.ndarray:
        """The inverse of `laid_out`."""
        source = self.sources[key]
        array = array + np.array(source.start) if source.start else array
        return (np.moveaxis(array, -1, 1) if source.channels_first else array).reshape(len(array), *source.shape)

    def actions(self, actions: np.ndarray) -> np.ndarray:
        """Our actions [N, ...] as the environment takes them. A box's are clipped to its bounds."""
        if self.spec.action.kind == "box":
            actions = np.minimum(np.maximum(actions, self._low), self._high)
        return self.own_actions(actions).astype(self._action["dtype"])

    def own_actions(self, actions: np.ndarray) -> np.ndarray:
        """Our actions [N, ...] in the environment's layout, with values and type untouched."""
        actions = actions + np.array(self._action["start"]) if any(self._action["start"]) else actions
        return actions.reshape(len(actions), *self.action_shape)

    def our_actions(self, actions: np.ndarray) -> np.ndarray:
        """The inverse of `own_actions`."""
        actions = actions.reshape(len(actions), *self.spec.action.shape)
        return actions - np.array(self._action["start"]) if any(self._action["start"]) else actions

    def mask(self, mask: Any) -> np.ndarray:
        """One environment's action mask, checked, as bool [width]. A tuple of masks has one for each part."""
        action = self.spec.action
        if mask is None:
            raise InputError("The action mask is missing. It must come with every observation.")
        flat = np.concatenate([np.ravel(part) for part in mask] if isinstance(mask, tuple) else [np.ravel(mask)])
        if len(flat) != action.width:
            raise InputError(f"The action mask has {len(flat)} entries, but there are {action.width} choices.")
        flat = flat.astype(bool)
        if not np.logical_or.reduceat(flat, action.offsets).all():
            raise InputError("The action mask is empty: at least one action must be legal.")
        return flat

    def to_dict(self) -> dict[str, Any]:
        sources = {key: vars(source) for key, source in self.sources.items()}
        return {"spec": self.spec.to_dict(), "sources": sources, "action": self._action}

    @staticmethod
    def from_dict(stored: dict[str, Any]) -> "Translator":
        sources = {
            key: Source(tuple(entry["path"]), tuple(entry["shape"]), entry["channels_first"], tuple(entry["start"]))
            for key, entry in stored["sources"].items()
        }
        return Translator(Spec.from_dict(stored["spec"]), sources, stored["action"])


def gymnasium_spaces(spec: Spec) -> tuple[spaces.Space, spaces.Space]:
    """The observation and action spaces in which our own arrays lie."""
    entries: dict[str, spaces.Space] = {}
    for key, entry in spec.obs.items():
        if entry.kind == "vector":
            entries[key] = spaces.Box(-np.inf, np.inf, entry.shape, np.float32)
        elif entry.kind == "image":
            entries[key] = spaces.Box(0, 255, entry.shape, np.uint8)
        else:
            entries[key] = spaces.MultiDiscrete(np.broadcast_to(entry.classes, entry.shape))
    if spec.masked:
        entries[MASK] = spaces.MultiBinary(spec.action.width)
    observation = entries[PLAIN] if list(entries) == [PLAIN] else spaces.Dict(entries)
    action = spec.action
    if action.kind == "box":
        return observation, spaces.Box(np.array(action.low, np.float32), np.array(action.high, np.float32))
    if action.kind == "multi_binary":
        return observation, spaces.MultiBinary(len(action.sizes))
    if action.kind == "multi_discrete":
        return observation, spaces.MultiDiscrete(np.array(action.sizes))
    return observation, spaces.Discrete(action.sizes[0])


def _within(array: np.ndarray, classes: tuple[int, ...]) -> bool:
    return bool(array.min() >= 0 and (array < np.array(classes, array.dtype if max(classes) < 128 else int)).all())


def _is_minigrid(space: spaces.Space) -> bool:
    if not isinstance(space, spaces.Dict) or not {"image", "direction", "mission"} <= set(space.spaces):
        return False
    return max(space["image"].shape or ()) < 32  # a wrapper may have replaced the symbols by pixels


def _leaves(space: spaces.Space, path: tuple[str | int, ...], drop_mission: bool) -> Iterator[tuple[tuple, Any, Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        members = space.spaces.items() if isinstance(space.spaces, Mapping) else enumerate(space.spaces)
        for key, member in members:
            if key == "mission" and _is_minigrid(space) and (drop_mission or not isinstance(member, _READABLE)):
                note("The observation's mission is left out: the policy sees only the other entries.")
            else:
                yield from _leaves(member, (*path, key), drop_mission)
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        classes = np.asarray(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        start = tuple(np.ravel(space.start).tolist()) if np.any(space.start) else ()
        entry = ObsSpec("categories", (classes.size,), tuple(classes.ravel().tolist()))
        yield path, entry, Source(path, classes.shape, start=start)
    elif isinstance(space, spaces.Box) and _is_image(space):
        shape = space.shape
        channels_first = len(shape) == 3 and shape[0] < min(shape[1:])
        ours = (*shape[1:], shape[0]) if channels_first else (*shape, 1)[:3]
        yield path, ObsSpec("image", ours), Source(path, shape, channels_first)
    elif isinstance(space, spaces.Box | spaces.MultiBinary):
        yield path, ObsSpec("vector", space.shape or (1,)), Source(path, space.shape)
    else:
        where = f" at {'.'.join(map(str, path))!r}" if path else ""
        raise InputError(
            f"The observation space {type(space).__name__}{where} is not supported. "
            "Use Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of them."
        )


def _is_image(space: spaces.Box) -> bool:
    return space.dtype == np.uint8 and len(space.shape) in (2, 3) and space.high.min() == 255


def _action_spec(space: spaces.Space) -> ActionSpec:
    if isinstance(space, spaces.Discrete):
        return ActionSpec("discrete", (int(space.n),))
    if isinstance(space, spaces.MultiDiscrete):
        return ActionSpec("multi_discrete", tuple(space.nvec.ravel().tolist()))
    if isinstance(space, spaces.MultiBinary):
        return ActionSpec("multi_binary", (2,) * int(np.prod(space.shape)))
    if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
        return ActionSpec("box", low=tuple(space.low.ravel().tolist()), high=tuple(space.high.ravel().tolist()))
    raise InputError(
        f"The action space {space} is not supported. Use Discrete, MultiDiscrete, MultiBinary or a Box of floats."
    )
