"""From any measure of novelty to an intrinsic reward: gated, scaled, and with its statistics kept up."""

from typing import Any, Protocol

import numpy as np
import torch

from outrider.collection.reward_scale import RewardScale
from outrider.collection.rollout import Rollout, Transitions
from outrider.core.errors import InputError
from outrider.core.imports import names_code, resolve
from outrider.core.protocols import Metrics, Stateful
from outrider.core.spec import Spec
from outrider.core.step import Arrays, select
from outrider.exploration.constant import ConstantBonus
from outrider.exploration.distillation import DistillationBonus, Epochs, StateNovelty
from outrider.exploration.gate import EpisodicGate
from outrider.exploration.settings import BonusSettings


class Bonus(Stateful, Protocol):
    """A measure of novelty. Your own is made by `factory(spec, device)`."""

    def observe(self, obs: Arrays) -> None:
        """Observations [N, ...] as they are met, those of the warm-up too: for normalising inputs."""

    def novelty(self, batch: Transitions) -> np.ndarray:
        """[N], on any scale. This must change nothing."""

    def update(self, batch: Transitions) -> Metrics:
        """Learn from transitions, so that they become familiar."""


def make_bonus(
    spec: Spec, settings: BonusSettings, passes: Epochs, device: torch.device, rng: np.random.Generator
) -> Bonus:
    if settings.kind == "constant":
        return ConstantBonus()
    if not names_code(settings.kind):
        return DistillationBonus(StateNovelty(spec, settings).to(device), settings, passes, rng)
    bonus = resolve(settings.kind)(spec, device)
    for method in ("observe", "novelty", "update", "state_dict", "load_state_dict"):
        if not hasattr(bonus, method):
            raise InputError(f"The bonus from {settings.kind} has no method {method!r}.")
    return bonus


class IntrinsicReward:
    def __init__(self, bonus: Bonus, spec: Spec, count: int, settings: BonusSettings) -> None:
        self.bonus = bonus
        self._rise = settings.rise
        self._gate = EpisodicGate(spec, count) if settings.gate else None
        self._scale = RewardScale(count, settings.gamma)

    def paid(self, rollout: Rollout) -> np.ndarray:
        """bool [T, E]: the steps that the gate lets through. It must see every rollout, once and in order."""
        return self._gate(rollout) if self._gate else np.ones(rollout.reward.shape, bool)

    def replayed_rewards(self, batch: Transitions) -> np.ndarray:
        """The scaled reward [N] that old transitions would earn now, before the gate. This changes nothing."""
        return self._scale.apply(self._unscaled(batch))

    def __call__(self, rollout: Rollout, paid: np.ndarray) -> tuple[np.ndarray, Metrics]:
        """The scaled reward [T, E] of the next stretch of experience, and figures about it."""
        novelty = self._novelty(rollout.transitions).reshape(rollout.reward.shape)
        metrics = {"raw_mean": novelty.mean(), "raw_std": novelty.std(), "raw_max": novelty.max()}
        if self._rise:
            novelty = self._novelty_rise(novelty, self._novelty_before(rollout, novelty))
        reward = self._scale(novelty * paid)
        return reward, metrics | {"paid_share": paid.mean(), "scaled_mean": reward.mean(), "scaled_max": reward.max()}

    def observe_trials(self, batch: Transitions, paid: np.ndarray) -> Metrics:
        """As a call does, for transitions that follow one another in one line, as those of whole trials do."""
        novelty = self._unscaled(batch)
        reward = self._scale((novelty * paid)[:, None])
        return {"raw_mean": novelty.mean(), "paid_share": paid.mean(), "scaled_mean": reward.mean()}

    def state_dict(self) -> dict[str, Any]:
        gate = self._gate.state_dict() if self._gate else None
        return {"bonus": self.bonus.state_dict(), "scale": self._scale.state_dict(), "gate": gate}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.bonus.load_state_dict(state["bonus"])
        self._scale.load_state_dict(state["scale"])
        if self._gate:
            self._gate.load_state_dict(state["gate"])

    def _novelty(self, batch: Transitions) -> np.ndarray:
        novelty = np.asarray(self.bonus.novelty(batch), np.float32)
        if novelty.shape != (len(batch.action),):
            raise InputError(
                f"A bonus must give one novelty for each of {len(batch.action)} transitions, not {novelty.shape}."
            )
        return novelty

    def _unscaled(self, batch: Transitions) -> np.ndarray:
        novelty = self._novelty(batch)
        if not self._rise:
            return novelty
        return self._novelty_rise(novelty, self._novelty(batch._replace(next_obs=batch.obs)))

    def _novelty_rise(self, novelty: np.ndarray, before: np.ndarray) -> np.ndarray:
        return np.maximum(novelty - self._rise * before, 0)

    def _novelty_before(self, rollout: Rollout, novelty: np.ndarray) -> np.ndarray:
        """Of the state that each step left: the previous step's, except where there is none at hand."""
        before = np.roll(novelty, 1, axis=0)
        unknown = rollout.first[:-1].copy()
        unknown[0] = True
        obs = select(rollout.acted_obs, unknown)
        before[unknown] = self._novelty(Transitions(obs, rollout.action[unknown], obs))
        return before
