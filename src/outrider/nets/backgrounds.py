"""Convolutions that pay for a batch's common background once.

Most of a game's screen is alike throughout a batch, and equal patches give equal outputs. So the background joins the
batch as image 0, and the others are convolved only where they differ. The result is the same, up to rounding.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from outrider.core.jit import kernel
from outrider.nets.batch_sizes import round_size
from outrider.nets.products import linear

_FEWEST_IMAGES = 16
_LARGEST_SHARE = 0.4  # of the first layer's patches that differ; beyond it plain convolutions are as fast


def convolved(layers: Iterable[tuple[nn.Conv2d, nn.Module]], images: Tensor, scale: float) -> Tensor | None:
    """Unpadded convolutions and their activations, from [N, height, width, channels] to the same layout.
    None where this would not pay."""
    if type(images) is not Tensor or not images.is_cpu or images.requires_grad or len(images) < _FEWEST_IMAGES:
        return None
    (first, activation), *others = layers
    lines = images.contiguous().flatten(2).numpy()
    shape = (first.kernel_size[0], first.stride[0], images.shape[3])
    sample = lines[:: len(lines) // 8].copy()
    median = sample[0].clip(np.minimum(sample[3], sample[6]), np.maximum(sample[3], sample[6]))
    if _differing(sample, median, *shape)[1:].mean() > _LARGEST_SHARE:
        return None
    differs = _differing(lines, median, *shape)
    # The table has a row for each place that differs, and then some that nothing reads.
    patches = _patches(lines, median, differs, round_size(int(differs.sum())), *shape)
    table = activation(_product(torch.from_numpy(patches), first, scale))
    for conv, activation in others:
        rows, differs = _read_by(_rows(differs), differs, conv.kernel_size[0], conv.stride[0])
        rows = np.resize(rows, (round_size(len(rows)), *rows.shape[1:]))
        table = activation(_product(_Taken.apply(table, rows), conv))
    return _Taken.apply(table, _rows(differs)[1:])


@kernel(nogil=True)
def _differing(lines: np.ndarray, background: np.ndarray, kernel: int, stride: int, channels: int) -> np.ndarray:
    """From images [N, height, width * channels], which outputs need a row: bool [1 + N, rows, columns]."""
    count, height, width = lines.shape
    rows, columns = (height - kernel) // stride + 1, (width // channels - kernel) // stride + 1
    differs = np.zeros((1 + count, rows, columns), np.bool_)
    differs[0] = True
    for image in range(count):
        for y in range(height):
            line = lines[image, y]
            usual = background[y]
            if _is_unequal(line, usual):
                for column in range(columns):
                    left, right = column * stride * channels, (column * stride + kernel) * channels
                    if _is_unequal(line[left:right], usual[left:right]):
                        differs[1 + image, max((y - kernel) // stride + 1, 0) : y // stride + 1, column] = True
    return differs


@kernel(inline="always")
def _is_unequal(one: np.ndarray, other: np.ndarray) -> bool:
    found = False
    for place in range(len(one)):  # with no early exit, so that it becomes vector instructions
        found |= one[place] != other[place]
    return found


@kernel(nogil=True)
def _patches(
    lines: np.ndarray, background: np.ndarray, differs: np.ndarray, size: int, kernel: int, stride: int, channels: int
) -> np.ndarray:
    """What each of those outputs reads, and then zeros: [size, kernel, kernel * channels]."""
    images, rows, columns = differs.nonzero()
    patches = np.empty((size, kernel, kernel * channels), np.float32)
    patches[len(images) :] = 0
    for patch in range(len(images)):
        image = lines[images[patch] - 1] if images[patch] else background
        for y in range(kernel):
            line = image[rows[patch] * stride + y, columns[patch] * stride * channels :]
            copy = patches[patch, y]
            for place in range(len(copy)):
                copy[place] = line[place]
    return patches


@kernel(nogil=True)
def _read_by(rows: np.ndarray, differs: np.ndarray, kernel: int, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """For the next layer: the rows [K, kernel, kernel] that its differing outputs read, and which those are."""
    count, height, width = differs.shape
    outputs = np.zeros((count, (height - kernel) // stride + 1, (width - kernel) // stride + 1), np.bool_)
    read = np.empty((outputs.size, kernel, kernel), np.int64)
    found = 0
    for image, row, column in np.ndindex(outputs.shape):
        for y in range(kernel):
            for x in range(kernel):
                read[found, y, x] = rows[image, row * stride + y, column * stride + x]
                outputs[image, row, column] |= differs[image, row * stride + y, column * stride + x]
        found += 1 if outputs[image, row, column] else 0
    return read[:found], outputs


def _rows(differs: np.ndarray) -> np.ndarray:
    """Each place's row of the table: its own, or else the background's at that place."""
    own = differs.cumsum().reshape(differs.shape) - 1
    return np.where(differs, own, own[0])


class _Taken(torch.autograd.Function):
    """`table[rows]`, whose own gradient takes several times as long."""

    @staticmethod
    def forward(context: Any, table: Tensor, rows: np.ndarray) -> Tensor:
        context.rows = rows.ravel()
        context.count = len(table)
        return table.index_select(0, torch.from_numpy(context.rows)).view(*rows.shape, -1)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        parts = gradient.reshape(len(context.rows), -1).contiguous()
        if parts.dtype == torch.bfloat16:
            sums = _summed_bf16(parts.view(torch.uint16).numpy(), context.rows, context.count)
        else:
            sums = _summed(parts.numpy(), context.rows, context.count)
        return torch.from_numpy(sums).to(gradient.dtype), None


@kernel(nogil=True)
def _summed(parts: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    sums = np.zeros((count, parts.shape[1]), parts.dtype)
    for index in range(len(rows)):
        total = sums[rows[index]]
        part = parts[index]
        for place in range(len(part)):
            total[place] += part[place]
    return sums


@kernel(nogil=True)
def _summed_bf16(parts: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    """Numba has no bfloat16, but its bits are the upper half of a float32's."""
    sums = np.zeros((count, parts.shape[1]), np.float32)
    for index in range(len(rows)):
        total = sums[rows[index]]
        part = parts[index]
        for place in range(len(part)):
            total[place] += np.uint32(part[place] << 16).view(np.float32)
    return sums


def _product(patches: Tensor, conv: nn.Conv2d, scale: float = 1.0) -> Tensor:
    return linear(patches.flatten(1), conv.weight.permute(0, 2, 3, 1).flatten(1) * scale, conv.bias)
