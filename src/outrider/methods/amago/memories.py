"""Trajectory encoders. Each acts from a carry, as `nets.memory` says, and trains `over_windows` from a blank one."""

import torch
from torch import Tensor, nn

from outrider.core.protocols import Carry
from outrider.methods.amago.encoders import perceptron
from outrider.methods.amago.settings import TrialMemorySettings
from outrider.nets.convolutions import Residual
from outrider.nets.layers import Module
from outrider.nets.transformer import Transformer
from outrider.nets.windows import Windows


class StackedGRU(Module):
    def __init__(self, inputs: int, width: int, layers: int) -> None:
        super().__init__()
        self.gru = nn.GRU(inputs, width, layers)
        self.output = nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width))

    def initial(self, count: int) -> Carry:
        return {"hidden": torch.zeros(count, self.gru.num_layers, self.gru.hidden_size, device=self.device)}

    def forward(self, x: Tensor, first: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        hidden, outputs = carry["hidden"].transpose(0, 1), []
        for row, starts in zip(x, first, strict=True):
            output, hidden = self.gru(row[None], (hidden * ~starts[:, None]).contiguous())
            outputs.append(output)
        return self.output(torch.cat(outputs)), {"hidden": hidden.transpose(0, 1)}

    def over_windows(self, x: Tensor, windows: Windows) -> Tensor:
        return self.output(windows.unpad(self.gru(windows.pad(x).transpose(0, 1))[0].transpose(0, 1)))


class FeedForward(Module):
    def __init__(self, inputs: int, width: int, layers: int) -> None:
        super().__init__()
        blocks = [Residual(*perceptron(width, 4 * width, width), nn.LeakyReLU()) for _ in range(layers)]
        ending = nn.Linear(width, width), nn.LayerNorm(width)
        self.layers = nn.Sequential(nn.Linear(inputs, width), nn.LeakyReLU(), *blocks, *ending)

    def initial(self, count: int) -> Carry:
        return {}

    def forward(self, x: Tensor, first: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        return self.layers(x), {}

    def over_windows(self, x: Tensor, windows: Windows) -> Tensor:
        return self.layers(x)


def make_memory(inputs: int, settings: TrialMemorySettings) -> Transformer | StackedGRU | FeedForward:
    if settings.kind == "transformer":
        return Transformer(inputs, settings.width, settings.layers, settings.context, settings.transformer)
    return (StackedGRU if settings.kind == "gru" else FeedForward)(inputs, settings.width, settings.layers)
