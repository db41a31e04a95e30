"""AMAGO's exploration (Grigsby et al. 2024, arXiv 2310.09971): noise whose level differs between and within trials.

For choices the level is an epsilon, and for a box it is the spread of a Gaussian.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from outrider.core.errors import InputError
from outrider.core.protocols import Carry, Decision, Policy
from outrider.core.settings import setting
from outrider.core.spec import MASK, ActionSpec
from outrider.core.step import Step
from outrider.envs.wrappers.history import action_rows
from outrider.exploration.epsilon_greedy import override
from outrider.ops.sampling import from_unit_box, mixed, uniform_actions
from outrider.ops.schedules import linear

_TRIAL_STEP = "trial_step"
_MULTIPLIER = "noise_multiplier"


@dataclass(frozen=True)
class NoiseSettings:
    kind: Literal["egreedy", "bilevel"] = setting(
        "egreedy", "how the noise on actions falls; bilevel also lowers it within each trial"
    )
    start: float = setting(1.0, "noise at first: the chance of a random action, or a box's spread", least=0, most=1)
    end: float = setting(0.05, "noise after anneal_steps", least=0, most=1)
    anneal_steps: int = setting(12_000_000, "steps, of all environments together, over which the noise falls", least=0)
    late_start: float = setting(0.8, "bilevel: noise at a trial's end, at first", least=0, most=1)
    late_end: float = setting(0.01, "bilevel: noise at a trial's end, after anneal_steps", least=0, most=1)
    horizon: int = setting(0, "bilevel: steps of a trial; 0 is memory.context", least=0)
    vary: bool = setting(True, "multiply each trial's noise by a uniform draw")
    greedy: bool = setting(False, "add the noise to the best action, not to a sampled one")
    fixed_steps: tuple[int, ...] = setting((), "first and last step of a trial's stretch with fixed noise", least=0)
    fixed: float = setting(0.0, "the noise within a trial's fixed_steps", least=0, most=1)
    fixed_after: int = setting(0, "steps, of all environments together, after which fixed_steps take effect", least=0)

    def __post_init__(self) -> None:
        if len(self.fixed_steps) not in (0, 2):
            raise InputError(f"explore.fixed_steps takes a first and a last step, not {list(self.fixed_steps)}.")


class ActionNoise:
    """A policy. Its owner keeps `env_steps`, the schedule's clock, at the run's count."""

    def __init__(self, policy: Policy, spec: ActionSpec, settings: NoiseSettings, horizon: int) -> None:
        self._policy = policy
        self._spec = spec
        self._settings = settings
        self._horizon = settings.horizon or horizon
        self.env_steps = 0

    def initial(self, count: int) -> Carry:
        return self._policy.initial(count) | {_TRIAL_STEP: torch.zeros(count), _MULTIPLIER: torch.ones(count)}

    def act(self, carry: Carry, step: Step, rng: np.random.Generator | None) -> Decision:
        assert rng is not None
        spec = self._spec
        count = len(step.first)
        decision = self._policy.act(carry, step, None if self._settings.greedy else rng)
        trial_step = carry[_TRIAL_STEP].numpy() * ~step.first
        is_redrawn = step.first & self._settings.vary
        multiplier = np.where(is_redrawn, rng.random(count, np.float32), carry[_MULTIPLIER].numpy())
        level = self.level(trial_step, multiplier)
        if spec.low:
            is_replaced = np.ones(count, bool)
            replacement = self._perturbed(decision.action, level, step.obs.get(MASK), rng)
        else:
            is_replaced = rng.random(count) < level
            replacement = uniform_actions(spec, count, step.obs.get(MASK), rng)
        action, carry, _ = override(self._policy, decision, is_replaced, replacement)
        clocks = {_TRIAL_STEP: torch.from_numpy(trial_step + 1), _MULTIPLIER: torch.from_numpy(multiplier)}
        return Decision(action, carry | clocks, {})

    def level(self, trial_step: np.ndarray, multiplier: np.ndarray) -> np.ndarray:
        """Of each slot's noise, [N]."""
        settings = self._settings
        level = np.full(len(trial_step), linear(settings.start, settings.end, settings.anneal_steps, self.env_steps))
        if settings.kind == "bilevel":
            late = linear(settings.late_start, settings.late_end, settings.anneal_steps, self.env_steps)
            level += (late - level) * np.minimum(trial_step / self._horizon, 1)
        if not settings.fixed_steps or self.env_steps < settings.fixed_after:
            return multiplier * level
        first, last = settings.fixed_steps
        is_fixed = (first <= trial_step) & (trial_step <= last)
        return np.where(is_fixed, settings.fixed, multiplier * level)

    def _perturbed(
        self, actions: np.ndarray, level: np.ndarray, mask: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        """Of a mixed action, the choices are replaced at random as well."""
        spec = self._spec
        box = spec.halves[1]
        choices, point = spec.split(actions)
        noise = level[:, None] * rng.standard_normal(point.shape)
        point = from_unit_box(action_rows(box, point) + noise, box)
        if not spec.sizes:
            return point
        random = spec.split(uniform_actions(spec, len(actions), mask, rng))[0]
        return mixed(np.where((rng.random(len(actions)) < level)[:, None], random, choices), point)
