"""Gymnasium's classic control tasks, stepped as one batch. Only the random stream of their starts differs."""

from collections.abc import Callable
from math import pi
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from outrider.core import seeds
from outrider.core.errors import InputError
from outrider.core.step import Step
from outrider.envs.backends import classic_physics
from outrider.envs.settings import EnvSettings
from outrider.envs.spaces import PLAIN, Translator


class Problem(NamedTuple):
    move: Callable[[np.ndarray, np.ndarray], classic_physics.Outcome]
    low: tuple[float, ...]
    high: tuple[float, ...]
    """A start is uniform between these."""
    angles: int = 0


PROBLEMS = {
    "CartPole-v1": Problem(classic_physics.cart_pole, (-0.05,) * 4, (0.05,) * 4),
    "Pendulum-v1": Problem(classic_physics.pendulum, (-pi, -1), (pi, 1), angles=1),
    "MountainCar-v0": Problem(classic_physics.mountain_car, (-0.6, 0), (-0.4, 0)),
    "MountainCarContinuous-v0": Problem(classic_physics.continuous_mountain_car, (-0.6, 0), (-0.4, 0)),
    "Acrobot-v1": Problem(classic_physics.acrobot, (-0.1,) * 4, (0.1,) * 4, angles=2),
}


class ClassicEnvs:
    def __init__(self, settings: EnvSettings, seed: int) -> None:
        if settings.id not in PROBLEMS or settings.kwargs or settings.workers:
            raise InputError(
                f"The batched back end has only {', '.join(PROBLEMS)}, without env.kwargs or env.workers. "
                "Add --env.backend gymnasium."
            )
        self.count = settings.count
        self._problem = PROBLEMS[settings.id]
        original = gymnasium.make(settings.id, disable_env_checker=True)
        self.translator = Translator.of(original.observation_space, original.action_space)
        self.spec = self.translator.spec
        self._limit = settings.max_episode_steps or gymnasium.spec(settings.id).max_episode_steps or 0
        self._low = np.array(self._problem.low)
        self._span = np.subtract(self._problem.high, self._problem.low)
        self._rng = seeds.stream(seed, "starts")
        self.states = np.zeros((self.count, len(self._low)))
        self._ages = np.zeros(self.count, np.int64)

    def reset(self) -> Step:
        return Step.start({PLAIN: self._begin(np.arange(self.count))})

    def step(self, actions: np.ndarray) -> Step:
        if actions.shape != (self.count, *self.spec.action.shape):  # compiled code would read beyond them
            raise InputError(f"Actions must have shape {(self.count, *self.spec.action.shape)}, not {actions.shape}.")
        if self.spec.action.kind == "box":
            actions = self.translator.actions(actions)
        obs, reward, terminal = self._problem.move(self.states, actions)
        last = classic_physics.count_step(self._ages, self._limit, terminal)
        if not (ended := last.nonzero()[0]).size:
            return Step({PLAIN: obs}, reward, last, last, terminal, {}, {})
        finals = obs[ended]
        obs[ended] = self._begin(ended)
        return Step({PLAIN: obs}, reward, last, last, terminal, {}, {PLAIN: finals})

    def render(self) -> None:
        return None

    def close(self) -> None:
        pass

    def state_dict(self) -> dict[str, Any]:
        return {"states": self.states.copy(), "ages": self._ages.copy(), "rng": self._rng.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.states[:] = state["states"]
        self._ages[:] = state["ages"]
        self._rng.bit_generator.state = state["rng"]

    def _begin(self, slots: np.ndarray) -> np.ndarray:
        starts = self._low + self._span * self._rng.random((len(slots), len(self._low)))
        self.states[slots] = starts
        self._ages[slots] = 0
        return classic_physics.seen(starts, self._problem.angles)
