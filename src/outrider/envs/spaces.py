"""Translation between Gymnasium's spaces and our `Spec`, with the checks that go with it."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
from gymnasium import spaces

from outrider.core.errors import InputError
from outrider.core.migrations.policies import upgraded_translator
from outrider.core.spec import MASK, ActionSpec, Spec, picture_axes
from outrider.core.step import Arrays
from outrider.envs.action_spaces import ActionLayout
from outrider.envs.normalisers import Statistics
from outrider.envs.observation_spaces import PLAIN, Source, entries_of
from outrider.envs.origins import Origin, absolute, measured_from, origin_facts
from outrider.envs.settings import EnvSettings
from outrider.envs.text import tokens
from outrider.envs.wrapping import Wrapping


class Translator:
    """Turns an environment's own observations into ours, and our actions into its own.

    It holds no Gymnasium object, so that a saved policy can carry it.
    """

    def __init__(
        self,
        spec: Spec,
        sources: dict[str, Source],
        action: dict[str, Any],
        wrapping: Wrapping | None = None,
        statistics: Statistics | None = None,
    ) -> None:
        self.spec = spec
        self.sources = sources
        self.wrapping = wrapping or Wrapping()
        self.statistics = statistics or Statistics([])
        self.origins = {key: source.origin for key, source in sources.items() if source.origin}
        self.action_layout = ActionLayout(spec.action, action)
        self._plain_shape = sources[PLAIN].shape if PLAIN in sources and not sources[PLAIN].path else None
        self.action_shape = tuple(action.get("shape", spec.action.shape))

    @staticmethod
    def of(
        observation_space: spaces.Space,
        action_space: spaces.Space,
        masked: bool = False,
        settings: EnvSettings | None = None,
    ) -> "Translator":
        entries = entries_of(observation_space, settings or EnvSettings())
        action = ActionLayout.of(action_space)
        if masked and action.spec.kind == "box":
            raise InputError("The environment has an action mask, but its actions are continuous.")
        spec = Spec({key: entry for key, (entry, _) in entries.items()}, action.spec, masked)
        return Translator(spec, {key: source for key, (_, source) in entries.items()}, action.root)

    def like(self, other: "Translator") -> "Translator":
        """For the same environment, reading it as `other` reads its own: with its order of actions, its origins and
        its words. What the two do not have in common stays as it is, for `check_fit` to refuse."""
        sources = {
            key: replace(source, origin=other.sources[key].origin, text=other.sources[key].text)
            if other.spec.obs.get(key) == self.spec.obs[key]
            else source
            for key, source in self.sources.items()
        }
        layout = self.action_layout.like(other.action_layout)
        return Translator(replace(self.spec, action=layout.spec), sources, layout.root, self.wrapping, self.statistics)

    def with_origins(self, origins: dict[str, Origin]) -> "Translator":
        """Any other entry has none."""
        sources = {key: replace(source, origin=origins.get(key, ())) for key, source in self.sources.items()}
        return Translator(self.spec, sources, self.action_layout.root, self.wrapping, self.statistics)

    def pick(self, observation: Any) -> dict[str, Any]:
        """The entries of one observation, or of a batch of them, still in the environment's layout. Text is tokens."""
        picked = {}
        for key, source in self.sources.items():
            entry = observation
            for part in source.path:
                try:
                    entry = entry[part]
                except (KeyError, IndexError, TypeError):
                    raise InputError(f"The observation lacks {key!r}, which its space declares.") from None
            picked[key] = _tokens(key, entry, source) if self.spec.obs[key].is_text else entry
        return picked

    def copy_batch(self, observations: Any) -> Arrays:
        """Of a vector environment, which may reuse its arrays."""
        return {key: np.array(entry) for key, entry in self.pick(observations).items()}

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
            if array.size == 1 == self.spec.obs[key].size:  # a bare number does for an array of one, and the reverse
                array = array.reshape(self.sources[key].shape)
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
            if key in self.origins:
                array = self.measured(key, array)
            if entry.kind != "vector" and array.dtype.kind in "fb":
                array = _whole(key, array, is_bytes=entry.kind == "image")
            if entry.kind == "categories" and array.size and not _within(array, entry.classes):
                raise InputError(f"The observation {key!r} holds a value outside its declared space.")
            translated[key] = np.ascontiguousarray(array, entry.dtype)
        return translated

    def facts(self, count: int) -> Arrays:
        """What it adds to those of a step."""
        return origin_facts(self.origins, self.spec.obs, count) if self.origins else {}

    def measured(self, key: str, array: np.ndarray) -> np.ndarray:
        """An entry that has an origin, as float32 from there."""
        return measured_from(self.origins[key], array).astype(np.float32)

    def laid_out(self, key: str, array: np.ndarray) -> np.ndarray:
        """One entry [N, ...] in our layout, and still in its own type and with its own values."""
        source = self.sources[key]
        if axes := self.axes(key):
            array = array.transpose(axes)
        array = array.reshape(len(array), *self.spec.obs[key].shape)
        return array - np.array(source.start) if source.start else array

    def own_layout(self, key: str, array: np.ndarray) -> np.ndarray:
        """The inverse of `observations`, for one entry and but for its type."""
        source = self.sources[key]
        array = absolute(source.origin, array) if source.origin else array
        array = array + np.array(source.start) if source.start else array
        shape = (len(array), *source.shape)
        if axes := self.axes(key):
            return array.reshape([shape[axis] for axis in axes]).transpose(np.argsort(axes))
        return array.reshape(shape)

    def actions(self, actions: np.ndarray) -> np.ndarray:
        """Our actions [N, ...] as the environment takes them, unless they are nested. A box's are clipped."""
        return self.action_layout.executable(actions)

    def own_actions(self, actions: np.ndarray) -> Any:
        """Our actions [N, ...] in the environment's layout, with their values untouched."""
        return self.action_layout.own(actions)

    def our_actions(self, actions: Any) -> np.ndarray:
        """The inverse of `own_actions`."""
        return self.action_layout.ours(actions)

    def mask(self, mask: Any, is_final: bool = False) -> np.ndarray:
        """One environment's action mask, checked, as bool [width].

        Environments often leave out the mask of a final observation, or empty it. It then allows everything.
        """
        action = self.spec.action
        flat = None if mask is None else self.action_layout.mask(mask)
        if flat is not None and np.logical_or.reduceat(flat[: sum(action.sizes)], action.offsets).all():
            return flat
        if is_final:
            return np.ones(action.width, bool)
        if flat is None:
            raise InputError("The action mask is missing. It must come with every observation.")
        raise InputError("The action mask is empty: at least one action must be legal.")

    def to_dict(self) -> dict[str, Any]:
        return {
            "spec": self.spec.to_dict(),
            "sources": {key: vars(source) for key, source in self.sources.items()},
            "action": self.action_layout.root,
            "wrapping": asdict(self.wrapping),
            "statistics": [moments.tolist() for moments in self.statistics.moments],
        }

    @staticmethod
    def from_dict(stored: dict[str, Any]) -> "Translator":
        stored = upgraded_translator(stored)
        sources = {
            key: Source(**entry | {name: tuple(entry[name]) for name in ("path", "shape", "start", "origin")})
            for key, entry in stored["sources"].items()
        }
        statistics = Statistics([np.array(moments, np.float64) for moments in stored["statistics"]])
        wrapping = Wrapping(**stored["wrapping"])
        return Translator(Spec.from_dict(stored["spec"]), sources, stored["action"], wrapping, statistics)

    def axes(self, key: str) -> tuple[int, ...]:
        """The order in which a batch of the entry's own axes become ours; none if they are in that order."""
        source = self.sources[key]
        is_stack = len(source.shape) == 4 and self.spec.obs[key].kind == "image"
        return (0, *(axis + 1 for axis in picture_axes(source.shape))) if source.channels_first or is_stack else ()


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
    return observation, _action_space(spec.action)


