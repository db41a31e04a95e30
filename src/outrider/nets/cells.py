"""Memories that keep a state of fixed size, and the control that keeps none."""

import torch
from torch import Tensor, nn

from outrider.core.protocols import Carry
from outrider.nets import cho_gru, cudnn
from outrider.nets.gru import gru_states
from outrider.nets.layers import Module
from outrider.nets.mlp import MLP
from outrider.nets.products import Linear
from outrider.nets.windows import Windows


class Cell(Module):
    """A memory that is written one step at a time. It is wiped for you where an episode starts."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def initial(self, count: int) -> Carry:
        """The blank state of so many environments: tensors on `self.device`, whose first axis is the environment."""
        raise NotImplementedError

    def step(self, x: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        """From the features [B, inputs] and the state to the output [B, width] and the next state."""
        raise NotImplementedError

    def forward(self, x: Tensor, first: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        blank = self.initial(x.shape[1])
        outputs = []
        for features, starts in zip(x, first, strict=True):
            carry = {
                key: torch.where(starts.view(-1, *[1] * (state.ndim - 1)), state, carry[key])
                for key, state in blank.items()
            }
            output, carry = self.step(features, carry)
            outputs.append(output)
        return torch.stack(outputs), carry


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
        driven = x @ self.from_input + self.bias
        outputs = cho_gru.states(driven, (~first)[..., None], carry["hidden"], self.gates, self.candidate)
        return outputs, {"hidden": outputs[-1]}


class ChangeGRU(GRU):
    """It also reads how its input has changed since the last step, magnified.

    In a smooth world that change is the hidden velocity. It is so small beside the input that a GRU is slow to find it.
    """

    def __init__(self, inputs: int, width: int, gain: float) -> None:
        super().__init__(2 * inputs, width)
        self._inputs = inputs
        self._gain = gain

    def initial(self, count: int) -> Carry:
        sizes = {"last": self._inputs, "has_last": 1}
        return super().initial(count) | {key: torch.zeros(count, sizes[key], device=self.device) for key in sizes}

    def forward(self, x: Tensor, first: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        present = torch.ones_like(x[..., :1])
        has_last = torch.cat([carry["has_last"][None], present[:-1]]) * ~first[..., None]
        change = (x - torch.cat([carry["last"][None], x[:-1]])) * has_last
        outputs, later = super().forward(torch.cat([x, self._gain * change], dim=-1), first, carry)
        return outputs, later | {"last": x[-1], "has_last": present[-1]}


class StackedGRU(Module):
    """Layers of torch's GRU, as in AMAGO. Its reset gate acts after the matrix, so its weights do not fit `GRU`."""

    def __init__(self, inputs: int, width: int, layers: int) -> None:
        super().__init__()
        self.width = width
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
        states = gru_states(self.gru, windows.pad(x).transpose(0, 1))[1:]
        return self.output(windows.unpad(states.transpose(0, 1)))


class _ResidualMLP(MLP):
    def __init__(self, width: int) -> None:
        sizes = (width, 4 * width, width)
        super().__init__(sizes, "leaky_relu", activate_output=True, make_layer=Linear)

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class FeedForward(Module):
    """Residual blocks that remember nothing: the control for a memory."""

    def __init__(self, inputs: int, width: int, layers: int) -> None:
        super().__init__()
        self.width = width
        blocks = [_ResidualMLP(width) for _ in range(layers)]
        output = [Linear(width, width), nn.LayerNorm(width)]
        self.layers = nn.Sequential(Linear(inputs, width), nn.LeakyReLU(), *blocks, *output)

    def initial(self, count: int) -> Carry:
        return {}

    def forward(self, x: Tensor, first: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        return self.layers(x), {}

    def over_windows(self, x: Tensor, windows: Windows) -> Tensor:
        return self.layers(x)
