"""Gated linear attention (Yang et al. 2024, arXiv 2312.06635) with rotary positions (Su et al. 2021, arXiv 2104.09864).

Each head keeps a matrix S of fixed size. A step decays it and adds its key times its value, and reads it by its query:

    S_t = decay_t R S_t-1 + k_t v_t^T,    output_t = q_t^T S_t

R turns pairs of key axes by one step's angles, so a query can ask for a key of a given age. The state is always kept
as the newest step sees it, so no position is counted, and an episode may be of any length.

Shapes: T steps, B sequences, H heads, D axes of a head.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from outrider.core.errors import InputError
from outrider.core.protocols import Carry
from outrider.nets import linear_scan
from outrider.nets.layers import Module
from outrider.nets.products import Linear

CHUNK = 64
"""Steps that are computed in parallel. Between chunks only the state passes, so the cost is linear in the length."""
_HEAD_SIZE = 16
_ANGLES = (0.05, 3.1)  # radians a step. Spread evenly, they tell every age up to about 50 from its neighbours
_TURNING_DECAY = (5.0, 9.0)  # the gates' first logits: horizons of 150 to 8,000 steps
_STILL_DECAY = 9.0  # and of the heads that do not turn, which count and keep
_OPEN_GATE = 40.0  # a logit at which nothing decays, and no gradient is left to close it
_FIRST_BIAS = 0.5  # of queries and keys, so that position matters from the first update


class LinearAttention(Module):
    """Residual blocks of half the output's width, and a last layer that reads them beside the input."""

    def __init__(self, inputs: int, width: int, layers: int, lasting: int = 0) -> None:
        super().__init__()
        inner = width // 2
        size = min(inner, _HEAD_SIZE)
        if width % 4 or inner % size:
            raise InputError(
                f"The width of a linear memory must be a multiple of 32, or a smaller one of 4, not {width}."
            )
        if lasting > inner // size:
            raise InputError(f"A linear memory of width {width} has {inner // size} heads, so {lasting} cannot last.")
        self.width = width
        self.embedding = nn.Sequential(Linear(inputs, inner), nn.LayerNorm(inner), nn.SiLU())
        self.blocks = nn.ModuleList(_Block(inner // size, size, lasting) for _ in range(layers))
        self.norm = nn.LayerNorm(inner)
        self.output = Linear(2 * inner, width)
        self._shapes = {"state": (inner // size, size, size), "previous": (inner,)}

    def initial(self, count: int) -> Carry:
        return {
            f"{name}{index}": torch.zeros(count, *shape, device=self.device)
            for index in range(len(self.blocks))
            for name, shape in self._shapes.items()
        }

    def forward(self, x: Tensor, first: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        x = embedded = self.embedding(x)
        next_carry = {}
        for index, block in enumerate(self.blocks):
            state, previous = f"state{index}", f"previous{index}"
            x, next_carry[state], next_carry[previous] = block(x, first, carry[state], carry[previous])
        return functional.silu(self.output(torch.cat([self.norm(x), embedded], dim=-1))), next_carry

    def reading_weights(self, x: Tensor) -> Tensor:
        """[layers, heads, T]: how much of each step's value the last of an episode's inputs [T, inputs] reads."""
        x = self.embedding(x[:, None])
        first = torch.zeros(len(x), 1, dtype=torch.bool, device=x.device)
        blank = self.initial(1)
        weights = []
        for block in self.blocks:
            projected = block.project(x, first, blank["previous0"])[0]  # type: ignore[operator]
            weights.append(_weights_of_last(projected, first, blank["state0"], block.turns))  # type: ignore[arg-type]
            x = block(x, first, blank["state0"], blank["previous0"])[0]
        return torch.stack(weights)


class _Block(nn.Module):
    turns: Tensor
    turn: Tensor

    def __init__(self, heads: int, size: int, lasting: int) -> None:
        super().__init__()
        width = heads * size
        still = heads // 4
        self.norm = nn.LayerNorm(width)
        self.projection = Linear(2 * width, 3 * width + heads)
        self.mix = Linear(width, width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), Linear(width, 2 * width), nn.SiLU(), Linear(2 * width, width))
        self.projection.bias.data[: 2 * width] = _FIRST_BIAS
        decays = [torch.linspace(*_TURNING_DECAY, heads - still), torch.full((still,), _STILL_DECAY)]
        self.projection.bias.data[-heads:] = torch.cat(decays)
        self.projection.bias.data[3 * width + heads - lasting :] = _OPEN_GATE
        turning = torch.linspace(*_ANGLES, (heads - still) * size // 2, dtype=torch.float64).view(heads - still, -1)
        angles = torch.arange(CHUNK + 1)[:, None] * functional.pad(turning, (0, 0, 0, still))[:, None]
        self.register_buffer("turns", torch.stack([angles.cos(), angles.sin()]).float(), persistent=False)
        self.register_buffer("turn", self.turns[:, :, 1].contiguous(), persistent=False)

    def project(self, x: Tensor, first: Tensor, previous: Tensor) -> tuple[Tensor, Tensor]:
        """Queries, keys, values and gates read the present input and the one before it."""
        present = self.norm(x)
        before = previous[None] if len(x) == 1 else torch.cat([previous[None], present[:-1]])
        return self.projection(torch.cat([present, before * ~first[..., None]], dim=-1)).float(), present[-1]

    def forward(self, x: Tensor, first: Tensor, state: Tensor, previous: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        projected, previous = self.project(x, first, previous)
        if linear_scan.suits(projected, state):
            reads, state = linear_scan.scan(projected, first, state, self.turn)
        else:
            reads, state = attend(projected, first, state, self.turns)
        x = x + self.mix(reads)
        return x + self.mlp(x), state, previous


def attend(projected: Tensor, first: Tensor, state: Tensor, turns: Tensor) -> tuple[Tensor, Tensor]:
    """From queries, keys, values and the gates' logits side by side, [T, B, 3 H D + H], to the reads [T, B, H D].

    The state is [B, H, key axes, value axes]. `turns` holds the cosines and sines of each age, [2, H, ages, D / 2].
    """
    heads = state.shape[1]
    query, key, value = projected[..., :-heads].unflatten(-1, (3, heads, -1)).permute(2, 1, 3, 0, 4)  # [B, H, T, D]
    query, key = (functional.normalize(part, dim=-1) for part in (query, key))
    log_decay = functional.logsigmoid(projected[..., -heads:]).permute(1, 2, 0)
    form = attend_one if len(projected) == 1 else attend_chunk
    reads = []
    chunks = (part.split(CHUNK, 2) for part in (query, key, value, log_decay, first.T[:, None]))
    with torch.autocast(state.device.type, enabled=False):  # a state that sums hundreds of steps needs float32
        for query, key, value, log_decay, first in zip(*chunks, strict=True):
            read, state = form(query, key, value, log_decay, first, state, turns)
            reads.append(read)
    return torch.cat(reads, dim=2).permute(2, 0, 1, 3).flatten(2), state


def attend_one(
    query: Tensor, key: Tensor, value: Tensor, log_decay: Tensor, first: Tensor, state: Tensor, turns: Tensor
) -> tuple[Tensor, Tensor]:
    """The recurrence itself, for T = 1. `first` is [B, 1, T]."""
    kept = (log_decay.exp() * ~first)[..., None]
    state = kept * _aged(state, turns[:, :, 1:2]) + key.mT * value
    return query @ state, state


def attend_chunk(
    query: Tensor, key: Tensor, value: Tensor, log_decay: Tensor, first: Tensor, state: Tensor, turns: Tensor
) -> tuple[Tensor, Tensor]:
    """The same for up to CHUNK steps at once. All are turned into the frame of the step before the chunk."""
    steps = query.shape[2]
    query, key = (_turned(part, *turns[:, :, 1 : steps + 1]) for part in (query, key))
    episode = first.cumsum(-1)
    total = log_decay.cumsum(-1)
    is_seen = (episode[..., None] == episode[..., None, :]).tril()
    decay = (total[..., None] - total[..., None, :]).masked_fill(~is_seen, -torch.inf).exp()  # [B, H, T, T]
    of_state = (total.exp() * (episode == 0))[..., None]
    read = (query @ key.mT * decay) @ value + (of_state * query) @ state
    state = of_state[:, :, -1:] * state + key.mT @ (decay[:, :, -1, :, None] * value)
    return read, _aged(state, turns[:, :, steps : steps + 1])


@torch.enable_grad()
def _weights_of_last(projected: Tensor, first: Tensor, state: Tensor, turns: Tensor) -> Tensor:
    """[H, T]. A read is linear in the values, so its weights are its gradient."""
    heads = state.shape[1]
    projected = projected.detach().requires_grad_()
    reads = attend(projected, first, state, turns)[0][-1, 0].view(heads, -1)
    (gradient,) = torch.autograd.grad(reads[:, 0].sum(), projected)
    return gradient[:, 0, :-heads].unflatten(-1, (3, heads, -1))[:, 2, :, 0].T


def _aged(state: Tensor, turn: Tensor) -> Tensor:
    """As a later step sees it."""
    return _turned(state.mT, turn[0], -turn[1]).mT


def _turned(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    one, other = x.chunk(2, dim=-1)
    return torch.cat([one * cos - other * sin, other * cos + one * sin], dim=-1)
