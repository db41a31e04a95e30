"""Greedy acting in torch alone, so that it can be traced for export. These are twins of what acts in NumPy."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from outrider.core.protocols import Carry
from outrider.core.spec import ActionSpec
from outrider.nets.layers import Tensors


class TracedStep(Protocol):
    """A `Step` of N environments as tensors. The reward and the previous action mean nothing where `first` is set."""

    obs: Tensors

    @property
    def first(self) -> Tensor: ...

    @property
    def reward(self) -> Tensor: ...

    @property
    def previous_action(self) -> Tensor: ...


@runtime_checkable
class Traceable(Protocol):
    def initial(self, count: int) -> Carry:
        """All zeros."""

    def act_traced(self, carry: Carry, step: TracedStep) -> tuple[Tensor, Carry]:
        """The action that `act` takes without a generator, and the next carry."""


def constant(values: Sequence[float] | np.ndarray) -> Tensor:
    return torch.tensor(np.asarray(values, np.float32))


def best_choices(scores: Tensor, spec: ActionSpec, mask: Tensor | None = None) -> Tensor:
    """The best legal choice in each part of a discrete action, from scores [N, width]."""
    if mask is not None:
        scores = scores.masked_fill(~mask, -torch.inf)
    if spec.kind == "discrete":
        return scores.argmax(-1)
    return torch.stack([part.argmax(-1) for part in scores.split(list(spec.sizes), dim=-1)], dim=-1)


def one_hots(choices: Tensor, sizes: Sequence[int]) -> Tensor:
    """Integers [N, len(sizes)] as float32 [N, sum(sizes)]."""
    part = torch.tensor(np.repeat(np.arange(len(sizes)), sizes))
    value = torch.tensor(np.concatenate([np.arange(size) for size in sizes]))
    return (choices.reshape(-1, len(sizes)).long()[:, part] == value).float()


def from_unit_box(unit: Tensor, spec: ActionSpec) -> Tensor:
    """From [-1, 1] to a box's own bounds. A mixed action's choices pass unchanged."""
    choices, point = unit.split([len(spec.sizes), len(spec.low)], dim=-1)
    low = constant(spec.low)
    point = low + (point.clamp(-1, 1) + 1) / 2 * (constant(spec.high) - low)
    return torch.cat([choices, point], dim=-1) if spec.sizes else point
