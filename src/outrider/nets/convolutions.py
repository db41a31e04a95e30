"""Convolutional trunks. Images are [N, height, width, channels], which is the fast layout on a CPU too."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from outrider.nets import backgrounds
from outrider.nets.layers import orthogonal

Plan = Sequence[tuple[int, int, int]]
"""Filters, kernel and stride of each unpadded convolution."""

NATURE: Plan = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
RND_POLICY: Plan = ((32, 8, 4), (64, 4, 2), (64, 4, 1))


class InputConv(nn.Conv2d):
    """A first convolution. It scales its weights rather than the pixels, which saves a pass over them."""

    scale = 1.0

    def forward(self, images: Tensor) -> Tensor:
        return self._conv_forward(images.permute(0, 3, 1, 2).float(), self.weight * self.scale, self.bias)


class FlattenImage(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)  # no copy in channels-last


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class PlainTrunk(nn.Sequential):
    """Unpadded convolutions, each followed by its activation, and a flattening."""

    def forward(self, images: Tensor) -> Tensor:
        layers: list[Any] = list(self)
        features = backgrounds.convolved(zip(layers[:-1:2], layers[1::2], strict=True), images, layers[0].scale)
        return super().forward(images) if features is None else features.flatten(1)


def plain_trunk(channels: int, plan: Plan, activation: Callable[[], nn.Module], scale: float) -> nn.Module:
    layers = PlainTrunk()
    for filters, kernel, stride in plan:
        kind = nn.Conv2d if layers else InputConv
        layers.append(orthogonal(kind(channels, filters, kernel, stride))).append(activation())
        channels = filters
    return _finished(layers, scale)


def impala_trunk(channels: int, scale: float, widths: Sequence[int] = (16, 32, 32)) -> nn.Module:
    """The residual network of Espeholt et al. 2018, figure 3."""

    def conv(width: int) -> nn.Conv2d:
        return nn.Conv2d(width, width, 3, padding=1)

    layers = nn.Sequential()
    for width in widths:
        layers.append((nn.Conv2d if layers else InputConv)(channels, width, 3, padding=1))
        layers.append(nn.MaxPool2d(3, stride=2, padding=1))
        layers.extend([Residual(nn.ReLU(), conv(width), nn.ReLU(), conv(width)) for _ in range(2)])
        channels = width
    return _finished(layers.append(nn.ReLU()), scale)


def smallest_side(plan: Plan) -> int:
    side = 1
    for _, kernel, stride in reversed(plan):
        side = (side - 1) * stride + kernel
    return side


@torch.no_grad()
def output_width(trunk: nn.Module, shape: tuple[int, ...]) -> int:
    return trunk(torch.zeros(1, *shape)).shape[1]


def _finished(layers: nn.Sequential, scale: float) -> nn.Module:
    layers[0].scale = scale  # type: ignore[assignment]
    return layers.append(FlattenImage()).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
