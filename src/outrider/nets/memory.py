"""Memories over time. Each maps (x [T, B, inputs], first [T, B], carry) to ([T, B, width], carry)."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from outrider.core.protocols import Carry
from outrider.core.settings import group, setting
from outrider.nets.layers import Module
from outrider.nets.transformer import Transformer, TransformerSettings
from outrider.nets.vpt import VPTMemory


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
        hidden, outputs = carry["hidden"], []
        for gate_input, candidate_input, kept in zip(to_gates, to_candidate, (~first)[..., None], strict=True):
            hidden = hidden * kept
            update, reset = torch.addmm(gate_input, hidden, self.gates).sigmoid().chunk(2, dim=-1)
            candidate = torch.addmm(candidate_input, reset * hidden, self.candidate).tanh()
            hidden = torch.lerp(candidate, hidden, update)
            outputs.append(hidden)
        return torch.stack(outputs), {"hidden": hidden}
