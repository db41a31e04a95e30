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
    belief: np.ndarray | None = None
    """[2, dimensions]: the means of a Gaussian belief about the task, and then its standard deviations."""
    attention: np.ndarray | None = None
    """[layers, heads, steps]: the weight with which a memory reads each step of the episode, the present one last."""


@runtime_checkable
class Explains(Protocol):
    """Optional for a policy. It is asked only by a viewer or by `Agent.explain`, and then there is one slot."""

    def explain(self, carry: Carry, step: Step, decision: Decision) -> Mind:
        """Of the `decision` that `act(carry, step, ...)` has just returned. This changes nothing."""
