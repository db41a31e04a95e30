"""Tasks with a goal in their observation, as Gymnasium-Robotics defines them."""

from collections.abc import Mapping
from typing import Protocol, TypeVar

import numpy as np

from outrider.core.step import Arrays

ACHIEVED = "achieved_goal"
DESIRED = "desired_goal"

T = TypeVar("T")


def goal_of(obs: Mapping[str, T], name: str) -> dict[str, T]:
    """The entries of `ACHIEVED` or `DESIRED`, by what their keys add to that name: nothing, unless it is a Dict."""
    return {key.removeprefix(name): entry for key, entry in obs.items() if f"{key}.".startswith(f"{name}.")}


class GoalFunctions(Protocol):
    """What N steps would have meant under other goals. Those are as `goal_of` gives them. Arrays are [N, ...]."""

    def reward(self, achieved: Arrays, desired: Arrays, info: Arrays) -> np.ndarray: ...

    def terminated(self, achieved: Arrays, desired: Arrays, info: Arrays) -> np.ndarray: ...
