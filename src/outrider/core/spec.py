"""What a batch of environments shows and accepts."""

import math
from dataclasses import asdict, dataclass
from typing import Any, Literal, get_args

import numpy as np

from outrider.core.errors import InputError

MASK = "action_mask"
"""The observation entry that holds the legal actions. Policies obey it; networks do not read it."""
FEEDBACK = "feedback"
"""The entry of the observation that holds the previous reward, and then the previous action."""
CLOCK = "clock"
"""The entry of the observation that holds how much of the episode has passed."""

ObsKind = Literal["vector", "image", "categories", "tokens", "text"]
ActionKind = Literal["discrete", "multi_discrete", "multi_binary", "box", "mixed"]


@dataclass(frozen=True)
class ObsSpec:
    """One entry of an observation, for one environment.

    A `vector` is float32 of any shape. An `image` is uint8 [height, width, frames * channels], oldest frame
    first. `categories` are integers from 0, with `classes[i]` possible values at place i of the last axis.
    `tokens` are a text: two such integers for each word, and zeros after its end. A `text` is its UTF-8 bytes,
    and then zeros.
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
    def is_text(self) -> bool:
        return self.kind in ("tokens", "text")

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class ActionSpec:
    """An action is int64 [] if `discrete`, int64 [len(sizes)] if `multi_*`, float32 [len(low)] if `box`.

    A `mixed` one is float32 [len(sizes) + len(low)]: the indices of its choices, and then a point of its box.
    """

    kind: ActionKind
    sizes: tuple[int, ...] = ()
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.kind == "discrete" else (len(self.sizes) + len(self.low),)

    @property
    def dtype(self) -> str:
        return "float32" if self.low else "int64"

    @property
    def width(self) -> int:
        """The number of choices over all parts of an action, and of its box's axes. It is also a mask's width."""
        return sum(self.sizes) + len(self.low)

    @property
    def halves(self) -> tuple["ActionSpec", "ActionSpec"]:
        """Of a mixed action: its choices and its box."""
        return ActionSpec("multi_discrete", self.sizes), ActionSpec("box", low=self.low, high=self.high)

    @property
    def offsets(self) -> np.ndarray:
        """Where each part's choices begin among the `width`."""
        return np.cumsum((0, *self.sizes[:-1]))

    def allowed(self, actions: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """bool [N]: whether each of the masks [N, width] allows its action."""
        chosen = np.take_along_axis(mask, self.split(actions)[0] + self.offsets, axis=1)
        return np.asarray(chosen.all(axis=1))

    def split(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The choices of N actions, int64 [N, len(sizes)], and their points, [N, len(low)]."""
        flat = actions.reshape(len(actions), len(self.sizes) + len(self.low))
        return flat[:, : len(self.sizes)].astype(np.int64), flat[:, len(self.sizes) :]

    def clipped(self, actions: np.ndarray) -> np.ndarray:
        """With each continuous axis within its bounds."""
        if not self.low:
            return actions
        return actions.clip((0,) * len(self.sizes) + self.low, self.sizes + self.high).astype(np.float32)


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
                entry.kind in get_args(ObsKind) and (entry.kind == "categories" or entry.is_text) == bool(entry.classes)
                for entry in obs.values()
            )
            and action.kind in get_args(ActionKind)
            and (action.kind == "box") != bool(action.sizes)
            and (action.kind in ("box", "mixed")) == bool(action.low)
            and all(low <= high + 0.0 for low, high in zip(action.low, action.high, strict=True))
        )
        if not (obs and is_sound):
            raise ValueError("its spaces make no sense")
        return Spec(obs, action, stored["masked"])


def picture_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Which axes of a picture, or of a stack of pictures, are its height and width, and then its frames and channels.

    The shortest of three axes is taken for the channels.
    """
    if len(shape) == 4:
        return (2, 3, 0, 1) if shape[1] < min(shape[2:]) else (1, 2, 0, 3)
    return (1, 2, 0) if len(shape) == 3 and shape[0] < min(shape[1:]) else tuple(range(len(shape)))


def picture_shape(shape: tuple[int, ...]) -> tuple[int, int, int]:
    """As an `image`: height, width, and all frames' channels."""
    height, width, *channels = (shape[axis] for axis in picture_axes(shape))
    return height, width, math.prod(channels)


def float_pictures(obs: dict[str, ObsSpec]) -> list[str]:
    """The vectors that a convolutional encoder reads as pictures when it is asked for, and there is no `image`."""
    if any(entry.kind == "image" for entry in obs.values()):
        return []
    grids = {key: entry for key, entry in obs.items() if entry.kind == "vector" and len(entry.shape) in (2, 3, 4)}
    return [key for key, entry in grids.items() if min(picture_shape(entry.shape)[:2]) >= 8]


def check_fit(ours: Spec, theirs: Spec, what: str, env_id: str) -> None:
    """Refuses an environment that shows or takes other things than a policy or a dataset does."""

    def shapes(spec: Spec) -> dict[str, str]:
        return {key: f"{entry.kind} {entry.classes or entry.shape}" for key, entry in spec.obs.items()}

    if ours.obs != theirs.obs:
        raise InputError(f"The {what} takes observations {shapes(ours)}, but {env_id} gives {shapes(theirs)}.")
    if ours.action != theirs.action:
        raise InputError(f"The {what} has {ours.action}, but {env_id} takes {theirs.action}.")
