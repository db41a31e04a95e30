"""Tasks with a goal in their observation, as Gymnasium-Robotics defines them."""

from typing import Protocol

import numpy as np

from outrider.core.step import Arrays

ACHIEVED = "achieved_goal"
DESIRED = "desired_goal"


class GoalFunctions(Protocol):
    """What N steps would have meant under other goals. Goals are [N, ...], and each entry of `info` is [N]."""

    def reward(self, achieved: np.ndarray, desired: np.ndarray, info: Arrays) -> np.ndarray: ...

    def terminated(self, achieved: np.ndarray, desired: np.ndarray, info: Arrays) -> np.ndarray: ...
