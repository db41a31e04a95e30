"""Regression as classification: a scalar becomes mass on the two nearest of some evenly spaced atoms."""

import torch
from torch import Tensor


def two_hot(values: Tensor, atoms: Tensor) -> Tensor:
    """Labels [..., K] whose mean over `atoms` [K] is `values` [...]. Beyond the ends, the end atom gets it all."""
    count = len(atoms)
    position = ((values - atoms[0]) / (atoms[-1] - atoms[0]) * (count - 1)).clamp(0, count - 1)
    return (1 - (position[..., None] - torch.arange(count, device=atoms.device)).abs()).clamp_(min=0)


def histogram_mean(logits: Tensor, atoms: Tensor) -> Tensor:
    return logits.softmax(-1) @ atoms


def histogram_divergence(labels: Tensor, logits: Tensor) -> Tensor:
    """KL(labels || softmax(logits)) over the last axis. Its gradient is the cross-entropy's, and its floor is 0."""
    return (torch.xlogy(labels, labels) - labels * logits.log_softmax(-1)).sum(-1)
