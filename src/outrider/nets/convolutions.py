"""Convolutional trunks. Images are [N, height, width, channels], which is the fast layout on a CPU too."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from outrider.core.notes import warn
from outrider.core.spec import ObsSpec, picture_axes, picture_shape
from outrider.nets import backgrounds
from outrider.nets.layers import orthogonal

Plan = Sequence[tuple[int, int, int]]
"""Filters, kernel and stride of each unpadded convolution."""

NATURE: Plan = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
RND_POLICY: Plan = ((32, 8, 4), (64, 4, 2), (64, 4, 1))
DRQ: Plan = ((32, 3, 2), (32, 3, 1), (32, 3, 1), (32, 3, 1))
GRIDWORLD: Plan = ((16, 2, 1), (32, 2, 1), (48, 2, 1))
IMPALA_WIDTHS = (16, 32, 32)
_MOST_UNSEEN = 0.1  # of a side; the papers accept 4 pixels of 64

MakeActivation = Callable[..., nn.Module]


class InputConv(nn.Conv2d):
    """A first convolution. It scales its weights rather than the pixels, which saves a pass over them."""

    scale = 1.0

    def forward(self, images: Tensor) -> Tensor:
        return self._conv_forward(images.permute(0, 3, 1, 2).float(), self.weight * self.scale, self.bias)


class AsImage(nn.Module):
    """A picture of floats from 0 to 1, with its axes in any usual order, in an image's layout and scale."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self._axes = (0, *(axis + 1 for axis in picture_axes(shape)))
        self.entry = ObsSpec("image", picture_shape(shape))

    def forward(self, pictures: Tensor) -> Tensor:
        return (255 * pictures).permute(self._axes).reshape(len(pictures), *self.entry.shape).contiguous()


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


def plain_trunk(channels: int, plan: Plan, activation: MakeActivation, scale: float) -> nn.Module:
    """Orthogonal convolutions of images that are multiplied by `scale`."""
    return _finished(PlainTrunk(*plain_layers(channels, plan, activation, orthogonal)), scale)


def impala_trunk(channels: int, scale: float) -> nn.Module:
    return _finished(nn.Sequential(*impala_layers(channels, nn.ReLU), nn.ReLU()), scale)


def plain_layers(
    channels: int, plan: Plan, activation: MakeActivation, initialise: Callable[[nn.Conv2d], object] | None
) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for filters, kernel, stride in plan:
        convolution = (nn.Conv2d if layers else InputConv)(channels, filters, kernel, stride)
        if initialise:
            initialise(convolution)
        layers += [convolution, activation()]
        channels = filters
    return layers


def impala_layers(
    channels: int, activation: MakeActivation, pool_padding: int = 1, norm_groups: int = 0
) -> list[nn.Module]:
    """The residual network of Espeholt et al. 2018, figure 3. With `norm_groups`, a group norm follows each block."""
    layers: list[nn.Module] = []
    for width in IMPALA_WIDTHS:
        layers.append((nn.Conv2d if layers else InputConv)(channels, width, 3, padding=1))
        layers.append(nn.MaxPool2d(3, stride=2, padding=pool_padding))
        for _ in range(2):
            first = nn.Conv2d(width, width, 3, padding=1)
            second = nn.Conv2d(width, width, 3, padding=1)
            layers.append(Residual(activation(), first, activation(inplace=True), second))
            if norm_groups:
                layers.append(nn.GroupNorm(norm_groups, width))
        channels = width
    return layers


def flattened(layers: nn.Sequential) -> nn.Module:
    """Makes a trunk of the layers: from images to one row of features for each."""
    return layers.append(FlattenImage()).to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def delta_orthogonal(convolution: nn.Conv2d) -> None:
    """Zero but for an orthogonal centre tap, scaled for a leaky ReLU (Xiao et al. 2018, arXiv 1806.05393)."""
    filters, channels, kernel, _ = convolution.weight.shape
    tap = nn.init.orthogonal_(torch.empty(filters, channels), nn.init.calculate_gain("leaky_relu"))
    for parameter in convolution.parameters():
        nn.init.zeros_(parameter)
    convolution.weight.data[:, :, kernel // 2, kernel // 2] = tap


def smallest_side(plan: Plan) -> int:
    side = 1
    for _, kernel, stride in reversed(plan):
        side = (side - 1) * stride + kernel
    return side


def seen_side(plan: Plan, side: int) -> int:
    """The pixels of a side that reach the output. Those beyond the last whole stride are dropped."""
    return side - (side - smallest_side(plan)) % math.prod(stride for _, _, stride in plan)


def warn_of_unseen_edges(plan: Plan, shape: tuple[int, ...]) -> None:
    height, width = shape[:2]
    rows, columns = seen_side(plan, height), seen_side(plan, width)
    if max(1 - rows / height, 1 - columns / width) > _MOST_UNSEEN:
        warn(
            f"The convolutions see only the first {rows} rows and {columns} columns of a {height}x{width} image. "
            f"Resize it to {rows}x{columns}, and they see all of it."
        )


@torch.no_grad()
def output_width(trunk: nn.Module, shape: tuple[int, ...]) -> int:
    return trunk(torch.zeros(1, *shape)).shape[1]


def _finished(layers: nn.Sequential, scale: float) -> nn.Module:
    layers[0].scale = scale  # type: ignore[assignment]
    return flattened(layers)
