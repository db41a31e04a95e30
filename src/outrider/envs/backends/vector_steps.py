"""One Gymnasium `VectorEnv`, in any mode of autoreset, made to keep our episode contract."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import vector, wrappers
from gymnasium.vector import AutoresetMode

from outrider.core.errors import InputError
from outrider.core.spec import MASK
from outrider.core.step import Arrays, Step, select, stack
from outrider.envs.spaces import Translator

WAITING = "waiting"
"""The fact that a step did nothing but wait for the environment to reset."""


def is_of_sb3(envs: Any) -> bool:
    return any(kind.__name__ == "VecEnv" for kind in type(envs).__mro__)


def autoreset_mode(env: vector.VectorEnv) -> AutoresetMode:
    return AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))


def check_layers(env: Any) -> None:
    while isinstance(env, vector.VectorWrapper):
        if isinstance(env, wrappers.vector.NormalizeObservation | wrappers.vector.NormalizeReward):
            raise InputError(
                f"The statistics of a vector environment's {type(env).__name__} cannot be kept for evaluation. "
                "Leave it out: the defaults normalise observations and rewards themselves."
            )
        env = env.env


def has_mask(observation: Any, info: Mapping[str, Any]) -> bool:
    return _mask_in(observation, info) is not None


class VectorSteps:
    """One that resets only in its next step cannot show a new episode before all its slots have acted again.

    So such an episode ends a step late. That step pays nothing, and stays on the final observation.
    """

    def __init__(self, env: vector.VectorEnv, translator: Translator) -> None:
        self.env = env
        self.translator = translator
        self._mode = autoreset_mode(env)
        if self._mode is AutoresetMode.NEXT_STEP and isinstance(
            env.unwrapped, vector.SyncVectorEnv | vector.AsyncVectorEnv
        ):
            self._mode = AutoresetMode.DISABLED  # these two reset single slots when asked to
        self.ends_late = self._mode is AutoresetMode.NEXT_STEP
        self._no = np.zeros(env.num_envs, bool)

    def reset(self, seed: int) -> Step:
        observation, info = self.env.reset(seed=seed)
        self.before = Step.start(self._translate(observation, info), self._numbers(info))
        return self.before

    def step(self, actions: np.ndarray) -> Step:
        layout = self.translator.action_layout
        executable = layout.executable(actions)
        observation, reward, terminated, truncated, info = self.env.step(
            layout.own(executable) if layout.is_nested else executable
        )
        if np.shape(reward) != self._no.shape:
            raise InputError(f"The rewards of a VectorEnv must have shape {self._no.shape}, not {np.shape(reward)}.")
        terminal = np.array(terminated, bool)
        last = terminal | np.asarray(truncated, bool)
        obs = self._translate(observation, info, last)
        step = Step(obs, np.array(reward, np.float32), last, last, terminal, self._numbers(info))
        if self.ends_late:
            return self._delayed(step)
        if last.any():
            (self._take_finals if self._mode is AutoresetMode.SAME_STEP else self._restart)(step, info)
        return step

    def _take_finals(self, step: Step, info: Mapping[str, Any]) -> None:
        if "final_obs" not in info:
            raise InputError("A vector environment that resets in the same step must give info['final_obs'].")
        finals = info["final_obs"]
        if getattr(finals, "dtype", None) == np.dtype(object):  # Gymnasium's form: one whole observation in each
            picked = stack([self.translator.copy(final) for final in finals[step.last]])
        else:
            picked = select(self.translator.copy_batch(finals), step.last)
        step.final_obs = self.translator.observations(picked)
        if MASK in step.obs:
            step.final_obs[MASK] = np.ones_like(step.obs[MASK][step.last])
        for key, values in self._numbers(info.get("final_info", {})).items():
            step.info.setdefault(key, np.zeros_like(values))[step.last] = values[step.last]

    def _restart(self, step: Step, info: Mapping[str, Any]) -> None:
        step.final_obs = select(step.obs, step.last)
        observation, info = self.env.reset(options={"reset_mask": step.last.copy()})
        for key, fresh in self._translate(observation, info, ~step.last).items():
            step.obs[key][step.last] = fresh[step.last]

    def _delayed(self, step: Step) -> Step:
        before, self.before = self.before, step
        last = before.last
        final_obs = select(before.obs, last) if last.any() else {}
        reward = np.where(last, np.float32(0), step.reward)
        return Step(step.obs, reward, last, last, before.terminal, step.info, final_obs, {WAITING: last})

    def _translate(self, observation: Any, info: Mapping[str, Any], needs_no_mask: np.ndarray | None = None) -> Arrays:
        obs = self.translator.observations(self.translator.copy_batch(observation))
        if self.translator.spec.masked:
            found = _mask_in(observation, info)
            masks = [None] * len(self._no) if found is None else found
            obs[MASK] = np.stack(
                list(map(self.translator.mask, masks, self._no if needs_no_mask is None else needs_no_mask))
            )
        return obs

    def _numbers(self, info: Mapping[str, Any]) -> Arrays:
        """A name with an underscore before it only tells which slots have the entry."""
        numbers = {}
        for key, values in info.items():
            if not isinstance(values, np.ndarray) or values.shape[:1] != self._no.shape or str(key).startswith("_"):
                continue
            if values.dtype == object and all(isinstance(value, np.bool_ | None) for value in values):
                values = values.astype(bool)  # Gymnasium gathers NumPy's bools as objects
            if values.dtype.kind in "fiub":
                numbers["success" if key == "is_success" else str(key)] = values.copy()
        return numbers


def _mask_in(observation: Any, info: Mapping[str, Any]) -> Any:
    return observation[MASK] if isinstance(observation, Mapping) and MASK in observation else info.get(MASK)
