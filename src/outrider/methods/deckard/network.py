"""Any policy's network in one form, and copies of it that train a few tensors and share the rest."""

import copy
from collections.abc import Iterator
from itertools import islice

import numpy as np
from torch import Tensor, nn

from outrider.core.protocols import Carry
from outrider.core.spec import Spec
from outrider.methods.deckard.settings import TuneSettings
from outrider.nets.distributions import CategoricalHead, GaussianHead
from outrider.nets.encoders import Normaliser
from outrider.nets.layers import Module, Tensors, orthogonal
from outrider.nets.vpt import Socket
from outrider.policies.actor_critic import ActorCritic

FEATURES = "features"


class Adapter(nn.Module):
    """y + up(SiLU(down(y))). Unlike the original's, a new one changes nothing."""

    def __init__(self, width: int, factor: int) -> None:
        super().__init__()
        bottleneck = max(width // factor, 1)
        self.down, self.up = nn.Linear(width, bottleneck), nn.Linear(bottleneck, width)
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
        head: CategoricalHead | GaussianHead,
        width: int,
    ) -> None:
        super().__init__()
        self.front, self.memory, self.final = nn.Sequential(*front), memory, nn.Sequential(*final)
        self.head, self.width = head, width
        self.value_head: nn.Module = nn.Identity()
        self.cut = len(front)
        """How many stages of `front` are frozen, so that their output can be kept."""

    def initial(self, count: int) -> Carry:
        return self.memory.initial(count) if self.memory else {}  # type: ignore[operator]

    def frozen(self, obs: Tensors) -> Tensors:
        """As far as no trained tensor is met."""
        return {FEATURES: _through(islice(self.front, self.cut), obs)} if self.cut else obs

    def encoder(self, kept: Tensors, cut: int | None = None) -> Tensor:
        """The rest of `front`. With `cut`, `kept` comes from a copy that was frozen that far."""
        cut = self.cut if cut is None else cut
        return _through(islice(self.front, cut, None), kept[FEATURES] if cut else kept)

    def remember(self, features: Tensor, first: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        """Features are [T * B, width], time first, in and out; `first` is [T, B]."""
        if self.memory is None:
            return features, {}
        features, carry = self.memory(features.unflatten(0, first.shape), first, carry)
        return features.flatten(0, 1), carry

    def forward(self, kept: Tensors, first: Tensor, carry: Carry, cut: int | None = None) -> tuple[Tensor, Carry]:
        """What the heads read."""
        features, carry = self.remember(self.encoder(kept, cut), first, carry)
        return self.final(features), carry

    def executed(self, chosen: np.ndarray) -> np.ndarray:
        """The environment's action for a draw from the head."""
        return self.head.squash(chosen) if hasattr(self.head, "squash") else chosen  # type: ignore[operator]

    def trained(self) -> dict[str, nn.Parameter]:
        return {name: tensor for name, tensor in self.named_parameters() if tensor.requires_grad}

    def tuned(self, tune: TuneSettings) -> "Network":
        """A copy with a new value head. Only the tensors that `tune` trains are its own."""
        switched = ((self.final, tune.final_layer), (self.head, tune.policy_head), (self, tune.full))
        parts: list[nn.Module] = [part for part, is_on in switched if is_on]
        parts += [layer for layer in self.modules() if tune.norms and isinstance(layer, nn.LayerNorm)]
        parts += [part for part in (self.memory, self.final, self.head) if tune.transformer and part is not None]
        own = {id(tensor) for part in parts for tensor in part.parameters()}
        shared = {id(tensor): tensor for tensor in self.parameters() if id(tensor) not in own}
        twin = copy.deepcopy(self, dict(shared))
        for tensor in twin.parameters():
            tensor.requires_grad_(id(tensor) not in shared)
        for socket in [layer for layer in twin.modules() if tune.adapters and isinstance(layer, Socket)]:
            socket.append(Adapter(socket.width, tune.factor))
        twin.value_head = orthogonal(nn.Linear(self.width, 1), 1.0)
        learns = [any(tensor.requires_grad for tensor in stage.parameters()) for stage in twin.front]
        twin.cut = [*learns, True].index(True)
        return twin.to(self.device)


class Tail(ActorCritic):
    """A tuned network as PPO sees it: its observations are the frozen features."""

    def __init__(self, network: Network, spec: Spec) -> None:
        Module.__init__(self)
        self.actor, self.critic, self.is_recurrent = network, None, network.memory is not None  # type: ignore[assignment]
        self.head, self.to_value, self.value_head = network.head, network.final, network.value_head  # type: ignore[assignment]
        self.normaliser = Normaliser(spec, enabled=False)
        self.to(network.device)

    def forward(self, obs: Tensors, first: Tensor, carry: Carry) -> tuple[Tensor, Tensor]:
        features = self.actor(obs, first, carry)[0]
        return self.head(features), self.value_head(features)


def _through(stages: Iterator[nn.Module], x: Tensors | Tensor) -> Tensor:
    for stage in stages:
        x = stage(x)
    return x  # type: ignore[return-value]
