"""Layers for grids of categories, [B, N, M, channels]. Their feature maps are [B, width, N, M], channels last."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from outrider.core.spec import ObsSpec
from outrider.nets.layers import ACTIVATIONS, Activation


def convolution(inputs: int, outputs: int, kernel: int, padding: int = 0) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, padding=padding).to(memory_format=torch.channels_last)  # type: ignore[call-overload]


class CellKinds(nn.Module):
    """Numbers each combination of the channels' values: grids to int64 [B, N, M], below `count`."""

    values: Tensor
    """[count, sum of the classes]: each kind's channels, one-hot."""

    def __init__(self, entry: ObsSpec) -> None:
        super().__init__()
        self._classes = entry.classes
        self.count = math.prod(entry.classes)
        values = np.unravel_index(np.arange(self.count), entry.classes)
        one_hots = [torch.eye(size)[value] for size, value in zip(entry.classes, values, strict=True)]
        self.register_buffer("values", torch.cat(one_hots, 1), persistent=False)

    def forward(self, grids: Tensor) -> Tensor:
        kinds = grids[..., 0].long()
        for channel, size in enumerate(self._classes[1:], start=1):
            kinds = grids[..., channel].add(kinds, alpha=size)
        return kinds


class CellEmbedding(nn.Module):
    """A cell's vector is the sum of a row for each channel's value; with `positions`, and of rows for x and y."""

    def __init__(self, entry: ObsSpec, width: int, positions: bool) -> None:
        super().__init__()
        rows, columns, _ = entry.shape
        classes = entry.classes
        self.kinds = CellKinds(entry)
        self.table = nn.Parameter(torch.randn(sum(classes), width))
        self.x = nn.Parameter(torch.randn(rows, 1, width)) if positions else None
        self.y = nn.Parameter(torch.randn(1, columns, width)) if positions else None

    def forward(self, grids: Tensor) -> Tensor:
        # A product with one-hot rows: a lookup's gradient is a scatter onto a few rows, which is far slower.
        cells = nn.functional.embedding(self.kinds(grids), self.kinds.values) @ self.table
        return (cells if self.x is None or self.y is None else cells + (self.x + self.y)).permute(0, 3, 1, 2)


class Residual(nn.Module):
    """x + conv(act(conv(act(x)))), twice as wide inside."""

    def __init__(self, width: int, activation: Activation) -> None:
        super().__init__()
        self.widen = convolution(width, 2 * width, 3, 1)
        self.narrow = convolution(2 * width, width, 3, 1)
        self._activation = ACTIVATIONS[activation]

    def forward(self, x: Tensor) -> Tensor:
        return x + self.narrow(self._activation(self.widen(self._activation(x.clone()))))
