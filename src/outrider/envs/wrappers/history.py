"""Wrappers that add to an observation what has just happened: the inputs of a policy that adapts in context."""

from dataclasses import replace

import numpy as np

from outrider.core.errors import InputError
from outrider.core.protocols import Envs
from outrider.core.spec import CLOCK, FEEDBACK, ActionSpec, ObsSpec
from outrider.core.step import Step
from outrider.envs.wrappers.common import Wrapper


def action_width(spec: ActionSpec) -> int:
    return len(spec.sizes) if spec.kind == "multi_binary" else spec.width


def action_rows(spec: ActionSpec, actions: np.ndarray) -> np.ndarray:
    """Actions [N, ...] as float32 [N, action_width]: choices one-hot, bits as they are, a bounded box in [-1, 1]."""
    if spec.kind == "multi_binary":
        return actions.astype(np.float32)
    if spec.kind == "mixed":
        return np.hstack(list(map(action_rows, spec.halves, spec.split(actions))))
    if spec.kind == "box":
        low, high = np.array(spec.low), np.array(spec.high)
        bounded = np.isfinite(low) & np.isfinite(high) & (low < high)
        bottom = np.where(bounded, low, -1)
        top = np.where(bounded, high, 1)
        return (2 * (actions.clip(low, high) - bottom) / (top - bottom) - 1).astype(np.float32)
    rows = np.zeros((len(actions), spec.width), np.float32)
    rows[np.arange(len(actions))[:, None], actions.reshape(len(actions), -1) + spec.offsets] = 1
    return rows


class _Addition(Wrapper):
    """Adds one vector entry, which is all zeros when an episode starts."""

    saved = ("shown",)

    def __init__(self, envs: Envs, key: str, width: int) -> None:
        super().__init__(envs)
        if key in self.spec.obs:
            raise InputError(f"The observation already has an entry {key!r}, which the settings would add. Rename it.")
        self.key = key
        self.spec = replace(self.spec, obs=self.spec.obs | {key: ObsSpec("vector", (width,))})
        self.shown = np.zeros((self.count, width), np.float32)

    def reset(self) -> Step:
        step = self.envs.reset()
        self.shown = np.zeros_like(self.shown)
        return replace(step, obs=step.obs | {self.key: self.shown})

    def step(self, actions: np.ndarray) -> Step:
        step = self.envs.step(actions)
        self.shown = self._after(actions, step).astype(np.float32)
        final_obs = step.final_obs | {self.key: self.shown[step.last]} if step.final_obs else {}
        self.shown[step.first] = 0
        return replace(step, obs=step.obs | {self.key: self.shown}, final_obs=final_obs)

    def _after(self, actions: np.ndarray, step: Step) -> np.ndarray:
        raise NotImplementedError


class Feedback(_Addition):
    """The previous reward, then the previous action (RL^2: Duan et al. 2016, arXiv 1611.02779)."""

    def __init__(self, envs: Envs) -> None:
        super().__init__(envs, FEEDBACK, 1 + action_width(envs.spec.action))

    def _after(self, actions: np.ndarray, step: Step) -> np.ndarray:
        return np.concatenate([step.reward[:, None], action_rows(self.spec.action, actions)], axis=1)


class AttemptMarks(_Addition):
    """1 if an attempt has just ended, then the share of attempts done (0 if their number is open)."""

    def __init__(self, envs: Envs, attempts: int) -> None:
        super().__init__(envs, "attempt", 2)
        self.share = 1 / attempts if attempts else 0.0

    def _after(self, actions: np.ndarray, step: Step) -> np.ndarray:
        over = step.facts.get("attempt_over", step.last)
        return np.stack([over, self.shown[:, 1] + over * self.share], axis=1)


class Clock(_Addition):
    def __init__(self, envs: Envs, horizon: int) -> None:
        super().__init__(envs, CLOCK, 1)
        self.horizon = horizon

    def _after(self, actions: np.ndarray, step: Step) -> np.ndarray:
        return (np.rint(self.shown * self.horizon) + 1) / self.horizon
