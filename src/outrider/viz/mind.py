"""What a policy tells of a decision, for those who watch it play."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import numpy as np

from outrider.core.protocols import Carry, Decision
from outrider.core.step import Step


@dataclass(frozen=True)
class Mind:
    facts: Mapping[str, str | float] = field(default_factory=dict)
    """Lines of the side panel, such as the state's value or the current sub-goal."""
    bars: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Named charts, each with a number for every choice of the action, or for every axis of a box."""
    draw: Callable[[np.ndarray], np.ndarray] | None = None
    """Draws over a copy of the environment's picture, uint8 [height, width, 3], and returns it.

    The picture may have been enlarged, so place things by its shape.
    """


@runtime_checkable
class Explains(Protocol):
    """Optional for a policy. It is asked only while it is filmed or watched, and then there is one slot."""

    def explain(self, carry: Carry, step: Step, decision: Decision) -> Mind:
        """Of the `decision` that `act(carry, step, ...)` has just returned. This changes nothing."""
