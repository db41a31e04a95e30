"""AMAGO's four convolutional networks, and the random shift. Images are [N, height, width, channels]."""

import torch
from torch import Tensor, nn

from outrider.core.errors import InputError
from outrider.core.spec import ObsSpec
from outrider.nets import convolutions
from outrider.nets.convolutions import FlattenImage, Plan, Residual
from outrider.nets.layers import OneHot

PLANS: dict[str, Plan] = {
    "nature": convolutions.NATURE,
    "drq": ((32, 3, 2), (32, 3, 1), (32, 3, 1), (32, 3, 1)),
    "gridworld": ((16, 2, 1), (32, 2, 1), (48, 2, 1)),
}
_IMPALA_WIDTHS = (16, 32, 32)


class Trunk(nn.Module):
    """Reads pixels, or a map of categories such as MiniGrid's, as `width` features."""

    def __init__(self, key: str, entry: ObsSpec, kind: str) -> None:
        super().__init__()
        side = min(entry.shape[:2])
        if kind == "auto":
            kind = "nature" if side >= convolutions.smallest_side(convolutions.NATURE) else "gridworld"
        if side < (needed := convolutions.smallest_side(PLANS.get(kind, [(0, 3, 2)] * len(_IMPALA_WIDTHS)))):
            raise InputError(f"The {kind} encoder needs {needed} pixels a side; {key!r} has {side}. Use a smaller one.")
        self.one_hot = OneHot(entry.classes, entry.shape[2]) if entry.classes else None
        channels = self.one_hot.width if self.one_hot else entry.shape[2]
        layers = _impala(channels) if kind == "impala" else _plain(channels, PLANS[kind], kind != "gridworld")
        self.layers = layers.append(FlattenImage()).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        with torch.no_grad():
            self.width = self(torch.zeros(1, *entry.shape, dtype=torch.uint8)).shape[1]

    def forward(self, images: Tensor) -> Tensor:
        if self.one_hot:
            x = self.one_hot(images.flatten(0, 2)).unflatten(0, images.shape[:3])
        else:
            x = images.float().div_(128).sub_(1)
        return self.layers(x.permute(0, 3, 1, 2))


def random_shift(images: Tensor, pad: int, untouched: int = 0) -> Tensor:
    """DrQ-v2's augmentation (Yarats et al. 2021, arXiv 2107.09645): each frame but the first `untouched` moves by up
    to `pad` pixels along each axis, its edge being repeated.
    """
    count, height, width, channels = images.shape
    down, right = torch.randint(-pad, pad + 1, (2, count, 1), device=images.device)
    down[:untouched] = right[:untouched] = 0
    rows = (torch.arange(height, device=images.device) + down).clamp_(0, height - 1)
    columns = (torch.arange(width, device=images.device) + right).clamp_(0, width - 1)
    moved = images[torch.arange(count, device=images.device)[:, None], rows]
    return moved.gather(2, columns[:, None, :, None].expand(-1, height, -1, channels))


def _plain(channels: int, plan: Plan, centred: bool) -> nn.Sequential:
    layers = nn.Sequential()
    for filters, kernel, stride in plan:
        conv = nn.Conv2d(channels, filters, kernel, stride)
        if centred:  # delta-orthogonal (Xiao et al. 2018, arXiv 1806.05393)
            tap = nn.init.orthogonal_(torch.empty(filters, channels), nn.init.calculate_gain("leaky_relu"))
            for parameter in conv.parameters():
                nn.init.zeros_(parameter)
            conv.weight.data[:, :, kernel // 2, kernel // 2] = tap
        layers.extend([conv, nn.LeakyReLU(inplace=True)])
        channels = filters
    return layers


def _impala(channels: int) -> nn.Sequential:
    layers = nn.Sequential()
    for width in _IMPALA_WIDTHS:
        layers.extend([nn.Conv2d(channels, width, 3, padding=1), nn.MaxPool2d(3, stride=2)])
        for _ in range(2):
            one, other = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
            layers.extend([Residual(nn.LeakyReLU(), one, nn.LeakyReLU(inplace=True), other), nn.GroupNorm(4, width)])
        channels = width
    return layers
