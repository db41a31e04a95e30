"""A policy's last layer and the distribution that it defines, without the cost of `torch.distributions`."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from outrider.core.spec import ActionSpec
from outrider.nets import host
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

    Draws are not bounded: the environment clips what it executes, and the learner scores what was drawn.
    """

    def __init__(self, inputs: int, spec: ActionSpec, log_std: float) -> None:
        super().__init__()
        self.mean = orthogonal(nn.Linear(inputs, spec.width), gain=0.01)
        self.log_std = nn.Parameter(torch.full((spec.width,), log_std))

    def forward(self, features: Tensor) -> Tensor:
        mean = self.mean(features)
        return torch.cat([mean, self.log_std.expand_as(mean)], dim=-1)

    def on_host(self, features: np.ndarray) -> np.ndarray:
        mean = host.linear(self.mean, features)
        return np.concatenate([mean, host.view(self.log_std)[None].repeat(len(mean), axis=0)], axis=-1)

    def sample(self, parameters: np.ndarray, mask: None, rng: np.random.Generator | None) -> np.ndarray:
        mean, log_std = parameters.reshape(len(parameters), 2, -1).swapaxes(0, 1)
        return mean if rng is None else mean + np.exp(log_std) * rng.standard_normal(mean.shape, np.float32)

    def describe(self, parameters: np.ndarray, mask: None) -> dict[str, np.ndarray]:
        mean, log_std = parameters.reshape(2, -1)
        return {"mean": mean, "spread": np.exp(log_std)}

    def score(self, parameters: Tensor, mask: None, action: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_std = parameters.chunk(2, dim=-1)
        spread = log_std.sum(-1) + 0.5 * math.log(2 * math.pi) * mean.shape[-1]
        distance = ((action - mean) * (-log_std).exp()).square().sum(-1)
        return -0.5 * distance - spread, spread + 0.5 * mean.shape[-1]


def _score_choice(logits: Tensor, choice: Tensor) -> tuple[Tensor, Tensor]:
    log_probs = logits.log_softmax(-1)
    return log_probs.gather(-1, choice[..., None]).squeeze(-1), -(log_probs.exp() * log_probs).sum(-1)
