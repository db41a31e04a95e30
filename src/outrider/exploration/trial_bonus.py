"""An exploration bonus for learners that replay whole trials, or windows of them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from outrider.collection.rollout import Transitions
from outrider.core.protocols import Metrics
from outrider.core.spec import Spec
from outrider.core.step import concatenate
from outrider.envs.wrappers.history import FEEDBACK
from outrider.exploration.distillation import Epochs
from outrider.exploration.intrinsic import IntrinsicReward, make_bonus
from outrider.exploration.replayed import PAID
from outrider.exploration.settings import BonusSettings
from outrider.replay.trajectories import Trajectory


def novel_part(spec: Spec) -> Spec:
    """What a bonus looks at. The previous action and reward, or the clock, do not make a state new."""
    return replace(spec, obs={key: entry for key, entry in spec.obs.items() if key != FEEDBACK})


class TrialBonus:
    """Novelty is measured when a step is drawn. It is added to the reward that is learnt, and never shown.

    The gate's verdict depends on the episode, so whoever plays stores it as the step's `PAID`.
    """

    def __init__(self, spec: Spec, settings: BonusSettings, device: torch.device, rng: np.random.Generator) -> None:
        self._spec = novel_part(spec)
        self._settings = settings
        bonus = make_bonus(self._spec, settings, Epochs(), device, rng)
        self._intrinsic = IntrinsicReward(bonus, self._spec, 1, replace(settings, gate=False))

    def observe_experience(self, trials: Sequence[Trajectory], is_warm_up: bool) -> Metrics:
        """Keeps the statistics up with new experience."""
        if not trials:
            return {}
        batch = self._transitions(trials)
        if is_warm_up or self._settings.whiten != "never":
            self._intrinsic.bonus.observe(batch.next_obs)
        return _named(self._intrinsic.observe_trials(batch, _paid(trials)))

    def rewards(self, trials: Sequence[Trajectory]) -> np.ndarray:
        """The weighted bonus of every step, one trial after another."""
        return self._settings.weight * self._intrinsic.replayed_rewards(self._transitions(trials)) * _paid(trials)

    def learn(self, trials: Sequence[Trajectory]) -> Metrics:
        return _named(self._intrinsic.bonus.update(self._transitions(trials)))

    def state_dict(self) -> dict[str, Any]:
        return self._intrinsic.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._intrinsic.load_state_dict(state)

    def _transitions(self, trials: Sequence[Trajectory]) -> Transitions:
        obs = concatenate([{key: trial.obs[key][:-1] for key in self._spec.obs} for trial in trials])
        next_obs = concatenate([{key: trial.obs[key][1:] for key in self._spec.obs} for trial in trials])
        return Transitions(obs, np.concatenate([trial.steps["action"] for trial in trials]), next_obs)


def _paid(trials: Sequence[Trajectory]) -> np.ndarray:
    return np.concatenate([trial.steps.get(PAID, np.ones(len(trial), bool)) for trial in trials])


def _named(metrics: Metrics) -> Metrics:
    return {f"bonus/{name}": value for name, value in metrics.items()}