def _action_space(action: ActionSpec) -> spaces.Space:
    if action.kind == "mixed":
        return spaces.Tuple(map(_action_space, action.halves))
    if action.kind == "box":
        return spaces.Box(np.array(action.low, np.float32), np.array(action.high, np.float32))
    if action.kind == "multi_binary":
        return spaces.MultiBinary(len(action.sizes))
    if action.kind == "multi_discrete":
        return spaces.MultiDiscrete(np.array(action.sizes))
    return spaces.Discrete(action.sizes[0])


def _tokens(key: str, text: Any, source: Source) -> np.ndarray:
    """Of one text, or of a batch of them."""
    if isinstance(text, str):
        return tokens(text, source.shape[0], source.text)
    if not isinstance(text, list | tuple | np.ndarray) or not all(isinstance(one, str) for one in text):
        raise InputError(f"The observation {key!r} is {type(text).__name__}, but its space declares text.")
    return np.array([tokens(one, source.shape[0], source.text) for one in text])


def _whole(key: str, array: np.ndarray, is_bytes: bool) -> np.ndarray:
    """Bools, and floats without a fraction, stand for integers."""
    with np.errstate(invalid="ignore"):
        whole = array.astype(np.uint8 if is_bytes else np.int64)
    if (whole != array).any():
        raise InputError(f"The observation {key!r} is {array.dtype}, but its space declares integers.")
    return whole


def _within(array: np.ndarray, classes: tuple[int, ...]) -> bool:
    return bool(array.min() >= 0 and (array < np.array(classes, array.dtype if max(classes) < 128 else int)).all())
