"""Many steps of a batch whose observation is one vector, in arrays that kernels can read and write."""

from typing import NamedTuple

import numpy as np

from outrider.core.step import Step
from outrider.envs.spaces import PLAIN


class Outcomes(NamedTuple):
    """Room for what T steps of N environments come to, [T, N, ...]."""

    obs: np.ndarray
    """What to act on next."""
    reached: np.ndarray
    """Where the step led, which differs from `obs` at an episode's end."""
    reward: np.ndarray
    last: np.ndarray
    terminal: np.ndarray

    @staticmethod
    def empty(steps: int, count: int, width: int) -> "Outcomes":
        obs, reached = np.empty((2, steps, count, width), np.float32)
        last, terminal = np.zeros((2, steps, count), bool)
        return Outcomes(obs, reached, np.empty((steps, count), np.float32), last, terminal)

    def write(self, time: int, step: Step) -> None:
        self.obs[time] = self.reached[time] = step.obs[PLAIN]
        self.reward[time] = step.reward
        self.last[time] = step.last
        self.terminal[time] = step.terminal
        if step.final_obs:
            self.reached[time, step.last] = step.final_obs[PLAIN]

    def step(self, time: int) -> Step:
        last = self.last[time]
        finals = {PLAIN: self.reached[time][last]} if np.count_nonzero(last) else {}
        return Step({PLAIN: self.obs[time]}, self.reward[time], last, last, self.terminal[time], {}, finals)
