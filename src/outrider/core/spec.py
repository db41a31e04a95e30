"""What a batch of environments shows and accepts."""

import math
from dataclasses import asdict, dataclass
from typing import Any, Literal, get_args

import numpy as np

from outrider.core.errors import InputError

MASK = "action_mask"
"""The observation entry that holds the legal actions. Policies obey it; networks do not read it."""

ObsKind = Literal["vector", "image", "categories"]
ActionKind = Literal["discrete", "multi_discrete", "multi_binary", "box"]


@dataclass(frozen=True)
class ObsSpec:
    """One entry of an observation, for one environment.

    A `vector` is float32 of any shape. An `image` is uint8 [height, width, frames * channels], oldest frame
    first. `categories` are integers from 0, with `classes[i]` possible values at place i of the last axis.
    """

    kind: ObsKind
    shape: tuple[int, ...]
    classes: tuple[int, ...] = ()
    frames: int = 1

    @property
    def dtype(self) -> str:
        if self.kind == "vector":
            return "float32"
        return "uint8" if max(self.classes, default=0) <= 256 else "int64"

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class ActionSpec:
    """An action is int64 [] if `discrete`, int64 [len(sizes)] if `multi_*`, float32 [len(low)] if `box`."""

    kind: ActionKind
    sizes: tuple[int, ...] = ()
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.kind == "discrete" else (len(self.sizes or self.low),)

    @property
    def dtype(self) -> str:
        return "float32" if self.kind == "box" else "int64"

    @property
    def width(self) -> int:
        """The number of choices over all parts of an action, which is also a mask's width; or of a box's axes."""
        return sum(self.sizes) or len(self.low)

    @property
    def offsets(self) -> np.ndarray:
        """Where each part's choices begin among the `width`."""
        return np.cumsum((0, *self.sizes[:-1]))

    def allowed(self, actions: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """bool [N]: whether each of the masks [N, width] allows its action."""
        chosen = np.take_along_axis(mask, actions.reshape(len(mask), -1) + self.offsets, axis=1)
        return np.asarray(chosen.all(axis=1))


@dataclass(frozen=True)
class Spec:
    obs: dict[str, ObsSpec]
    action: ActionSpec
    masked: bool = False
    """Whether observations also hold `MASK`, as bool [action.width]."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_dict(stored: dict[str, Any]) -> "Spec":
        def tuples(entry: dict[str, Any]) -> dict[str, Any]:
            return {key: tuple(value) if isinstance(value, list) else value for key, value in entry.items()}

        obs = {key: ObsSpec(**tuples(entry)) for key, entry in stored["obs"].items()}
        action = ActionSpec(**tuples(stored["action"]))
        counts = [*action.sizes, *(n for one in obs.values() for n in (*one.shape, *one.classes, one.frames))]
        is_sound = (
            all(type(count) is int and 0 < count < 2**31 for count in counts)
            and all(
                entry.kind in get_args(ObsKind) and (entry.kind == "categories") == bool(entry.classes)
                for entry in obs.values()
            )
            and action.kind in get_args(ActionKind)
            and (action.kind == "box") != bool(action.sizes)
            and all(low <= high + 0.0 for low, high in zip(action.low, action.high, strict=True))
        )
        if not (obs and is_sound):
            raise ValueError("its spaces make no sense")
        return Spec(obs, action, stored["masked"])


def check_fit(ours: Spec, theirs: Spec, what: str, env_id: str) -> None:
    """Refuses an environment that shows or takes other things than a policy or a dataset does."""

    def shapes(spec: Spec) -> dict[str, str]:
        return {key: f"{entry.kind} {entry.classes or entry.shape}" for key, entry in spec.obs.items()}

    if ours.obs != theirs.obs:
        raise InputError(f"The {what} takes observations {shapes(ours)}, but {env_id} gives {shapes(theirs)}.")
    if ours.action != theirs.action:
        raise InputError(f"The {what} has {ours.action}, but {env_id} takes {theirs.action}.")
