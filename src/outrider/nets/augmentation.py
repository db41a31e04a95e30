"""Augmenting images [N, height, width, channels]."""

import torch
from torch import Tensor


def random_shift(images: Tensor, pad: int, untouched: int = 0) -> Tensor:
    """DrQ-v2's augmentation (Yarats et al. 2021, arXiv 2107.09645): each frame but the first `untouched` moves by up
    to `pad` pixels along each axis, its edge being repeated.
    """
    count, height, width, channels = images.shape
    shifts = torch.randint(-pad, pad + 1, (2, count, 1), device=images.device)
    shifts[:, :untouched] = 0
    down, right = shifts
    rows = (torch.arange(height, device=images.device) + down).clamp_(0, height - 1)
    columns = (torch.arange(width, device=images.device) + right).clamp_(0, width - 1)
    moved = images[torch.arange(count, device=images.device)[:, None], rows]
    return moved.gather(2, columns[:, None, :, None].expand(-1, height, -1, channels))
