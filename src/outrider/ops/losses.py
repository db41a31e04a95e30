"""Terms of the learners' objectives."""

import torch
from torch import Tensor


def clipped_surrogate(ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """PPO's policy loss for each sample (Schulman et al. 2017, eq. 7), to be minimised."""
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean of `values` where `mask`, which broadcasts to them, is set; 0 for an empty mask."""
    mask = mask.bool().expand_as(values)
    return torch.where(mask, values, 0).sum() / mask.sum().clamp(min=1)


def unit_norm(errors: Tensor) -> Tensor:
    """Action balance's bonus: errors [..., A] scaled to unit L2 norm across actions."""
    return errors / errors.square().sum(-1, keepdim=True).clamp(min=1e-12).sqrt()
