"""Convolutions that pay for a batch's common background once.

Most of a game's screen is alike throughout a batch, and equal patches give equal outputs. So the background joins the
batch as image 0, and the others are convolved only where they differ. The result is the same, up to rounding.
"""

from collections.abc import Iterable
from functools import reduce

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn

_FEWEST_IMAGES = 16
_LARGEST_SHARE = 0.4  # of the first layer's patches that differ; beyond it plain convolutions are as fast


def convolved(layers: Iterable[tuple[nn.Conv2d, nn.Module]], images: Tensor, scale: float) -> Tensor | None:
    """Unpadded convolutions and their activations, from [N, height, width, channels] to the same layout.
    None where this would not pay."""
    if type(images) is not Tensor or not images.is_cpu or images.requires_grad or len(images) < _FEWEST_IMAGES:
        return None
    (first, activation), *others = layers
    sample = images.numpy()[:: len(images) // 8]
    median = sample[0].clip(np.minimum(sample[3], sample[6]), np.maximum(sample[3], sample[6]))
    if _sees(sample != median, first).mean() > _LARGEST_SHARE:
        return None
    pixels = np.concatenate([median[None], images.numpy()])
    differs = _sees(pixels != median, first)
    differs[0] = True
    # The table has a row for each place that differs.
    table = activation(_product(torch.from_numpy(_patches(pixels, first)[differs]).float(), first, scale))
    for conv, activation in others:
        rows, differs = _rows(differs), _sees(differs[..., None], conv)
        table = activation(_product(_taken(table, _patches(rows[..., None], conv)[differs]), conv))
    return _taken(table, _rows(differs)[1:])


def _patches(grid: np.ndarray, conv: nn.Conv2d) -> np.ndarray:
    """A view [N, rows, columns, kernel, kernel * channels] of what each output reads."""
    kernel, stride, channels = conv.kernel_size[0], conv.stride[0], grid.shape[3]
    lines = grid.reshape(*grid.shape[:2], -1)
    return sliding_window_view(lines, (kernel, kernel * channels), (1, 2))[:, ::stride, :: stride * channels]


def _sees(marks: np.ndarray, conv: nn.Conv2d) -> np.ndarray:
    """Which outputs read a marked input. Whole lines are joined first, which is far quicker than patch by patch."""
    kernel, stride, channels = conv.kernel_size[0], conv.stride[0], marks.shape[3]
    lines = reduce(np.logical_or, np.moveaxis(sliding_window_view(marks, kernel, 1)[:, ::stride], -1, 0))
    spans = sliding_window_view(lines.reshape(*lines.shape[:2], -1), kernel * channels, 2)
    return np.asarray(spans[:, :, :: stride * channels].any(-1))


def _rows(differs: np.ndarray) -> np.ndarray:
    """Each place's row of the table: its own, or else the background's at that place."""
    own = differs.cumsum().reshape(differs.shape) - 1
    return np.where(differs, own, own[0])


def _taken(table: Tensor, rows: np.ndarray) -> Tensor:
    return table.index_select(0, torch.from_numpy(rows.ravel())).view(*rows.shape, -1)


def _product(patches: Tensor, conv: nn.Conv2d, scale: float = 1.0) -> Tensor:
    return nn.functional.linear(patches.flatten(1), conv.weight.permute(0, 2, 3, 1).flatten(1) * scale, conv.bias)
