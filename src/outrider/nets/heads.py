"""The last layer of PPO's policy for each kind of action: it gives a distribution's parameters, draws and scores."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from outrider.core.spec import ActionSpec
from outrider.nets import host
from outrider.nets.action_scale import ActionScale
from outrider.nets.distributions import ILLEGAL, Categorical
from outrider.nets.layers import orthogonal
from outrider.nets.tracing import best_choices
from outrider.ops.sampling import mixed, sample_logits


class CategoricalHead(nn.Module):
    """A last layer that gives the logits of a `Categorical`."""

    def __init__(self, inputs: int, spec: ActionSpec) -> None:
        super().__init__()
        self.spec = spec
        self.logits = orthogonal(nn.Linear(inputs, spec.width), gain=0.01)

    def forward(self, features: Tensor) -> Tensor:
        return self.logits.forward(features)

    def on_host(self, features: np.ndarray) -> np.ndarray:
        return host.linear(self.logits, features)

    def sample(self, logits: np.ndarray, mask: np.ndarray | None, rng: np.random.Generator | None) -> np.ndarray:
        return sample_logits(logits, self.spec, mask, rng)

    def mode(self, logits: Tensor, mask: Tensor | None) -> Tensor:
        return best_choices(logits, self.spec, mask)

    def describe(self, logits: np.ndarray, mask: np.ndarray | None) -> dict[str, np.ndarray]:
        """For a viewer: one row of parameters as named numbers."""
        legal = torch.from_numpy(logits if mask is None else np.where(mask, logits, -np.inf))
        return {"probability": Categorical(self.spec).probabilities(legal).numpy()}

    def score(self, logits: Tensor, mask: Tensor | None, action: Tensor) -> tuple[Tensor, Tensor]:
        """The action's log-probability and the entropy, both [N]."""
        if mask is not None:
            logits = logits.masked_fill(~mask, ILLEGAL)
        return Categorical(self.spec).log_prob_and_entropy(logits, action)


class GaussianHead(nn.Module):
    """A diagonal Gaussian whose spread is learnt apart from the state. Its parameters are the mean and log std.

    The parameters, log-probabilities and entropy are in units in which the bounds are -1 and 1, so that a new policy
    starts between them, at their scale. Actions are given and taken in the environment's units.

    Draws are not bounded: the environment clips what it executes, and the learner scores what was drawn.
    """

    def __init__(self, inputs: int, spec: ActionSpec, log_std: float) -> None:
        super().__init__()
        self.mean = orthogonal(nn.Linear(inputs, spec.width), gain=0.01)
        self.log_std = nn.Parameter(torch.full((spec.width,), log_std))
        self.scale = ActionScale(spec)

    def forward(self, features: Tensor) -> Tensor:
        mean = self.mean(features)
        return torch.cat([mean, self.log_std.expand_as(mean)], dim=-1)

    def on_host(self, features: np.ndarray) -> np.ndarray:
        mean = host.linear(self.mean, features)
        return np.concatenate([mean, host.view(self.log_std)[None].repeat(len(mean), axis=0)], axis=-1)

    def sample(self, parameters: np.ndarray, mask: None, rng: np.random.Generator | None) -> np.ndarray:
        mean, log_std = parameters.reshape(len(parameters), 2, -1).swapaxes(0, 1)
        if rng is None:
            return self.scale.from_unit(mean)
        noise = rng.standard_normal(mean.shape, np.float32)
        return self.scale.from_unit(mean + np.exp(log_std) * noise)

    def mode(self, parameters: Tensor, mask: Tensor | None) -> Tensor:
        return self.scale.from_unit_traced(parameters.chunk(2, dim=-1)[0])

    def describe(self, parameters: np.ndarray, mask: None) -> dict[str, np.ndarray]:
        mean, log_std = parameters.reshape(2, -1)
        return {"mean": self.scale.from_unit(mean), "spread": self.scale.std_from_unit(np.exp(log_std))}

    def score(self, parameters: Tensor, mask: None, action: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_std = parameters.chunk(2, dim=-1)
        axes = mean.shape[-1]
        log_normaliser = log_std.sum(-1) + 0.5 * math.log(2 * math.pi) * axes
        z_score = (self.scale.to_unit(action) - mean) * (-log_std).exp()
        log_prob = -0.5 * z_score.square().sum(-1) - log_normaliser
        entropy = log_normaliser + 0.5 * axes
        return log_prob, entropy


class MixedHead(nn.Module):
    """Choices beside a point of a box, independent of each other. The logits come first among its parameters."""

    def __init__(self, inputs: int, spec: ActionSpec, log_std: float) -> None:
        super().__init__()
        choices, box = spec.halves
        self.choices = CategoricalHead(inputs, choices)
        self.box = GaussianHead(inputs, box, log_std)
        self._logits = choices.width
        self._parts = len(choices.sizes)

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([self.choices(features), self.box(features)], dim=-1)

    def on_host(self, features: np.ndarray) -> np.ndarray:
        return np.concatenate([self.choices.on_host(features), self.box.on_host(features)], axis=-1)

    def sample(self, parameters: np.ndarray, mask: np.ndarray | None, rng: np.random.Generator | None) -> np.ndarray:
        logits, of_box, legal = self._halves(parameters, mask)
        return mixed(self.choices.sample(logits, legal, rng), self.box.sample(of_box, None, rng))

    def mode(self, parameters: Tensor, mask: Tensor | None) -> Tensor:
        logits, of_box, legal = self._halves(parameters, mask)
        return torch.cat([self.choices.mode(logits, legal).float(), self.box.mode(of_box, None)], dim=-1)

    def describe(self, parameters: np.ndarray, mask: np.ndarray | None) -> dict[str, np.ndarray]:
        """A viewer has one bar for each choice and axis."""
        logits, of_box, legal = self._halves(parameters, mask)
        bars = self.choices.describe(logits, legal)["probability"], self.box.describe(of_box, None)["mean"]
        return {"probability, mean": np.concatenate(bars)}

    def score(self, parameters: Tensor, mask: Tensor | None, action: Tensor) -> tuple[Tensor, Tensor]:
        logits, of_box, legal = self._halves(parameters, mask)
        choice_log_prob, choice_entropy = self.choices.score(logits, legal, action[..., : self._parts].long())
        box_log_prob, box_entropy = self.box.score(of_box, None, action[..., self._parts :])
        return choice_log_prob + box_log_prob, choice_entropy + box_entropy

    def _halves(self, parameters: Any, mask: Any) -> tuple[Any, Any, Any]:
        legal = None if mask is None else mask[..., : self._logits]
        return parameters[..., : self._logits], parameters[..., self._logits :], legal


Head = CategoricalHead | GaussianHead | MixedHead


def make_head(inputs: int, spec: ActionSpec, log_std: float) -> Head:
    if spec.kind == "mixed":
        return MixedHead(inputs, spec, log_std)
    return GaussianHead(inputs, spec, log_std) if spec.kind == "box" else CategoricalHead(inputs, spec)
