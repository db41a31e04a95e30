"""Several networks of one shape, run as one batched product: an ensemble, or one agent for each task."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from outrider.nets.layers import ACTIVATIONS, Activation, in_bf16
from outrider.nets.products import stacked_linear


class StackedLinear(nn.Module):
    """Weights start uniform within gain / sqrt(inputs), and biases within 1 / sqrt(inputs)."""

    def __init__(self, members: int, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(members, inputs, outputs).uniform_(-gain * bound, gain * bound))
        self.bias = nn.Parameter(torch.empty(members, 1, outputs).uniform_(-bound, bound))

    def forward(self, x: Tensor, frozen: bool = False) -> Tensor:
        weight, bias = (self.weight.detach(), self.bias.detach()) if frozen else (self.weight, self.bias)
        return stacked_linear(x.expand(len(weight), -1, -1), weight, bias)


class StackedMLP(nn.Module):
    """[N, sizes[0]], or [members, N, sizes[0]] to give each its own input, to [members, N, sizes[-1]]."""

    def __init__(
        self, members: int, sizes: Sequence[int], activation: Activation = "relu", gain: float = 1.0, bf16: bool = False
    ) -> None:
        """With `bf16`, the layers between hidden ones compute in it. Inputs and outputs keep all their digits."""
        super().__init__()
        self._in_bf16 = range(1, len(sizes) - 2) if bf16 else range(0)
        self.layers = nn.ModuleList(StackedLinear(members, a, b, gain) for a, b in pairwise(sizes))
        self.activation = ACTIVATIONS[activation]

    def forward(self, x: Tensor, frozen: bool = False) -> Tensor:
        """With `frozen`, gradient reaches the input but not the weights."""
        for index, layer in enumerate(self.layers):
            x = self.activation(x) if index else x
            if index in self._in_bf16:
                with in_bf16(True, x.device):
                    x = layer(x, frozen)
            else:
                x = layer(x.float(), frozen)
        return x
