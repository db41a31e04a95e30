"""A first convolution that pays for a batch's common background once.

Most pixels of a game's screens are alike throughout a batch, and a convolution is linear. So it is taken of one
background, and each pixel that differs from that adds its own part. The result is the same, up to rounding.
"""

import functools
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor, nn

_FEWEST_IMAGES = 8
_LARGEST_SHARE = 0.06  # of pixels that differ; beyond it the plain convolution is as fast


def convolve(images: Tensor, weight: Tensor, bias: Tensor, stride: int) -> Tensor:
    """Without padding, from [N, height, width, channels] to [N, filters, rows, columns]."""
    is_data = (
        type(images) is Tensor and images.is_cpu and not (images.requires_grad or torch.is_autocast_enabled("cpu"))
    )
    if is_data and weight.dtype == torch.float32 and len(images) >= _FEWEST_IMAGES:
        sample = images.numpy()[:: len(images) // _FEWEST_IMAGES]
        background = sample[0].clip(np.minimum(sample[3], sample[6]), np.maximum(sample[3], sample[6]))  # their median
        if np.count_nonzero(sample != background) <= _LARGEST_SHARE * sample.size:
            return _OverBackground.apply(images.numpy(), background, weight, bias, stride)
    return nn.functional.conv2d(_planes(images), weight, bias, stride)


def _planes(images: Tensor) -> Tensor:
    return images.permute(0, 3, 1, 2).float()


def _rows(tensor: Tensor, *order: int) -> np.ndarray:
    return tensor.detach().permute(order).contiguous().numpy()


class _OverBackground(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, pixels: np.ndarray, background: np.ndarray, weight: Tensor, bias: Tensor, stride: int
    ) -> Tensor:
        ctx.background, ctx.shape, ctx.stride = _planes(torch.from_numpy(background[None])), weight.shape, stride
        ctx.changes = pixels.ravel(), background.ravel(), np.flatnonzero(pixels != background)
        ctx.links = _links(pixels.shape[1:], weight.shape[-1], stride)
        outputs = _rows(nn.functional.conv2d(ctx.background, weight, bias, stride), 0, 2, 3, 1).repeat(len(pixels), 0)
        _spread(*ctx.changes, ctx.links, _rows(weight, 2, 3, 1, 0), outputs, False)
        return torch.from_numpy(outputs.transpose(0, 3, 1, 2))  # torch forbids an in-place ReLU on a view made here

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, None, Tensor, Tensor, None]:
        of_outputs = _rows(upstream, 0, 2, 3, 1)
        total = torch.from_numpy(of_outputs).sum(0, keepdim=True).permute(0, 3, 1, 2)
        of_taps = _rows(nn.grad.conv2d_weight(ctx.background, ctx.shape, total, ctx.stride), 2, 3, 1, 0)
        _spread(*ctx.changes, ctx.links, of_taps, of_outputs, True)
        return None, None, torch.from_numpy(of_taps).permute(3, 2, 0, 1), total.sum((0, 2, 3)), None


@functools.cache
def _links(shape: tuple[int, ...], kernel: int, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows of (output position, tap), sorted by the pixel that meets the tap there; and where each pixel's begin."""
    pixels = np.arange(np.prod(shape)).reshape(shape)
    seen = np.lib.stride_tricks.sliding_window_view(pixels, (kernel, kernel, shape[2]))[::stride, ::stride].ravel()
    links = np.stack(np.divmod(seen.argsort(kind="stable"), kernel * kernel * shape[2]), axis=1)
    starts = np.concatenate([[0], np.bincount(seen, minlength=pixels.size).cumsum()])
    return links.astype(np.uint32), starts.astype(np.uint32)


@numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
def _spread(
    pixels: np.ndarray,
    background: np.ndarray,
    changed: np.ndarray,
    table: tuple,
    taps: np.ndarray,
    outputs: np.ndarray,
    backward: bool,
) -> None:
    """Adds each changed pixel's part to the outputs [N, rows, columns, filters] that see it, or going `backward`,
    to the gradient of the taps [kernel, kernel, channels, filters] that it meets."""
    (links, starts), size, filters = table, len(background), np.uint64(taps.shape[-1])
    source, target = (outputs.ravel(), taps.ravel()) if backward else (taps.ravel(), outputs.ravel())
    positions, image = outputs.shape[1] * outputs.shape[2], 0
    for place in changed:
        while place >= (image + 1) * size:
            image += 1
        pixel = np.uint64(place - image * size)
        change = np.float32(pixels[place]) - np.float32(background[pixel])
        for link in range(starts[pixel], starts[pixel + np.uint64(1)]):
            output, tap = np.uint64(image * positions + links[link, 0]) * filters, links[link, 1] * filters
            read, written = (output, tap) if backward else (tap, output)
            for index in range(filters):  # unsigned throughout, or it would not be vectorised
                target[written + index] += change * source[read + index]
