"""The small contracts between parts. A user's own part meets these and inherits from nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

if TYPE_CHECKING:
    import numpy as np
    import torch

    from outrider.core.spec import Spec
    from outrider.core.step import Arrays, Step

Split = Literal["train", "validation", "test"]
Carry = dict[str, "torch.Tensor"]
"""What a policy remembers between steps: tensors whose first axis is the slot."""
Metrics = dict[str, float]


Compiler = Callable[[Callable], Callable]
"""Gives a function of tensors, or a faster equal. `Run.compiler` makes one."""


def plain(function: Callable) -> Callable:
    """The `Compiler` that changes nothing."""
    return function


def named(prefix: str, carry: Carry) -> Carry:
    """A part's carry, ready to be joined with those of other parts. `within` takes it out again."""
    return {prefix + key: value for key, value in carry.items()}


def within(prefix: str, carry: Carry) -> Carry:
    return {key.removeprefix(prefix): value for key, value in carry.items() if key.startswith(prefix)}


class Stateful(Protocol):
    """State is a tree of dicts and lists whose leaves are arrays, tensors, `Chunk`s or JSON scalars."""

    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


class Envs(Stateful, Protocol):
    """A batch of environments. `Step` describes the episode contract.

    `load_state_dict` raises `InexactResume` when the episodes in progress cannot be brought back. The caller
    then calls `reset`, which starts episodes that have not been played before.
    """

    spec: Spec
    count: int

    def reset(self) -> Step: ...

    def step(self, actions: np.ndarray) -> Step: ...

    def render(self) -> np.ndarray | None:
        """A uint8 [height, width, 3] picture of slot 0, if the environments were made to render."""

    def close(self) -> None: ...


class Decision(NamedTuple):
    action: np.ndarray
    carry: Carry
    extras: Arrays
    """Whatever else the learner needs from the moment of acting, [N, ...]."""


class Policy(Protocol):
    def initial(self, count: int) -> Carry: ...

    def act(self, carry: Carry, step: Step, rng: np.random.Generator | None) -> Decision:
        """Choose for each slot, forgetting the past where `step.first`. Without `rng`, choose greedily.

        Acting changes neither the policy nor the carry that was passed in.
        """


def record_action(policy: Policy, carry: Carry, action: np.ndarray) -> Carry:
    """Tells a policy which action was really taken, where something has replaced the one that it chose.

    `carry` is the one that `act` returned. A policy that remembers its actions has the optional method
    `record_action(carry, action)`, which gives the carry as if it had chosen `action` itself.
    """
    hook = getattr(policy, "record_action", None)
    return hook(carry, action) if hook else carry


class StatefulPolicy(Policy, Stateful, Protocol):
    """A policy whose state is all that acting needs."""
