"""SAC's actor and critics. Inside them, actions lie between -1 and 1 on every axis."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from outrider.core.errors import InputError
from outrider.core.protocols import Carry, Decision
from outrider.core.settings import group, setting
from outrider.core.spec import Spec
from outrider.core.step import Step
from outrider.nets import host
from outrider.nets.encoders import Encoder, EncoderSettings, Normaliser, has_images
from outrider.nets.layers import Module, array, orthogonal, tensors
from outrider.nets.memory import MemorySettings, make_memory
from outrider.nets.stacked import StackedMLP
from outrider.nets.tracing import TracedStep
from outrider.policies.recurrent import (
    ReplayedMemorySettings,
    features_of,
    remember_histories,
    remember_step,
    remember_traced,
)
from outrider.replay.batches import Histories, Observations
from outrider.viz.mind import Mind

LOG_STD_RANGE = (-20.0, 2.0)


@dataclass(frozen=True)
class FeedForwardSACSettings(EncoderSettings):
    critics: int = setting(2, "number of critics, whose minimum is used", least=1)
    critic_hidden: tuple[int, ...] = setting((256, 256), "hidden layers of each critic", least=1)
    reach: float = setting(10.0, "half the range given to an action whose bound is infinite", above=0)


@dataclass(frozen=True)
class SACNetworkSettings(FeedForwardSACSettings):
    """For a method that replays sequences, and so can train a memory."""

    memory: ReplayedMemorySettings = group(
        ReplayedMemorySettings(), "memory after the encoder; the critics have their own"
    )


class SquashedPolicy(Module):
    """Called on observations, gives the mean and log standard deviation of the action before its tanh."""

    centre: Tensor
    radius: Tensor

    def __init__(self, spec: Spec, settings: FeedForwardSACSettings) -> None:
        super().__init__()
        if spec.action.kind != "box":
            other = "dqn" if spec.action.kind == "discrete" else "ppo"
            raise InputError(f"SAC needs Box actions, and these are {spec.action.kind}. Try {other}.")
        self.spec = spec
        self.normaliser = Normaliser(spec, settings.normalise, settings.whiten_images)
        self.encoder = Encoder(spec, settings)
        self.memory = make_memory(self.encoder.width, _memory_of(settings))
        self.head = orthogonal(nn.Linear((self.memory or self.encoder).width, 2 * spec.action.width), gain=0.01)
        self._low, self._high = finite_bounds(np.array(spec.action.low), np.array(spec.action.high), settings.reach)
        for name, value in {"centre": self._high + self._low, "radius": self._high - self._low}.items():
            self.register_buffer(name, torch.tensor(value / 2, dtype=torch.float32), persistent=False)

    def forward(self, obs: Observations) -> tuple[Tensor, Tensor]:
        mean, log_std = self.head(features_of(self.encoder, self.memory, obs)).chunk(2, dim=-1)
        return mean, log_std.clamp(*LOG_STD_RANGE)

    def unit_actions(self, action: Tensor) -> Tensor:
        """The environment's actions as the networks know them. What lay beyond a bound was executed at it."""
        return ((action - self.centre) / self.radius.clamp(min=1e-12)).clamp(-1, 1)

    def initial(self, count: int) -> Carry:
        return self.memory.initial(count) if self.memory else {}

    def act(self, carry: Carry, step: Step, rng: np.random.Generator | None) -> Decision:
        unsquashed, log_std, carry = self._gaussian(carry, step)
        if rng is not None:
            unsquashed = unsquashed + np.exp(log_std) * rng.standard_normal(unsquashed.shape)
        share_of_range = (np.tanh(unsquashed) + 1) / 2
        action = self._low + share_of_range * (self._high - self._low)
        return Decision(action.astype(np.float32), carry, {})

    def act_traced(self, carry: Carry, step: TracedStep) -> tuple[Tensor, Carry]:
        features, carry = remember_traced(self.memory, self.encoder(self.normaliser(step.obs)), step, carry)
        mean, _ = self.head(features).chunk(2, dim=-1)
        return self.centre + self.radius * mean.tanh(), carry

    def explain(self, carry: Carry, step: Step, decision: Decision) -> Mind:
        """The critics are no part of a policy, so there is no value to show."""
        _, log_std, _ = self._gaussian(carry, step)
        return Mind(bars={"action": decision.action[0], "spread before tanh": np.exp(log_std[0])})

    def _gaussian(self, carry: Carry, step: Step) -> tuple[np.ndarray, np.ndarray, Carry]:
        """The mean and log standard deviation [N, A] at this step, and the next carry."""
        if self.memory is None and self.encoder.suits_host(len(step.first)):
            outputs = host.linear(self.head, self.encoder.on_host(self.normaliser.on_host(step.obs)))
        else:
            with torch.no_grad():
                features = self.encoder(self.normaliser(tensors(step.obs, self.device)))
                features, carry = remember_step(self.memory, features, step.first, carry)
                outputs = array(self.head(features))
        mean, log_std = outputs.reshape(len(outputs), 2, -1).swapaxes(0, 1)
        return mean, log_std.clip(*LOG_STD_RANGE), carry


class Critics(nn.Module):
    """An ensemble that runs as one batched product, on one encoder, which is empty for plain vectors.

    With a memory, the critics share one that is not the actor's, and see the present observation beside its output
    (Ni et al. 2022, arXiv 2110.05038).
    """

    def __init__(self, spec: Spec, settings: FeedForwardSACSettings) -> None:
        super().__init__()
        if _memory_of(settings).kind == "none":
            settings = replace(settings, hidden=(256,) if has_images(spec) else ())
        self.encoder = Encoder(spec, settings)
        self.memory = make_memory(self.encoder.width, _memory_of(settings))
        inputs = self.encoder.width + (self.memory.width if self.memory else 0) + spec.action.width
        self.ensemble = StackedMLP(settings.critics, (inputs, *settings.critic_hidden, 1), bf16=settings.bf16 is True)

    def features(self, obs: Observations) -> Tensor:
        if not isinstance(obs, Histories):
            return self.encoder(obs)
        encoded = self.encoder(obs.obs)
        return torch.cat([encoded[obs.rows], remember_histories(self.memory, encoded, obs)], dim=-1)

    def forward(self, features: Tensor, action: Tensor, frozen: bool = False) -> Tensor:
        """Values [critics, ..., N] of encoded observations [N, width] and actions [..., N, A]."""
        joined = torch.cat([features.expand(*action.shape[:-1], -1), action], dim=-1)
        return self.ensemble(joined.flatten(0, -2), frozen).view(-1, *action.shape[:-1])


def _memory_of(settings: FeedForwardSACSettings) -> MemorySettings:
    return settings.memory if isinstance(settings, SACNetworkSettings) else MemorySettings()


def finite_bounds(low: np.ndarray, high: np.ndarray, reach: float) -> tuple[np.ndarray, np.ndarray]:
    """Some environments write the largest float for no bound at all."""
    has_low = np.abs(low) < 1e30
    has_high = np.abs(high) < 1e30
    low = np.where(has_low, low, np.where(has_high, high - 2 * reach, -reach))
    return low, np.where(has_high, high, low + 2 * reach)
