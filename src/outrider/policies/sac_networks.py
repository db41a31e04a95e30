"""SAC's actor and critics. Inside them, actions lie between -1 and 1 on every axis."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from outrider.core.errors import InputError
from outrider.core.protocols import Carry, Decision
from outrider.core.settings import setting
from outrider.core.spec import Spec
from outrider.core.step import Step
from outrider.nets import host
from outrider.nets.encoders import Encoder, EncoderSettings, Normaliser, has_images
from outrider.nets.layers import Module, Tensors, array, orthogonal, tensors
from outrider.nets.stacked import StackedMLP
from outrider.viz.mind import Mind

LOG_STD_RANGE = (-20.0, 2.0)


@dataclass(frozen=True)
class SACNetworkSettings(EncoderSettings):
    critics: int = setting(2, "size of the ensemble, whose minimum is used", least=1)
    critic_hidden: tuple[int, ...] = setting((256, 256), "hidden layers of each critic", least=1)
    reach: float = setting(10.0, "half the range given to an action whose bound is infinite", above=0)


class SquashedPolicy(Module):
    """Called on observations, gives the mean and log standard deviation of the action before its tanh."""

    centre: Tensor
    radius: Tensor

    def __init__(self, spec: Spec, settings: SACNetworkSettings) -> None:
        super().__init__()
        if spec.action.kind != "box":
            other = "dqn" if spec.action.kind == "discrete" else "ppo"
            raise InputError(f"SAC needs Box actions, and these are {spec.action.kind}. Try {other}.")
        self.normaliser, self.encoder = Normaliser(spec, settings.normalise), Encoder(spec, settings)
        self.head = orthogonal(nn.Linear(self.encoder.width, 2 * spec.action.width), gain=0.01)
        self._low, self._high = _finite_bounds(np.array(spec.action.low), np.array(spec.action.high), settings.reach)
        for name, value in {"centre": self._high + self._low, "radius": self._high - self._low}.items():
            self.register_buffer(name, torch.tensor(value / 2, dtype=torch.float32), persistent=False)

    def forward(self, obs: Tensors) -> tuple[Tensor, Tensor]:
        mean, log_std = self.head(self.encoder(obs)).chunk(2, dim=-1)
        return mean, log_std.clamp(*LOG_STD_RANGE)

    def unit_actions(self, action: Tensor) -> Tensor:
        """The environment's actions as the networks know them. What lay beyond a bound was executed at it."""
        return ((action - self.centre) / self.radius.clamp(min=1e-12)).clamp(-1, 1)

    def initial(self, count: int) -> Carry:
        return {}

    def act(self, carry: Carry, step: Step, rng: np.random.Generator | None) -> Decision:
        if self.encoder.suits_host(len(step.first)):
            outputs = host.linear(self.head, self.encoder.on_host(self.normaliser.on_host(step.obs)))
        else:
            with torch.no_grad():
                outputs = array(self.head(self.encoder(self.normaliser(tensors(step.obs, self.device)))))
        raw, log_std = outputs.reshape(len(outputs), 2, -1).swapaxes(0, 1)
        if rng is not None:
            raw = raw + np.exp(log_std.clip(*LOG_STD_RANGE)) * rng.standard_normal(raw.shape)
        action = self._low + (np.tanh(raw) + 1) / 2 * (self._high - self._low)
        return Decision(action.astype(np.float32), carry, {})

    @torch.no_grad()
    def explain(self, carry: Carry, step: Step, decision: Decision) -> Mind:
        """The critics are no part of a policy, so there is no value to show."""
        log_std = self(self.normaliser(tensors(step.obs, self.device)))[1]
        return Mind(bars={"action": decision.action[0], "spread before tanh": array(log_std[0].exp())})


class Critics(nn.Module):
    """One encoder, which is empty for plain vectors, under an ensemble that runs as one batched product."""

    def __init__(self, spec: Spec, settings: SACNetworkSettings) -> None:
        super().__init__()
        self.encoder = Encoder(spec, replace(settings, hidden=(256,) if has_images(spec) else ()))
        self.ensemble = StackedMLP(
            settings.critics, (self.encoder.width + spec.action.width, *settings.critic_hidden, 1)
        )

    def forward(self, features: Tensor, action: Tensor, frozen: bool = False) -> Tensor:
        """Values [critics, ..., N] of encoded observations [N, width] and actions [..., N, A]."""
        joined = torch.cat([features.expand(*action.shape[:-1], -1), action], dim=-1)
        return self.ensemble(joined.flatten(0, -2), frozen).view(-1, *action.shape[:-1])


def _finite_bounds(low: np.ndarray, high: np.ndarray, reach: float) -> tuple[np.ndarray, np.ndarray]:
    """Some environments write the largest float for no bound at all."""
    has_low, has_high = np.abs(low) < 1e30, np.abs(high) < 1e30
    low = np.where(has_low, low, np.where(has_high, high - 2 * reach, -reach))
    return low, np.where(has_high, high, low + 2 * reach)
