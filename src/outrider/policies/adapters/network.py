"""Any policy's network in one form, and copies of it that train a few tensors and share the rest."""

import copy
from collections.abc import Iterator
from itertools import islice

import numpy as np
from torch import Tensor, nn

from outrider.core.protocols import Carry
from outrider.nets.heads import Head
from outrider.nets.layers import Module, Tensors, orthogonal
from outrider.nets.vpt import Socket
from outrider.policies.adapters.settings import TuneSettings

FEATURES = "features"


class Adapter(nn.Module):
    """y + up(SiLU(down(y))). Unlike the original's, a new one changes nothing."""

    def __init__(self, width: int, factor: int) -> None:
        super().__init__()
        bottleneck = max(width // factor, 1)
        self.down = nn.Linear(width, bottleneck)
        self.up = nn.Linear(bottleneck, width)
        for tensor in (self.down.bias, self.up.weight, self.up.bias):
            nn.init.zeros_(tensor)

    def forward(self, y: Tensor) -> Tensor:
        return y + self.up(nn.functional.silu(self.down(y)))


class Network(Module):
    """Observations pass through `front`, `memory`, `final` and `head`. Adapters go into its `Socket`s."""

    def __init__(
        self,
        front: list[nn.Module],
        memory: nn.Module | None,
        final: list[nn.Module],
        head: Head,
        width: int,
    ) -> None:
        super().__init__()
        self.front = nn.Sequential(*front)
        self.memory = memory
        self.final = nn.Sequential(*final)
        self.head = head
        self.width = width
        self.value_head: nn.Module = nn.Identity()
        self.frozen_stages = len(front)
        """How many stages of `front` are frozen, so that their output can be kept."""

    def initial(self, count: int) -> Carry:
        return self.memory.initial(count) if self.memory else {}  # type: ignore[operator]

    def frozen_features(self, obs: Tensors) -> Tensors:
        """The observations, taken as far as no trained tensor is met."""
        if not self.frozen_stages:
            return obs
        return {FEATURES: _through(islice(self.front, self.frozen_stages), obs)}

    def encode(self, frozen: Tensors, stages_done: int | None = None) -> Tensor:
        """The rest of `front`. With `stages_done`, the frozen features come from a copy that was frozen that far."""
        if stages_done is None:
            stages_done = self.frozen_stages
        return _through(islice(self.front, stages_done, None), frozen[FEATURES] if stages_done else frozen)

    def remember(self, features: Tensor, first: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        """Features are [T * B, width], time first, in and out; `first` is [T, B]."""
        if self.memory is None:
            return features, {}
        features, carry = self.memory(features.unflatten(0, first.shape), first, carry)
        return features.flatten(0, 1), carry

    def forward(
        self, frozen: Tensors, first: Tensor, carry: Carry, stages_done: int | None = None
    ) -> tuple[Tensor, Carry]:
        """What the heads read."""
        features, carry = self.remember(self.encode(frozen, stages_done), first, carry)
        return self.final(features), carry

    def env_action(self, chosen: np.ndarray) -> np.ndarray:
        """The environment's action for a draw from the head."""
        return self.head.squash(chosen) if hasattr(self.head, "squash") else chosen  # type: ignore[operator]

    def trained(self) -> dict[str, nn.Parameter]:
        return {name: tensor for name, tensor in self.named_parameters() if tensor.requires_grad}

    def tuned(self, tune: TuneSettings) -> "Network":
        """A copy with a new value head. Only the tensors that `tune` trains are its own."""
        own = {id(tensor) for part in self._parts_to_train(tune) for tensor in part.parameters()}
        shared = {id(tensor): tensor for tensor in self.parameters() if id(tensor) not in own}
        tuned = copy.deepcopy(self, dict(shared))
        for tensor in tuned.parameters():
            tensor.requires_grad_(id(tensor) not in shared)
        if tune.adapters:
            for socket in [layer for layer in tuned.modules() if isinstance(layer, Socket)]:
                socket.append(Adapter(socket.width, tune.factor))
        tuned.value_head = orthogonal(nn.Linear(self.width, 1), 0.0)  # the base's features may have any scale
        is_trained = [any(tensor.requires_grad for tensor in stage.parameters()) for stage in tuned.front]
        tuned.frozen_stages = [*is_trained, True].index(True)
        return tuned.to(self.device)

    def _parts_to_train(self, tune: TuneSettings) -> list[nn.Module]:
        if tune.full:
            return [self]
        parts: list[nn.Module] = []
        if tune.norms:
            parts += [layer for layer in self.modules() if isinstance(layer, nn.LayerNorm)]
        if tune.transformer and self.memory is not None:
            parts.append(self.memory)
        if tune.transformer or tune.final_layer:
            parts.append(self.final)
        if tune.transformer or tune.policy_head:
            parts.append(self.head)
        return parts


def _through(stages: Iterator[nn.Module], x: Tensors | Tensor) -> Tensor:
    for stage in stages:
        x = stage(x)
    return x  # type: ignore[return-value]
