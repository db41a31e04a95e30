"""Each kind of policy, taken apart into a `Network`. The policy itself is of no use afterwards."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from outrider.core.errors import InputError
from outrider.core.spec import ActionSpec, Spec
from outrider.nets.action_scale import ActionScale
from outrider.nets.encoders import Encoder, EncoderSettings, Normaliser
from outrider.nets.heads import CategoricalHead, GaussianHead, Head
from outrider.nets.layers import ACTIVATIONS, Bf16, Tensors, array, in_bf16
from outrider.nets.mlp import MLP
from outrider.nets.tracing import constant
from outrider.nets.vpt import VPT, Socket, VPTMemory
from outrider.policies.actor_critic import ActorCritic
from outrider.policies.adapters.network import Network
from outrider.policies.q_network import QPolicy, values_of
from outrider.policies.sac_networks import LOG_STD_RANGE, SquashedPolicy


def from_vpt(vpt: VPT, image: str, bf16: Bf16 = False) -> Network:
    stacks, dense = vpt.encoder
    return _around_blocks([_ImageStage(image, stacks, bf16), dense], vpt.memory, [], vpt.head)


def from_actor_critic(policy: ActorCritic) -> Network:
    before_head: list[nn.Module] = [] if isinstance(policy.to_action, nn.Identity) else [policy.to_action]
    return _from_parts(policy.normaliser, policy.actor.encoder, policy.actor.memory, before_head, policy.head)


def from_q_policy(policy: QPolicy, spec: ActionSpec, temperature: float) -> Network:
    head = _BoltzmannHead(policy.network.head, spec, temperature)
    return _from_parts(policy.normaliser, policy.network.encoder, policy.network.memory, [], head)


def from_squashed_policy(policy: SquashedPolicy) -> Network:
    return _from_parts(policy.normaliser, policy.encoder, policy.memory, [], _SquashedHead(policy))


def correction_network(spec: Spec, std: float) -> Network:
    """A new network whose output is zero, to correct a policy that cannot be taken apart."""
    encoder = Encoder(spec, EncoderSettings())
    action = spec.action
    if action.kind == "mixed":
        raise InputError("Mixed actions can be fine-tuned only from a base of ppo, rnd, bc or finetune.")
    head: Head
    if action.kind == "box":
        head = GaussianHead(encoder.width, action, float(np.log(std)))
        nn.init.zeros_(head.mean.weight)
    else:
        head = CategoricalHead(encoder.width, action)
        nn.init.zeros_(head.logits.weight)
    return Network([encoder], None, [], head, encoder.width)


def _from_parts(
    normaliser: Normaliser,
    encoder: Encoder,
    memory: Any,
    before_head: list[nn.Module],
    head: Head,
) -> Network:
    width = (memory or encoder).width
    stages = _stages(normaliser, encoder)
    if isinstance(memory, VPTMemory):
        front = [stage for stage in stages if not isinstance(stage, Socket)]
        return _around_blocks(front, memory, before_head, head)
    if memory or before_head:
        return Network(stages, memory, [*before_head, Socket(width)], head, width)
    return _memoryless(stages, head, width)


def _around_blocks(front: list[nn.Module], memory: VPTMemory, final: list[nn.Module], head: Head) -> Network:
    return Network([*front, memory.entry], memory.core, [memory.final, *final], head, memory.width)


def _memoryless(stages: list[nn.Module], head: Head, width: int) -> Network:
    last = max(len(stages) - 2, 1)
    return Network(stages[:last], None, stages[last:], head, width)


def _stages(normaliser: Normaliser, encoder: Encoder) -> list[nn.Module]:
    """The trunks, then each dense layer with a socket after it."""
    dense = encoder.dense
    encoder.dense = MLP((), dense.activation)
    stages: list[nn.Module] = [nn.Sequential(normaliser, encoder)]
    for layer in dense.linears:
        stages += [_DenseStage(layer, dense.activation), Socket(layer.out_features)]
    return stages if dense.linears else [*stages, Socket(encoder.width)]


class _ImageStage(nn.Module):
    def __init__(self, key: str, stacks: nn.Module, bf16: Bf16) -> None:
        super().__init__()
        self._key = key
        self._bf16 = bf16
        self.stacks = stacks

    def forward(self, obs: Tensors) -> Tensor:
        image = obs[self._key]
        if self._bf16 is not True:
            return self.stacks(image)
        with in_bf16(True, image.device):
            return self.stacks(image).float()


class _DenseStage(nn.Module):
    def __init__(self, linear: nn.Module, activation: str) -> None:
        super().__init__()
        self.linear = linear
        self._activation = activation

    def forward(self, x: Tensor) -> Tensor:
        return ACTIVATIONS[self._activation](self.linear(x))


class _BoltzmannHead(CategoricalHead):
    def __init__(self, values: nn.Module, spec: ActionSpec, temperature: float) -> None:
        nn.Module.__init__(self)
        self.values = values
        self.spec = spec
        self._temperature = temperature

    def forward(self, features: Tensor) -> Tensor:
        return values_of(self.values(features), self.values.atoms) / self._temperature  # type: ignore[arg-type]


class _SquashedHead(GaussianHead):
    """PPO scores the draw before its tanh, which changes neither a probability ratio nor a divergence."""

    def __init__(self, policy: SquashedPolicy) -> None:
        nn.Module.__init__(self)
        self.outputs = policy.head
        self._centre = array(policy.centre)
        self._radius = array(policy.radius)
        self.scale = ActionScale()

    def forward(self, features: Tensor) -> Tensor:
        mean, log_std = self.outputs(features).chunk(2, dim=-1)
        return torch.cat([mean, log_std.clamp(*LOG_STD_RANGE)], dim=-1)

    def squash(self, drawn: np.ndarray) -> np.ndarray:
        return self._centre + self._radius * np.tanh(drawn)

    def mode(self, parameters: Tensor, mask: Tensor | None) -> Tensor:
        """Squashed already."""
        return constant(self._centre) + constant(self._radius) * super().mode(parameters, mask).tanh()
