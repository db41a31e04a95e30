"""Moving averages that standardise the encoder's input and the critics' output."""

import torch
from torch import Tensor, nn

from outrider.core import ranks


class _MovingMoments(nn.Module):
    """The mean and mean square of rows [N, width], at a rate that starts at a half and falls to `rate`."""

    mean: Tensor
    square: Tensor
    kept: Tensor

    def __init__(self, width: int, rate: float, square: float) -> None:
        super().__init__()
        self._rate = rate
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("square", torch.full((width,), square))
        self.register_buffer("kept", torch.tensor(rate))  # 1 - (1 - rate)^t

    @torch.no_grad()
    def update(self, rows: Tensor) -> None:
        moments = torch.stack([rows.mean(0), rows.square().mean(0)])
        ranks.average_(moments)
        self.kept.mul_(1 - self._rate).add_(self._rate)
        rate = self._rate / self.kept
        self.mean.lerp_(moments[0], rate)
        self.square.lerp_(moments[1], rate)


class InputNorm(_MovingMoments):
    def __init__(self, width: int) -> None:
        super().__init__(width, rate=1e-4, square=1.0)

    def forward(self, x: Tensor) -> Tensor:
        """A feature that hardly varies is only centred."""
        std = (self.square - self.mean.square() + 1e-5).clamp_(1e-6, 1e12).sqrt_()
        return ((x - self.mean) / torch.where(std > 0.01, std, 1)).clamp_(-1e4, 1e4)


class PopArt(_MovingMoments):
    """Normalised values, one scale for each discount (van Hasselt et al. 2016, arXiv 1602.07714).

    When the statistics move, `weight` and `bias` move against them, so that no value changes.
    """

    weight: Tensor
    bias: Tensor
    std: Tensor

    def __init__(self, gammas: int, enabled: bool = True) -> None:
        super().__init__(gammas, rate=5e-4, square=100.0 if enabled else 1.0)
        self._is_enabled = enabled
        self.register_buffer("weight", torch.ones(gammas))
        self.register_buffer("bias", torch.zeros(gammas))
        self.register_buffer("std", self.square.sqrt())

    def forward(self, raw: Tensor) -> Tensor:
        """A critic's output [..., G] as a normalised value."""
        return torch.addcmul(self.bias, raw, self.weight)

    def value(self, raw: Tensor) -> Tensor:
        """The same in the reward's units."""
        return torch.addcmul(self.mean, self(raw), self.std)

    def normalise(self, value: Tensor) -> Tensor:
        return (value - self.mean) / self.std

    @torch.no_grad()
    def update(self, rows: Tensor) -> None:
        if self._is_enabled:
            offset = self.std * self.bias + self.mean
            super().update(rows)
            std = (self.square - self.mean.square()).clamp_(1e-4, 1e8).sqrt_()
            self.weight = self.weight * self.std / std
            self.bias = (offset - self.mean) / std
            self.std = std
