"""A map of where a trial has been and of what it was paid there. It is ours, and has no weights.

A GRU is slow to learn which places it has found empty, since each changes its loss so little.
"""

import numpy as np
import torch
from torch import Tensor, nn

from outrider.methods.borel.embeddings import Range

_RADIUS = 0.15  # as a share of each number's range
_LOOKED_AT = 20_000


class Places(nn.Module):
    """Observations that lie at least a radius apart, taken as they come until there are `count`."""

    centres: Tensor
    is_set: Tensor

    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.register_buffer("centres", torch.zeros(count, width))
        self.register_buffer("is_set", torch.zeros(count, dtype=torch.bool))

    def forward(self, obs: Tensor, span: Range) -> Tensor:
        """The nearness to each, from 0 to 1."""
        return (-self._squared_radii(obs, span)).exp() * self.is_set

    def extend(self, seen: np.ndarray, span: Range) -> None:
        obs = self.centres.new_tensor(seen[:: -(-len(seen) // _LOOKED_AT)])
        for place in range(int(self.is_set.sum()), len(self.centres)):
            obs = obs[(self._squared_radii(obs, span)[:, :place] > 1).all(1)]
            if not len(obs):
                break
            self.centres[place] = obs[0]
            self.is_set[place] = True

    def _squared_radii(self, obs: Tensor, span: Range) -> Tensor:
        here, centres = span(obs), span(self.centres)
        squared = here.square().sum(-1, keepdim=True) - 2 * here @ centres.T + centres.square().sum(-1)
        return squared / _RADIUS**2
