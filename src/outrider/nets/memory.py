"""Memories over time. Each maps (x [T, B, inputs], first [T, B], carry) to ([T, B, width], carry).

Those with a method `over_windows` can also be trained on sequences of unequal length, each from a blank memory.
"""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from outrider.core.protocols import Carry
from outrider.core.settings import group, setting
from outrider.nets import cudnn
from outrider.nets.layers import Module
from outrider.nets.mlp import MLP, as_sequential
from outrider.nets.products import Linear
from outrider.nets.transformer import Transformer, TransformerSettings
from outrider.nets.vpt import VPTMemory
from outrider.nets.windows import Windows


@dataclass(frozen=True)
class MemorySettings:
    kind: Literal["none", "gru", "transformer", "vpt"] = setting("none", "what remembers earlier steps of the episode")
    width: int = setting(256, "size of its output", least=1)
    layers: int = setting(3, "layers of a transformer", least=1)
    context: int = setting(64, "steps that a transformer attends to", least=1)
    transformer: TransformerSettings = group(TransformerSettings(), "the transformer; vpt reads heads and expansion")


def make_memory(inputs: int, settings: MemorySettings) -> "GRU | Transformer | VPTMemory | None":
    if settings.kind == "vpt":
        shape = settings.transformer
        return VPTMemory(inputs, settings.width, shape.heads, settings.layers, settings.context, shape.expansion)
    if settings.kind == "transformer":
        return Transformer(inputs, settings.width, settings.layers, settings.context, settings.transformer)
    return GRU(inputs, settings.width) if settings.kind == "gru" else None


class GRU(Module):
    """The form of Cho et al. 2014, which RND uses: the reset gate acts before the matrix, not after as in torch's."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.width = width
        gates = nn.init.orthogonal_(torch.empty(width + inputs, 2 * width))
        candidate = nn.init.orthogonal_(torch.empty(width + inputs, width))
        self.gates = nn.Parameter(gates[:width].clone())
        self.candidate = nn.Parameter(candidate[:width].clone())
        self.from_input = nn.Parameter(torch.cat([gates[width:], candidate[width:]], dim=1))
        self.bias = nn.Parameter(torch.zeros(3 * width))

    def initial(self, count: int) -> Carry:
        return {"hidden": torch.zeros(count, self.width, device=self.device)}

    def forward(self, x: Tensor, first: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        to_gates, to_candidate = (x @ self.from_input + self.bias).split(2 * self.width, dim=-1)
        hidden = carry["hidden"]
        outputs = []
        for gate_input, candidate_input, kept in zip(to_gates, to_candidate, (~first)[..., None], strict=True):
            hidden = hidden * kept
            update, reset = torch.addmm(gate_input, hidden, self.gates).sigmoid().chunk(2, dim=-1)
            candidate = torch.addmm(candidate_input, reset * hidden, self.candidate).tanh()
            hidden = torch.lerp(candidate, hidden, update)
            outputs.append(hidden)
        return torch.stack(outputs), {"hidden": hidden}


class StackedGRU(Module):
    """Layers of torch's GRU, as in AMAGO. Its reset gate acts after the matrix, so its weights do not fit `GRU`."""

    def __init__(self, inputs: int, width: int, layers: int) -> None:
        super().__init__()
        self.gru = cudnn.GRU(inputs, width, layers)
        self.output = nn.Sequential(Linear(width, width), nn.LayerNorm(width))

    def initial(self, count: int) -> Carry:
        return {"hidden": torch.zeros(count, self.gru.num_layers, self.gru.hidden_size, device=self.device)}

    def forward(self, x: Tensor, first: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        hidden = carry["hidden"].transpose(0, 1)
        outputs = []
        for row, starts in zip(x, first, strict=True):
            hidden = hidden * ~starts[:, None]
            output, hidden = self.gru(row[None], hidden.contiguous())
            outputs.append(output)
        return self.output(torch.cat(outputs)), {"hidden": hidden.transpose(0, 1)}

    def over_windows(self, x: Tensor, windows: Windows) -> Tensor:
        states, _ = self.gru(windows.pad(x).transpose(0, 1))
        return self.output(windows.unpad(states.transpose(0, 1)))


class _ResidualMLP(MLP):
    def __init__(self, width: int) -> None:
        sizes = (width, 4 * width, width)
        super().__init__(sizes, "leaky_relu", activate_output=True, make_layer=Linear, naming=as_sequential)

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class FeedForward(Module):
    """Residual blocks that remember nothing: the control for a memory."""

    def __init__(self, inputs: int, width: int, layers: int) -> None:
        super().__init__()
        blocks = [_ResidualMLP(width) for _ in range(layers)]
        output = [Linear(width, width), nn.LayerNorm(width)]
        self.layers = nn.Sequential(Linear(inputs, width), nn.LeakyReLU(), *blocks, *output)

    def initial(self, count: int) -> Carry:
        return {}

    def forward(self, x: Tensor, first: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        return self.layers(x), {}

    def over_windows(self, x: Tensor, windows: Windows) -> Tensor:
        return self.layers(x)
