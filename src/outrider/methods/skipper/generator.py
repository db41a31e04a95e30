"""The checkpoint generator: a conditional VAE whose code is a few bits.

It predicts only a state, a place for the agent. The state space then draws that state into the context.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from outrider.core.errors import InputError
from outrider.core.spec import ObsSpec
from outrider.envs.states.space import StateSpace, states_by_cell
from outrider.methods.skipper import losses
from outrider.methods.skipper.settings import GeneratorSettings
from outrider.nets.grid_layers import CellEmbedding, Residual, convolution
from outrider.nets.layers import Module, OneHot, array, in_bf16, on_device
from outrider.nets.mlp import MLP
from outrider.nets.optimiser import Optimiser
from outrider.nets.products import Linear
from outrider.ops import schedules

_DECODINGS_AT_ONCE = 256


class _AsStates(nn.Module):
    """Maps [B, layers, rows, columns] to logits [B, states]."""

    _places: Tensor

    def __init__(self, space: StateSpace) -> None:
        super().__init__()
        by_cell = states_by_cell(space)
        self.layers = by_cell.shape[1]
        self.register_buffer("_places", torch.from_numpy(by_cell.T.ravel().argsort()), persistent=False)

    def forward(self, maps: Tensor) -> Tensor:
        return maps.flatten(1).index_select(1, self._places)


def _code_mlp(settings: GeneratorSettings, outputs: int) -> MLP:
    return MLP((2 * settings.bits, settings.hidden, outputs), "relu", make_layer=Linear)


class _ResidualDecoder(nn.Module):
    def __init__(self, space: StateSpace, settings: GeneratorSettings) -> None:
        super().__init__()
        self._as_states = _AsStates(space)
        channels = settings.channels
        # The second layer is the paper's transposed convolution: its kernel is the whole grid.
        self.code = _code_mlp(settings, math.prod(space.shape) * channels)
        self.context = CellEmbedding(space.entry, channels, positions=False)
        self.fuse = nn.Sequential(Residual(2 * channels, "relu"), convolution(2 * channels, self._as_states.layers, 1))

    def forward(self, codes: Tensor, context: Tensor) -> Tensor:
        maps = self.code(codes).unflatten(1, (*context.shape[1:3], -1)).permute(0, 3, 1, 2)
        return self._as_states(self.fuse(torch.cat([maps, self.context(context)], 1)))


class _DenseDecoder(nn.Module):
    """The code says where, and the context which kinds of cell to avoid."""

    def __init__(self, space: StateSpace, settings: GeneratorSettings) -> None:
        super().__init__()
        self._as_states = _AsStates(space)
        self.code = _code_mlp(settings, space.states)
        self.context = CellEmbedding(space.entry, self._as_states.layers, positions=False)
        nn.init.zeros_(self.context.table)

    def forward(self, codes: Tensor, context: Tensor) -> Tensor:
        return self.code(codes) + self._as_states(self.context(context))


class _Salient(OneHot):
    """Each value's ones sum to 1 over the grid, so the agent weighs as much as all the floor.

    With plain ones, Adam moves a unit by its step size for every cell at once, and on a large grid the codes saturate.
    """

    def __init__(self, entry: ObsSpec) -> None:
        super().__init__(entry.classes, entry.size)
        self._values = sum(entry.classes)

    def forward(self, x: Tensor) -> Tensor:
        ones = super().forward(x).unflatten(1, (-1, self._values))
        return (ones / ones.sum(1, keepdim=True).clamp(min=1)).flatten(1)


class _MaxOverCells(nn.Module):
    """`AdaptiveMaxPool2d(1)`, whose own gradient CUDA refuses under `deterministic`."""

    def forward(self, maps: Tensor) -> Tensor:
        return nn.functional.max_pool2d(maps, maps.shape[2:])


def _compressor(space: StateSpace, settings: GeneratorSettings) -> nn.Module:
    if settings.kind != "residual":
        entry = space.entry
        one_hot = _Salient(entry) if settings.kind == "salient" else OneHot(entry.classes, entry.size)
        hidden = settings.hidden
        return nn.Sequential(one_hot, Linear(one_hot.width, hidden), nn.ReLU(), Linear(hidden, 2 * settings.bits))
    if min(space.shape) < 5:
        raise InputError("The residual generator needs a grid of size 5 or more. Add --generator.kind dense.")
    width = settings.channels
    layers = [CellEmbedding(space.entry, width, positions=False), Residual(width, "relu")]
    for inputs in (width, 2 * width):
        layers += [convolution(inputs, 2 * inputs, 3), Residual(2 * inputs, "relu")]
    return nn.Sequential(*layers, _MaxOverCells(), nn.Flatten(), Linear(4 * width, 2 * settings.bits))


class Generator(Module):
    """Outside, a code is a number below `codes`; inside, a one-hot pair for each of its bits."""

    _pairs: Tensor

    def __init__(self, space: StateSpace, settings: GeneratorSettings) -> None:
        super().__init__()
        self.bits = settings.bits
        self.codes = 2**settings.bits
        self.compressor = _compressor(space, settings)
        self.decoder = (_ResidualDecoder if settings.kind == "residual" else _DenseDecoder)(space, settings)
        bits = torch.arange(self.codes)[:, None] >> torch.arange(self.bits) & 1
        self.register_buffer("_pairs", torch.eye(2)[bits].flatten(1), persistent=False)

    def forward(self, obs: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        """Logits [B, states] for `obs` after its passage through a code, and the code's divergence from uniform."""
        code, divergence = losses.binary_code(self.compressor(obs).float().unflatten(1, (-1, 2)))
        return self.decoder(code.flatten(1), context), divergence

    @torch.no_grad()
    def encode(self, obs: np.ndarray) -> np.ndarray:
        bits = self.compressor(on_device(obs, self.device)).unflatten(1, (-1, 2)).argmax(-1)
        return array(bits) @ (1 << np.arange(self.bits))

    def decode(self, codes: np.ndarray, context: np.ndarray) -> np.ndarray:
        """The likeliest states of codes [B, C], each row in its context."""
        rows = np.arange(len(codes)).repeat(codes.shape[1])
        parts = [np.s_[start : start + _DECODINGS_AT_ONCE] for start in range(0, len(rows), _DECODINGS_AT_ONCE)]
        states = [self._logits(codes.ravel()[part], context[rows[part]]).argmax(-1) for part in parts]
        return np.array(np.concatenate(states) if states else [], np.int64).reshape(codes.shape)

    def decode_all(self, context: np.ndarray) -> np.ndarray:
        return self.decode(np.tile(np.arange(self.codes), (len(context), 1)), context)

    def sample(self, context: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A state for each context, drawn from the decoding of a uniform code."""
        logits = self._logits(rng.integers(self.codes, size=len(context)), context)
        sums = np.exp(logits - logits.max(-1, keepdims=True)).cumsum(-1)
        return (sums < rng.random((len(sums), 1)) * sums[:, -1:]).sum(-1)

    @torch.no_grad()
    def _logits(self, codes: np.ndarray, context: np.ndarray) -> np.ndarray:
        pairs = self._pairs[on_device(codes, self.device)]
        return array(self.decoder(pairs, on_device(context, self.device)))


class GeneratorLearner:
    def __init__(self, generator: Generator, settings: GeneratorSettings) -> None:
        self._generator = generator
        self._settings = settings
        self._optimiser = Optimiser(generator.parameters(), settings.lr, eps=1.5e-4, max_norm=10.0)
        self._updates = 0

    def update(self, obs: Tensor, context: Tensor, states: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """Learns to say which state `obs` shows, given a context of the same layout. Returns each row's loss too."""
        cycle = self._settings.kl_cycle
        kl_weight = schedules.linear(0.0, self._settings.kl_weight, cycle // 2, self._updates % cycle)
        with in_bf16(self._settings.bf16, obs.device):
            logits, divergence = self._generator(obs, context)
        errors = losses.generator_loss(logits.float(), states, divergence, kl_weight)
        self._optimiser.step(errors.mean())
        self._updates += 1
        errors = errors.detach()
        accuracy = (logits.argmax(-1) == states).float().mean()
        return {"generator/loss": errors.mean(), "generator/accuracy": accuracy}, errors.clamp(min=0)

    def state_dict(self) -> dict[str, Any]:
        return {"optimiser": self._optimiser.state_dict(), "updates": self._updates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._optimiser.load_state_dict(state["optimiser"])
        self._updates = state["updates"]
