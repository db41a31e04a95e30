"""Action values: plain or dueling, as numbers or as histograms."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from outrider.core.errors import InputError
from outrider.core.protocols import Carry, Decision
from outrider.core.settings import setting
from outrider.core.spec import MASK, Spec
from outrider.core.step import Arrays, Step
from outrider.nets import host
from outrider.nets.encoders import Encoder, EncoderSettings, Normaliser
from outrider.nets.layers import Module, Tensors, array, orthogonal, tensors
from outrider.nets.mlp import MLP
from outrider.ops.sampling import choose, uniform_actions
from outrider.ops.two_hot import histogram_mean
from outrider.viz.mind import Mind


@dataclass(frozen=True)
class QNetworkSettings(EncoderSettings):
    dueling: bool = setting(True, "Q = V + A - mean over actions of A")
    streams: tuple[int, ...] = setting((), "further hidden layers, apart for V and A if dueling", least=1)
    atoms: int = setting(0, "values are two-hot histograms over this many atoms; 0 for plain numbers", least=0)
    value_min: float = setting(-10.0, "the lowest atom")
    value_max: float = setting(10.0, "the highest atom")
    init: Literal["orthogonal", "uniform"] = setting("orthogonal", "of the dense layers; uniform is torch's default")
    epsilon: float = setting(0.05, "chance of a random action when evaluated with eval.greedy off", least=0, most=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.atoms == 1 or self.value_min >= self.value_max:
            raise InputError("A histogram needs net.atoms of 2 or more, and net.value_min below net.value_max.")


class QHead(nn.Module):
    """Features [..., inputs] to [..., A, K]: K logits over `atoms`, or with K = 1 the value itself."""

    atoms: Tensor | None

    def __init__(self, inputs: int, actions: int, settings: QNetworkSettings) -> None:
        super().__init__()
        self._shape = (-1, max(settings.atoms, 1))
        atoms = torch.linspace(settings.value_min, settings.value_max, settings.atoms) if settings.atoms else None
        self.register_buffer("atoms", atoms, persistent=False)
        sizes = (inputs, *settings.streams)

        def stream(outputs: int) -> nn.Sequential:
            hidden = MLP(sizes, "relu", activate_output=True)
            return nn.Sequential(hidden, orthogonal(nn.Linear(sizes[-1], outputs * self._shape[1]), 0.1))

        self.advantage, self.value = stream(actions), stream(1) if settings.dueling else None

    def forward(self, features: Tensor) -> Tensor:
        advantage = self.advantage(features).unflatten(-1, self._shape)
        if self.value is None:
            return advantage
        return self.value(features).unsqueeze(-2) + advantage - advantage.mean(-2, keepdim=True)


class QNetwork(nn.Module):
    """What `DQN` needs of any network: `forward` from observations to [..., A, K], and `atoms`."""

    def __init__(self, spec: Spec, settings: QNetworkSettings) -> None:
        super().__init__()
        self.encoder = Encoder(spec, settings)
        self.head = QHead(self.encoder.width, spec.action.width, settings)
        if settings.init == "uniform":
            for layer in (*self.encoder.dense.modules(), *self.head.modules()):
                if isinstance(layer, nn.Linear):
                    layer.reset_parameters()

    @property
    def atoms(self) -> Tensor | None:
        return self.head.atoms

    def forward(self, obs: Tensors) -> Tensor:
        return self.head(self.encoder(obs))


def values_of(outputs: Tensor, atoms: Tensor | None) -> Tensor:
    return outputs.squeeze(-1) if atoms is None else histogram_mean(outputs, atoms)


class QPolicy(Module):
    def __init__(self, spec: Spec, settings: QNetworkSettings) -> None:
        super().__init__()
        if spec.action.kind != "discrete":
            other = "sac" if spec.action.kind == "box" else "ppo"
            raise InputError(f"DQN needs Discrete actions, and these are {spec.action.kind}. Try {other}.")
        self._spec, self._settings = spec.action, settings
        self.normaliser, self.network = Normaliser(spec, settings.normalise), QNetwork(spec, settings)
        # Looked up once: for a small network, finding the submodules would cost a third of acting.
        encoder, (hidden, output) = self.network.encoder, self.network.head.advantage
        self._suits_host = encoder.suits_host
        self._host_path: tuple[Any, ...] = (
            self.normaliser.on_host,
            encoder.on_host,
            hidden.on_host,
            partial(host.linear, output),
        )

    def initial(self, count: int) -> Carry:
        return {}

    def act(self, carry: Carry, step: Step, rng: np.random.Generator | None) -> Decision:
        count, mask = len(step.first), step.obs.get(MASK)
        action = choose(self._preferences(step.obs, count), self._spec, mask)
        if rng is not None:
            is_random = rng.random(count) < self._settings.epsilon
            action = np.where(is_random, uniform_actions(self._spec, count, mask, rng), action)
        return Decision(action, carry, {})

    def explain(self, carry: Carry, step: Step, decision: Decision) -> Mind:
        values = np.where(step.obs.get(MASK, True), self.values(step.obs), -np.inf)[0]
        return Mind({"value": values.max()}, {"Q": values})

    @torch.no_grad()
    def values(self, obs: Arrays) -> np.ndarray:
        """Q [N, A]."""
        outputs = self.network(self.normaliser(tensors(obs, self.device)))
        return array(values_of(outputs, self.network.atoms))

    def _preferences(self, obs: Arrays, count: int) -> np.ndarray:
        """Q, or anything that ranks the actions as Q does: a plain advantage will do."""
        if self._settings.atoms or not self._suits_host(count):
            return self.values(obs)
        normalise, encode, hidden, output = self._host_path
        return output(hidden(encode(normalise(obs))))
