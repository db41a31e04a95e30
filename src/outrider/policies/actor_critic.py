"""PPO's policy: a distribution over actions, and one value for each reward stream."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from outrider.core.protocols import Carry, Decision, named, within
from outrider.core.settings import group, setting
from outrider.core.spec import MASK, Spec
from outrider.core.step import Arrays, Step, select
from outrider.nets.encoders import Encoder, EncoderSettings, Normaliser, has_images
from outrider.nets.heads import make_head
from outrider.nets.layers import Module, Tensors, array, on_device, orthogonal, tensors
from outrider.nets.memory import MemorySettings, make_memory
from outrider.nets.products import Linear
from outrider.nets.tracing import TracedStep
from outrider.viz.mind import Mind


@dataclass(frozen=True)
class ActorCriticSettings(EncoderSettings):
    shared: Literal["auto"] | bool = setting("auto", "one network for actor and critic; auto is yes for images")
    memory: MemorySettings = group(MemorySettings(), "memory after the encoder")
    normalise_action: bool = setting(
        True, "net.normalise also standardises the previous action, if env.feedback shows it"
    )
    residual_heads: bool = setting(False, "a residual layer before each head, as in RND")
    log_std: float = setting(0.0, "initial log standard deviation of continuous actions, in half ranges")


class Outputs(NamedTuple):
    """For N observations."""

    distribution: Tensor
    """Its parameters, such as logits."""
    value: Tensor
    """[N, streams]."""
    features: Tensor
    """[N, width]: what the actor's head reads."""


class Tower(nn.Module):
    """An encoder and its memory. Its part of the carry has keys that start with its name."""

    def __init__(self, name: str, spec: Spec, settings: ActorCriticSettings) -> None:
        super().__init__()
        self._prefix = f"{name}."
        self.encoder = Encoder(spec, settings)
        self.memory = make_memory(self.encoder.width, settings.memory)
        self.width = (self.memory or self.encoder).width

    def initial(self, count: int) -> Carry:
        return named(self._prefix, self.memory.initial(count)) if self.memory else {}

    def forward(self, obs: Tensors, first: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        return self.remember(self.encoder(obs), first, carry)

    def remember(self, features: Tensor, first: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        """Features are [T * B, width], time first, in and out; `first` is [T, B]."""
        if self.memory is None:
            return features, {}
        features, ours = self.memory(features.unflatten(0, first.shape), first, within(self._prefix, carry))
        return features.flatten(0, 1), named(self._prefix, ours)


class _ResidualLayer(Linear):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x).relu()


def _before_head(width: int, settings: ActorCriticSettings) -> nn.Module:
    return orthogonal(_ResidualLayer(width, width), 0.1) if settings.residual_heads else nn.Identity()


class ActorCritic(Module):
    """A `PPOPolicy`. `shift`, if given, maps observations to an amount added to the logits, and PPO leaves it be."""

    def __init__(
        self, spec: Spec, settings: ActorCriticSettings, streams: int = 1, shift: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.spec = spec
        self.is_recurrent = settings.memory.kind != "none"
        self.normaliser = Normaliser(spec, settings.normalise, settings.whiten_images, settings.normalise_action)
        self.actor = Tower("actor", spec, settings)
        shared = has_images(spec) if settings.shared == "auto" else settings.shared
        self.critic = None if shared else Tower("critic", spec, settings)
        self.width = width = self.actor.width
        self.to_action = _before_head(width, settings)
        self.to_value = _before_head(width, settings)
        self.head = make_head(width, spec.action, settings.log_std)
        self.value_head = orthogonal(nn.Linear(width, streams), 0.01 if settings.residual_heads else 1.0)
        self.shift = shift
        self._is_plain = not (self.is_recurrent or settings.residual_heads or shift)
        self._notes_values = shared and has_images(spec) and not self.is_recurrent

    def trained_parameters(self) -> list[nn.Parameter]:
        return [parameter for name, parameter in self.named_parameters() if not name.startswith("shift.")]

    def initial(self, count: int) -> Carry:
        return self.actor.initial(count) | (self.critic.initial(count) if self.critic else {})

    def act(self, carry: Carry, step: Step, rng: np.random.Generator | None) -> Decision:
        """Values wait for one batched pass after the rollout, unless that would repeat the convolutions."""
        encoder = self.actor.encoder
        if self._is_plain and encoder.suits_host(len(step.first)):
            features = encoder.on_host(self.normaliser.on_host(step.obs))
            extras = {"distribution": self.head.on_host(features)}
        else:
            extras, carry = self._distribution(carry, step)
        action = self.head.sample(extras["distribution"], step.obs.get(MASK), rng)  # type: ignore[arg-type]
        return Decision(action, carry, extras)

    def act_traced(self, carry: Carry, step: TracedStep) -> tuple[Tensor, Carry]:
        features, remembered = self.actor(
            self.normaliser(step.obs), step.first[None] if self.is_recurrent else None, carry
        )
        distribution = self.head(self.to_action(features))
        if self.shift:
            distribution = distribution + self.shift(step.obs)
        return self.head.mode(distribution, step.obs.get(MASK)), remembered

    @torch.no_grad()
    def explain(self, carry: Carry, step: Step, decision: Decision) -> Mind:
        first = on_device(step.first[None], self.device)
        values = self(tensors(step.obs, self.device), first, carry).value
        extras = select(decision.extras, 0)
        mask = select(step.obs, 0).get(MASK)
        bars = self.head.describe(extras["distribution"], mask)  # type: ignore[arg-type]
        shift = {"action bonus": extras["shift"]} if self.shift else {}
        return Mind(dict(zip(("value", "bonus value"), values[0].tolist(), strict=False)), bars | shift)

    @torch.no_grad()
    def _distribution(self, carry: Carry, step: Step) -> tuple[Arrays, Carry]:
        raw = tensors(step.obs, self.device)
        obs = self.normaliser(raw)
        first = on_device(step.first[None], self.device)
        features, next_carry = self.actor(obs, first, carry)
        if self.is_recurrent and self.critic:  # its memory has to keep up
            next_carry |= self.critic(obs, first, carry)[1]
        extras = {"distribution": array(self.head(self.to_action(features)))}
        if self._notes_values:
            extras["value"] = array(self.critic_head(features))
        if self.shift:
            extras["shift"] = array(self.shift(raw))
            extras["distribution"] = extras["distribution"] + extras["shift"]
        return extras, next_carry

    def forward(self, obs: Tensors, first: Tensor, carry: Carry) -> Outputs:
        """For N = T * B observations. The distribution is not shifted."""
        obs = self.normaliser(obs)
        features = self.actor(obs, first, carry)[0]
        critic_features = self.critic(obs, first, carry)[0] if self.critic else features
        return Outputs(self.head(self.to_action(features)), self.critic_head(critic_features), features)

    def score(self, distribution: Tensor, mask: Any, action: Tensor) -> tuple[Tensor, Tensor]:
        return self.head.score(distribution, mask, action)

    def update_statistics(self, obs: Arrays) -> None:
        self.normaliser.update(obs)

    def critic_features(self, obs: Tensors) -> Tensor:
        return (self.critic or self.actor).encoder(self.normaliser(obs))

    def critic_memory(self, features: Tensor, first: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        return (self.critic or self.actor).remember(features, first, carry)

    def critic_head(self, features: Tensor) -> Tensor:
        return self.value_head(self.to_value(features))
