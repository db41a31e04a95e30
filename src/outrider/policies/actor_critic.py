"""PPO's policy: a distribution over actions, and one value for each reward stream."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from outrider.core.protocols import Carry, Decision, named, within
from outrider.core.settings import group, setting
from outrider.core.spec import MASK, Spec
from outrider.core.step import Arrays, Step, select
from outrider.nets.distributions import CategoricalHead, GaussianHead
from outrider.nets.encoders import Encoder, EncoderSettings, Normaliser, has_images
from outrider.nets.layers import Module, Tensors, array, orthogonal, tensors
from outrider.nets.memory import MemorySettings, make_memory
from outrider.viz.mind import Mind


@dataclass(frozen=True)
class ActorCriticSettings(EncoderSettings):
    shared: Literal["auto"] | bool = setting("auto", "one network for actor and critic; auto is yes for images")
    memory: MemorySettings = group(MemorySettings(), "memory after the encoder")
    residual_heads: bool = setting(False, "a residual layer before each head, as in RND")
    log_std: float = setting(0.0, "initial log standard deviation of continuous actions, in half ranges")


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


class _ResidualLayer(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x).relu()


class ActorCritic(Module):
    """`shift`, if given, maps observations to an amount added to the logits, and is not trained by PPO."""

    def __init__(
        self, spec: Spec, settings: ActorCriticSettings, streams: int = 1, shift: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.is_recurrent = settings.memory.kind != "none"
        self.normaliser = Normaliser(spec, settings.normalise)
        self.actor = Tower("actor", spec, settings)
        shared = has_images(spec) if settings.shared == "auto" else settings.shared
        self.critic = None if shared else Tower("critic", spec, settings)
        width = self.actor.width
        self.to_action, self.to_value = (
            orthogonal(_ResidualLayer(width, width), 0.1) if settings.residual_heads else nn.Identity() for _ in "av"
        )
        is_box = spec.action.kind == "box"
        self.head = (
            GaussianHead(width, spec.action, settings.log_std) if is_box else CategoricalHead(width, spec.action)
        )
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
        encoder, head = self.actor.encoder, self.head
        if self._is_plain and encoder.suits_host(len(step.first)):
            extras = {"distribution": head.on_host(encoder.on_host(self.normaliser.on_host(step.obs)))}
        else:
            extras, carry = self._distribution(carry, step)
        return Decision(head.sample(extras["distribution"], step.obs.get(MASK), rng), carry, extras)  # type: ignore[arg-type]

    @torch.no_grad()
    def explain(self, carry: Carry, step: Step, decision: Decision) -> Mind:
        first = torch.from_numpy(step.first[None]).to(self.device)
        values = self(tensors(step.obs, self.device), first, carry)[1][0].tolist()
        extras, mask = select(decision.extras, 0), select(step.obs, 0).get(MASK)
        bars = self.head.describe(extras["distribution"], mask)  # type: ignore[arg-type]
        shift = {"action bonus": extras["shift"]} if self.shift else {}
        return Mind(dict(zip(("value", "bonus value"), values, strict=False)), bars | shift)

    @torch.no_grad()
    def _distribution(self, carry: Carry, step: Step) -> tuple[Arrays, Carry]:
        raw = tensors(step.obs, self.device)
        obs, first = self.normaliser(raw), torch.from_numpy(step.first[None]).to(self.device)
        features, next_carry = self.actor(obs, first, carry)
        if self.is_recurrent and self.critic:  # its memory has to keep up
            next_carry |= self.critic(obs, first, carry)[1]
        extras = {"distribution": array(self.head(self.to_action(features)))}
        if self._notes_values:
            extras["value"] = array(self.value_head(self.to_value(features)))
        if self.shift:
            extras["shift"] = array(self.shift(raw))
            extras["distribution"] = extras["distribution"] + extras["shift"]
        return extras, next_carry

    def forward(self, obs: Tensors, first: Tensor, carry: Carry) -> tuple[Tensor, Tensor]:
        """The distribution's parameters, unshifted, and the values [N, streams] for N = T * B observations."""
        obs = self.normaliser(obs)
        features = self.actor(obs, first, carry)[0]
        critic_features = self.critic(obs, first, carry)[0] if self.critic else features
        return self.head(self.to_action(features)), self.value_head(self.to_value(critic_features))

    @torch.no_grad()
    def values(self, obs: Tensors, first: Tensor, carry: Carry, finals: Tensors, last: Tensor) -> tuple[Tensor, Tensor]:
        """The values of `obs` [T + 1, E, streams], and of where each step led [T, E, streams].

        A final observation is valued with the memory of its own episode.
        """
        tower = self.critic or self.actor
        features = self._encode(tower, {key: value.flatten(0, 1) for key, value in obs.items()}).unflatten(
            0, first.shape
        )
        final_features = self._encode(tower, finals) if finals else features[0, :0]
        if self.is_recurrent:
            ends = last.any(dim=1).nonzero().flatten().tolist()
            finals_at = iter(final_features.split(last[ends].sum(dim=1).tolist()))
            pieces, final_pieces = [], []
            for begin, end in zip([0, *(t + 1 for t in ends)], [*(t + 1 for t in ends), len(first)], strict=True):
                piece, carry = tower.remember(features[begin:end].flatten(0, 1), first[begin:end], carry)
                pieces.append(piece)
                if end < len(first):
                    ended = last[end - 1]
                    memory = {key: value[ended] for key, value in carry.items()}
                    final_pieces.append(tower.remember(next(finals_at), ~ended[ended][None], memory)[0])
            features = torch.cat(pieces).unflatten(0, first.shape)
            final_features = torch.cat(final_pieces) if final_pieces else features[0, :0]
        values = self.value_head(self.to_value(features))
        next_values = values[1:].clone()
        next_values[last] = self.value_head(self.to_value(final_features))
        return values, next_values

    @torch.no_grad()
    def values_given(self, noted: Tensor, obs: Tensors, finals: Tensors, last: Tensor) -> tuple[Tensor, Tensor]:
        """The same, where `act` has noted all but those of the newest observations and the final ones."""
        rest = {key: torch.cat([value[-1], finals[key]]) if finals else value[-1] for key, value in obs.items()}
        rest_values, count = self.value_head(self.to_value(self._encode(self.actor, rest))), last.shape[1]
        values = torch.cat([noted, rest_values[None, :count]])
        next_values = values[1:].clone()
        next_values[last] = rest_values[count:]
        return values, next_values

    def _encode(self, tower: Tower, obs: Tensors, chunk: int = 512) -> Tensor:
        """In chunks, so that a rollout of images is never held as floats all at once."""
        parts = zip(*(value.split(chunk) for value in obs.values()), strict=True)
        return torch.cat([tower.encoder(self.normaliser(dict(zip(obs, part, strict=True)))) for part in parts])
