"""Listening to a `VecEnv` of Stable-Baselines3, which is imported only by those who have one."""

from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

OnStep = Callable[[Any, Any, np.ndarray, np.ndarray, list[dict]], np.ndarray]
"""From the actions, and the observations, rewards, ends and infos that they led to, to the rewards to pass on."""


class Listened(VecEnvWrapper):
    def __init__(self, venv: VecEnv, on_step: OnStep, on_reset: Callable[[Any], object] = lambda obs: None) -> None:
        super().__init__(venv)
        self._on_step = on_step
        self._on_reset = on_reset

    def reset(self) -> Any:
        obs = self.venv.reset()
        self._on_reset(obs)
        return obs

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        obs, rewards, dones, infos = self.venv.step_wait()
        return obs, self._on_step(self._actions, obs, rewards, dones, infos), dones, infos
