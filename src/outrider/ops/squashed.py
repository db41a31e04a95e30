"""A diagonal Gaussian squashed into (-1, 1) by tanh (Haarnoja et al. 2018, appendix C)."""

import math

from torch import Tensor
from torch.nn.functional import softplus


def squashed_sample(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """A differentiable action [..., A] from standard normal `noise`, and its log-density [...]."""
    raw = mean + log_std.exp() * noise
    return raw.tanh(), _log_density(raw, noise, log_std)


def squashed_log_prob(mean: Tensor, log_std: Tensor, action: Tensor, limit: float = 0.999) -> Tensor:
    """The log-density [...] of a stored action, which is first kept within `limit` of 0."""
    raw = action.clamp(-limit, limit).atanh()
    return _log_density(raw, (raw - mean) * (-log_std).exp(), log_std)


def _log_density(raw: Tensor, noise: Tensor, log_std: Tensor) -> Tensor:
    log_slope = 2 * (math.log(2) - raw - softplus(-2 * raw))  # log(1 - tanh^2), without its underflow
    return (-0.5 * noise.square() - log_std - log_slope).sum(-1) - 0.5 * math.log(2 * math.pi) * raw.shape[-1]
