"""Convolutions of images that differ only in a band of rows: the rest of the work is done once for all of them."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def with_each_band(trunk: nn.Module, images: Tensor, bands: Sequence[tuple[int, int]], value: float) -> Tensor:
    """A `PlainTrunk`'s features [N, K, width] for images [N, height, width, channels] with one more channel.

    In the k-th variant that channel is `value` from the first row of `bands[k]` up to its second, and 0 elsewhere.
    """
    modules: Any = list(trunk.children())
    layers = list(zip(modules[:-1:2], modules[1::2], strict=True))
    x = functional.pad(images, (0, 1))
    passed = []
    for convolution, activation in layers:
        before = convolution(x)
        x = activation(before.clone())
        passed.append((before, x))
    features = x.permute(0, 2, 3, 1)[:, None].repeat(1, len(bands), 1, 1, 1)
    for variant, (top, bottom) in enumerate(bands):
        change = images.new_zeros(1, images.shape[3] + 1, bottom - top, images.shape[2])
        change[:, -1] = value * layers[0][0].scale
        for (convolution, activation), (before, after) in zip(layers, passed, strict=True):
            reached = _reached(convolution, top, bottom, before.shape[2])
            if not reached:  # a stride can leave the last rows unread
                break
            moved = _moved(convolution, change, top, reached)
            top = reached.start
            bottom = reached.stop
            change = activation(before[:, :, top:bottom] + moved) - after[:, :, top:bottom]
        else:
            features[:, variant, top:bottom] += change.permute(0, 2, 3, 1)
    return features.flatten(2)


def _reached(convolution: nn.Conv2d, top: int, bottom: int, height: int) -> range:
    """The rows of the output that read any of these rows of the input."""
    stride = convolution.stride[0]
    first = math.ceil((top + 1 - convolution.kernel_size[0]) / stride)
    return range(max(first, 0), min((bottom - 1) // stride + 1, height))


def _moved(convolution: nn.Conv2d, change: Tensor, top: int, reached: range) -> Tensor:
    """What a change to the input's rows from `top` on adds to the rows `reached`."""
    stride = convolution.stride[0]
    end = reached[-1] * stride + convolution.kernel_size[0]
    window = functional.pad(change, (0, 0, top - reached.start * stride, end - top - change.shape[2]))
    return torch.conv2d(window, convolution.weight, stride=stride)
