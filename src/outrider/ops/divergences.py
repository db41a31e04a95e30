"""Exact Kullback-Leibler divergences KL(p || q) between two policies, [N], summed over the parts of an action."""

from collections.abc import Sequence

import torch
from torch import Tensor


def categorical_kl(p: Tensor, q: Tensor, sizes: Sequence[int], mask: Tensor | None = None) -> Tensor:
    """From logits [N, sum(sizes)], over the choices that the mask allows."""
    if mask is not None:
        p = p.masked_fill(~mask, -1e9)
        q = q.masked_fill(~mask, -1e9)
    log_p, log_q = (torch.cat([part.log_softmax(-1) for part in x.split(list(sizes), -1)], -1) for x in (p, q))
    return (log_p.exp() * (log_p - log_q)).sum(-1)


def gaussian_kl(p: Tensor, q: Tensor) -> Tensor:
    """From means and log standard deviations, side by side."""
    mean_p, log_p = p.chunk(2, -1)
    mean_q, log_q = q.chunk(2, -1)
    squares = (2 * (log_p - log_q)).exp() + ((mean_p - mean_q) * (-log_q).exp()).square()
    return (log_q - log_p + (squares - 1) / 2).sum(-1)
