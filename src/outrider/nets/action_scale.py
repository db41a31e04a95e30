"""The map between a Box's own units and those of a Gaussian policy, in which the bounds are -1 and 1."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from outrider.core.spec import ActionSpec
from outrider.nets.layers import Module, array

_UNBOUNDED = 1e30  # some environments write the largest float for no bound at all


class ActionScale(Module):
    """action = centre + radius * unit action.

    The identity has no state, and a state that lacks `centre_and_radius` loads as the identity. So a stored policy
    keeps the units in which it was trained, whatever its bounds.
    """

    centre_and_radius: Tensor | None

    def __init__(self, spec: ActionSpec | None = None) -> None:
        """Without `spec`, the identity."""
        super().__init__()
        axes = [] if spec is None else list(map(_centre_and_radius, spec.low, spec.high))
        is_identity = all(axis == (0, 1) for axis in axes)
        self.register_buffer("centre_and_radius", None if is_identity else torch.tensor(axes).T.contiguous())

    def to_unit(self, action: Tensor) -> Tensor:
        if self.centre_and_radius is None:
            return action
        centre, radius = self.centre_and_radius
        return (action - centre) / radius

    def from_unit(self, unit_action: np.ndarray) -> np.ndarray:
        if self.centre_and_radius is None:
            return unit_action
        centre, radius = array(self.centre_and_radius)
        return centre + radius * unit_action

    def from_unit_traced(self, unit_action: Tensor) -> Tensor:
        if self.centre_and_radius is None:
            return unit_action
        return self.centre_and_radius[0] + self.centre_and_radius[1] * unit_action

    def std_from_unit(self, unit_std: np.ndarray) -> np.ndarray:
        if self.centre_and_radius is None:
            return unit_std
        return array(self.centre_and_radius[1]) * unit_std

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *arguments: Any) -> None:
        if f"{prefix}centre_and_radius" not in state:
            self.centre_and_radius = None
        super()._load_from_state_dict(state, prefix, *arguments)


def _centre_and_radius(low: float, high: float) -> tuple[float, float]:
    """A lone bound gives the scale by its own size, or 1 if that is less."""
    has_low = abs(low) < _UNBOUNDED
    has_high = abs(high) < _UNBOUNDED
    if has_low and has_high:
        return (low + high) / 2, (high - low) / 2 or 1.0  # a fixed axis is clipped to its value at any radius
    if has_low:
        radius = max(abs(low), 1.0)
        return low + radius, radius
    if has_high:
        radius = max(abs(high), 1.0)
        return high - radius, radius
    return 0.0, 1.0
