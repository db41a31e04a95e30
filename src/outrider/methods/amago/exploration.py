"""Noise on the actions of training, on top of the policy's own sampling."""

import numpy as np
import torch

from outrider.core.protocols import Carry, Decision
from outrider.core.spec import MASK
from outrider.core.step import Step
from outrider.envs.wrappers.history import action_rows
from outrider.methods.amago.policy import AmagoPolicy, stretched
from outrider.methods.amago.settings import NoiseSettings
from outrider.ops.sampling import uniform_actions
from outrider.ops.schedules import linear


class NoisyPolicy:
    """A policy. Its owner keeps `env_steps`, the schedule's clock, at the run's count."""

    def __init__(self, policy: AmagoPolicy, settings: NoiseSettings, horizon: int) -> None:
        self._policy, self._settings, self._horizon = policy, settings, settings.horizon or horizon
        self.env_steps = 0

    def initial(self, count: int) -> Carry:
        return self._policy.initial(count) | {"trial_step": torch.zeros(count), "boldness": torch.ones(count)}

    def act(self, carry: Carry, step: Step, rng: np.random.Generator | None) -> Decision:
        assert rng is not None
        settings, spec, count = self._settings, self._policy.spec.action, len(step.first)
        action, memory, _ = self._policy.act(carry, step, None if settings.greedy else rng)
        trial_step = carry["trial_step"].numpy() * ~step.first
        boldness = np.where(step.first & settings.vary, rng.random(count, np.float32), carry["boldness"].numpy())
        noise = self.noise(trial_step, boldness)
        if spec.kind == "discrete":
            action = np.where(rng.random(count) < noise, uniform_actions(spec, count, step.obs.get(MASK), rng), action)
        elif spec.kind == "box":
            action = stretched(action_rows(spec, action) + noise[:, None] * rng.standard_normal(action.shape), spec)
        ours = {"trial_step": torch.from_numpy(trial_step + 1), "boldness": torch.from_numpy(boldness)}
        return Decision(action, memory | ours, {})

    def noise(self, trial_step: np.ndarray, boldness: np.ndarray) -> np.ndarray:
        settings = self._settings
        level = np.full(len(trial_step), linear(settings.start, settings.end, settings.anneal_steps, self.env_steps))
        if settings.kind == "bilevel":
            late = linear(settings.late_start, settings.late_end, settings.anneal_steps, self.env_steps)
            level += (late - level) * np.minimum(trial_step / self._horizon, 1)
        if not settings.fixed_steps:
            return boldness * level
        first, last = settings.fixed_steps
        return np.where((first <= trial_step) & (trial_step <= last), settings.fixed, boldness * level)
