"""Action values: plain or dueling, as numbers or as histograms."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from outrider.core.errors import InputError
from outrider.core.protocols import Carry, Decision
from outrider.core.settings import group, setting
from outrider.core.spec import MASK, Spec
from outrider.core.step import Arrays, Step
from outrider.nets import host
from outrider.nets.encoders import Encoder, EncoderSettings, Normaliser
from outrider.nets.layers import Module, array, orthogonal, tensors
from outrider.nets.memory import MemorySettings, make_memory
from outrider.nets.mlp import MLP
from outrider.nets.products import Linear
from outrider.nets.tracing import TracedStep, best_choices
from outrider.ops.sampling import choose, uniform_actions
from outrider.ops.two_hot import histogram_mean
from outrider.policies.recurrent import ReplayedMemorySettings, features_of, remember_step, remember_traced
from outrider.replay.batches import Observations
from outrider.viz.mind import Mind


@dataclass(frozen=True)
class QNetworkSettings(EncoderSettings):
    dueling: bool = setting(True, "learn a value and advantages apart: Q = V + A - mean over actions of A")
    streams: tuple[int, ...] = setting((), "further hidden layers, apart for V and A if dueling", least=1)
    atoms: int = setting(0, "values are two-hot histograms over this many atoms; 0 for plain numbers", least=0)
    value_min: float = setting(-10.0, "the lowest value that a histogram of values can hold")
    value_max: float = setting(10.0, "the highest value that a histogram of values can hold")
    init: Literal["orthogonal", "uniform"] = setting(
        "orthogonal", "initial weights of the dense layers; uniform is torch's default"
    )
    epsilon: float = setting(0.05, "chance of a random action when evaluated with eval.greedy off", least=0, most=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.atoms == 1 or self.value_min >= self.value_max:
            raise InputError("A histogram needs net.atoms of 2 or more, and net.value_min below net.value_max.")


@dataclass(frozen=True)
class RecurrentQNetworkSettings(QNetworkSettings):
    """For a method that replays sequences, and so can train a memory."""

    memory: ReplayedMemorySettings = group(ReplayedMemorySettings(), "memory after the encoder")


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
            return nn.Sequential(hidden, orthogonal(Linear(sizes[-1], outputs * self._shape[1]), 0.1))

        self.advantage = stream(actions)
        self.value = stream(1) if settings.dueling else None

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
        memory = settings.memory if isinstance(settings, RecurrentQNetworkSettings) else MemorySettings()
        self.memory = make_memory(self.encoder.width, memory)
        self.head = QHead((self.memory or self.encoder).width, spec.action.width, settings)
        if settings.init == "uniform":
            for layer in (*self.encoder.dense.modules(), *self.head.modules()):
                if isinstance(layer, nn.Linear):
                    layer.reset_parameters()

    @property
    def atoms(self) -> Tensor | None:
        return self.head.atoms

    def forward(self, obs: Observations) -> Tensor:
        return self.head(features_of(self.encoder, self.memory, obs))


def values_of(outputs: Tensor, atoms: Tensor | None) -> Tensor:
    return outputs.squeeze(-1) if atoms is None else histogram_mean(outputs, atoms)


class QPolicy(Module):
    def __init__(self, spec: Spec, settings: QNetworkSettings) -> None:
        super().__init__()
        if spec.action.kind != "discrete":
            other = "sac" if spec.action.kind == "box" else "ppo"
            raise InputError(f"DQN needs Discrete actions, and these are {spec.action.kind}. Try {other}.")
        self.spec = spec
        self.settings = settings
        self.normaliser = Normaliser(spec, settings.normalise, settings.whiten_images)
        self.network = QNetwork(spec, settings)
        # Looked up once: for a small network, finding the submodules would cost a third of acting.
        encoder = self.network.encoder
        hidden, output = self.network.head.advantage
        self._is_plain = not settings.atoms and self.network.memory is None
        self._suits_host = encoder.suits_host
        self._host_path: tuple[Any, ...] = (
            self.normaliser.on_host,
            encoder.on_host,
            hidden.on_host,
            partial(host.linear, output),
        )

    def initial(self, count: int) -> Carry:
        return self.network.memory.initial(count) if self.network.memory else {}

    def act(self, carry: Carry, step: Step, rng: np.random.Generator | None) -> Decision:
        count = len(step.first)
        mask = step.obs.get(MASK)
        if self._is_plain and self._suits_host(count):
            preferences = self._advantages_on_host(step.obs)
        else:
            preferences, carry = self._q_values(carry, step)
        action = choose(preferences, self.spec.action, mask)
        if rng is not None:
            is_random = rng.random(count) < self.settings.epsilon
            action = np.where(is_random, uniform_actions(self.spec.action, count, mask, rng), action)
        return Decision(action, carry, {})

    def act_traced(self, carry: Carry, step: TracedStep) -> tuple[Tensor, Carry]:
        network = self.network
        features, carry = remember_traced(network.memory, network.encoder(self.normaliser(step.obs)), step, carry)
        q_values = values_of(network.head(features), network.atoms)
        return best_choices(q_values, self.spec.action, step.obs.get(MASK)), carry

    def explain(self, carry: Carry, step: Step, decision: Decision) -> Mind:
        q_values, _ = self._q_values(carry, step)
        q_values = np.where(step.obs.get(MASK, True), q_values, -np.inf)[0]
        return Mind({"value": q_values.max()}, {"Q": q_values})

    def values(self, obs: Arrays) -> np.ndarray:
        """Q [N, A], with nothing remembered."""
        step = Step.start(obs)
        return self._q_values(self.initial(len(step.first)), step)[0]

    @torch.no_grad()
    def _q_values(self, carry: Carry, step: Step) -> tuple[np.ndarray, Carry]:
        network = self.network
        features = network.encoder(self.normaliser(tensors(step.obs, self.device)))
        features, carry = remember_step(network.memory, features, step.first, carry)
        return array(values_of(network.head(features), network.atoms)), carry

    def _advantages_on_host(self, obs: Arrays) -> np.ndarray:
        """They rank the actions as Q does."""
        normalise, encode, hidden, output = self._host_path
        return output(hidden(encode(normalise(obs))))
