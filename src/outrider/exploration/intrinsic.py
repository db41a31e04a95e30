"""From any measure of novelty to an intrinsic reward, for the learners of rollouts and of replays alike.

The reward is novelty times an episodic factor, scaled. The factor depends on the episode so far, so it is found once,
when a step is played, and a replay keeps it. Novelty is measured anew whenever a step is learnt from.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import torch

from outrider.collection.reward_scale import RewardScale
from outrider.collection.rollout import Rollout
from outrider.core.errors import InputError
from outrider.core.imports import names_code, resolve
from outrider.core.own_parts import made
from outrider.core.protocols import Metrics, Stateful
from outrider.core.spec import FEEDBACK, Spec
from outrider.core.step import Arrays, Transitions, select
from outrider.exploration.constant import ConstantBonus
from outrider.exploration.distillation import DistillationBonus, Epochs, StateNovelty
from outrider.exploration.e3b import E3B
from outrider.exploration.gate import EpisodicGate
from outrider.exploration.icm import ICM
from outrider.exploration.ngu import NGU
from outrider.exploration.noveld import NovelD
from outrider.exploration.settings import OF_NETWORKS, BonusSettings
from outrider.exploration.symbols import NewSymbols
from outrider.exploration.tolerant_gate import TolerantGate, measured_entries

EPISODIC = "bonus_episodic"
"""The column of a replay that keeps the episodic factor."""
_BY_NAME: dict[str, Callable[..., Any]] = {"noveld": NovelD, "e3b": E3B, "ngu": NGU, "icm": ICM}


class Bonus(Stateful, Protocol):
    """A measure of novelty. Your own is made by `factory(spec, device, **kwargs)`.

    One that keeps state within an episode also has `episodic(rollout)`, which gives a factor [T, E] on the novelty.
    It sees every step once and in order. Column e is environment e, whose episode starts where `rollout.first` says.
    """

    def observe(self, obs: Arrays) -> None:
        """Observations [N, ...] as they are met, those of the warm-up too: for normalising inputs."""

    def novelty(self, batch: Transitions) -> np.ndarray:
        """[N], on any scale. This must change nothing."""

    def update(self, batch: Transitions) -> Metrics:
        """Learn from transitions, so that they become familiar."""


def make_intrinsic_reward(
    spec: Spec, settings: BonusSettings, device: torch.device, rng: np.random.Generator, passes: Epochs | None = None
) -> "IntrinsicReward":
    bonus: Bonus
    if settings.kind == "constant":
        bonus = ConstantBonus()
    elif settings.kind == "symbols":
        bonus = NewSymbols(spec)
    elif settings.kind in _BY_NAME:
        of_networks = {name: getattr(settings, name) for name in OF_NETWORKS}
        bonus = _BY_NAME[settings.kind](novel_part(spec), device, passes, **of_networks)
    elif not names_code(settings.kind):
        bonus = DistillationBonus(StateNovelty(spec, settings).to(device), settings, passes or Epochs(), rng)
    else:
        bonus = made(resolve(settings.kind), settings.kind, settings.kwargs, spec, device)
    for method in ("observe", "novelty", "update", "state_dict", "load_state_dict"):
        if not hasattr(bonus, method):
            raise InputError(f"The bonus from {settings.kind} has no method {method!r}.")
    return IntrinsicReward(bonus, spec, settings)


def novel_part(spec: Spec) -> Spec:
    """What a bonus looks at in a trial. The previous action and reward, or the clock, do not make a state new."""
    return replace(spec, obs={key: entry for key, entry in spec.obs.items() if key != FEEDBACK})


class IntrinsicReward:
    """The figures that it returns are named as a run logs them."""

    def __init__(self, bonus: Bonus, spec: Spec, settings: BonusSettings) -> None:
        self.bonus = bonus
        self.spec = spec
        self._settings = settings
        self._gate = _gate_for(novel_part(spec), settings.tolerance) if settings.gate else None
        self._scale = RewardScale(settings.gamma, settings.scale_steps)

    def observe(self, obs: Arrays, is_warm_up: bool) -> None:
        if is_warm_up or self._settings.whiten != "never":
            self.bonus.observe(obs)

    def episodic(self, rollout: Rollout) -> np.ndarray:
        """The factor [T, E] from the gate and from the bonus itself. It must see every rollout, once and in order."""
        shape = rollout.reward.shape
        factor = self._gate(rollout).astype(np.float32) if self._gate else np.ones(shape, np.float32)
        if hasattr(self.bonus, "episodic"):
            factor *= _checked(self.bonus.episodic(rollout), shape, "episodic", "each step and environment")
        return factor

    def fresh_rewards(self, rollout: Rollout, episodic: np.ndarray) -> tuple[np.ndarray, Metrics]:
        """The reward [T, E] of new experience, not yet weighted, and figures about it. The scale takes it in."""
        is_paid = episodic != 0
        novelty = np.zeros(episodic.shape, np.float32)
        figures = {}
        if is_paid.any():  # most steps of a gated run are not, and need no network
            novelty[is_paid] = raw = self._novelty(_among(rollout.transitions, is_paid))
            figures = {"raw_mean": raw.mean(), "raw_std": raw.std(), "raw_max": raw.max()}
        if self._settings.rise:
            novelty = self._novelty_rise(novelty, self._novelty_before(rollout, novelty, is_paid))
        reward = self._scale(novelty * episodic)
        figures |= {"paid_share": is_paid.mean(), "scaled_mean": reward.mean(), "scaled_max": reward.max()}
        return reward, _named(figures)

    def replayed_rewards(self, batch: Transitions, episodic: np.ndarray) -> np.ndarray:
        """The weighted reward [N] that old transitions earn now. This changes nothing."""
        novelty = self._novelty(batch)
        if self._settings.rise:
            novelty = self._novelty_rise(novelty, self._novelty(batch._replace(next_obs=batch.obs)))
        return self._settings.weight * self._scale.apply(novelty) * episodic

    def learn(self, batch: Transitions) -> Metrics:
        return _named(self.bonus.update(batch))

    def state_dict(self) -> dict[str, Any]:
        gate = self._gate.state_dict() if self._gate else None
        return {"bonus": self.bonus.state_dict(), "scale": self._scale.state_dict(), "gate": gate}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.bonus.load_state_dict(state["bonus"])
        self._scale.load_state_dict(state["scale"])
        if self._gate:
            self._gate.load_state_dict(state["gate"])

    def _novelty(self, batch: Transitions) -> np.ndarray:
        return _checked(self.bonus.novelty(batch), (len(batch.action),), "novelty", "each transition")

    def _novelty_rise(self, novelty: np.ndarray, before: np.ndarray) -> np.ndarray:
        return np.maximum(novelty - self._settings.rise * before, 0)

    def _novelty_before(self, rollout: Rollout, novelty: np.ndarray, is_paid: np.ndarray) -> np.ndarray:
        """Of the state that each paid step left: the previous step's, except where there is none at hand."""
        before = np.roll(novelty, 1, axis=0)
        is_at_hand = np.roll(is_paid, 1, axis=0) & ~rollout.first[:-1]
        is_at_hand[0] = False
        if (unknown := is_paid & ~is_at_hand).any():
            obs = select(rollout.acted_obs, unknown)
            before[unknown] = self._novelty(Transitions(obs, rollout.action[unknown], obs))
        return before


def _gate_for(spec: Spec, tolerance: float) -> Any:
    return TolerantGate(spec, tolerance) if tolerance and measured_entries(spec) else EpisodicGate(spec)


def _among(batch: Transitions, is_chosen: np.ndarray) -> Transitions:
    if is_chosen.all():  # frames are not copied for nothing
        return batch
    rows = np.flatnonzero(is_chosen)
    return Transitions(select(batch.obs, rows), batch.action[rows], select(batch.next_obs, rows))


def _checked(answer: Any, shape: tuple[int, ...], method: str, rows: str) -> np.ndarray:
    numbers = np.asarray(answer, np.float32)
    if numbers.shape != shape:
        raise InputError(f"A bonus's {method} must give one number for {rows}, {shape}, not {numbers.shape}.")
    return numbers


def _named(metrics: Metrics) -> Metrics:
    return {f"bonus/{name}": value for name, value in metrics.items()}
