"""A policy's last layer and the distribution that it defines, without the cost of `torch.distributions`."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from outrider.core.spec import ActionSpec
from outrider.nets import host
from outrider.nets.action_scale import ActionScale
from outrider.nets.layers import orthogonal
from outrider.ops.sampling import sample_logits

_ILLEGAL = -1e9  # finite, so that 0 * log 0 is 0 in the entropy


class CategoricalHead(nn.Module):
    """Independent choices, one for each part of the action. Its parameters are their logits, side by side."""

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

    def describe(self, logits: np.ndarray, mask: np.ndarray | None) -> dict[str, np.ndarray]:
        """For a viewer: one row of parameters as named numbers."""
        legal = torch.from_numpy(logits if mask is None else np.where(mask, logits, -np.inf))
        return {"probability": torch.cat([part.softmax(-1) for part in legal.split(list(self.spec.sizes))]).numpy()}

    def score(self, logits: Tensor, mask: Tensor | None, action: Tensor) -> tuple[Tensor, Tensor]:
        """The action's log-probability and the entropy, both [N]."""
        if mask is not None:
            logits = logits.masked_fill(~mask, _ILLEGAL)
        if self.spec.kind == "discrete":
            return _score_choice(logits, action)
        scores = map(_score_choice, logits.split(list(self.spec.sizes), dim=-1), action.unbind(-1))
        log_probs, entropies = zip(*scores, strict=True)
        return torch.stack(log_probs).sum(0), torch.stack(entropies).sum(0)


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


def _score_choice(logits: Tensor, choice: Tensor) -> tuple[Tensor, Tensor]:
    log_probs = logits.log_softmax(-1)
    return log_probs.gather(-1, choice[..., None]).squeeze(-1), -(log_probs.exp() * log_probs).sum(-1)
