"""AMAGO's causal transformer (Grigsby et al. 2024, arXiv 2310.09971), with a key/value cache for acting.

Its three stabilisers are NormFormer's extra norms and head scales (Shleifer et al. 2021, arXiv 2110.09456) and
sigma-reparam (Zhai et al. 2023, arXiv 2303.06296).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from outrider.core.errors import InputError
from outrider.core.protocols import Carry
from outrider.core.ram import check_memory
from outrider.core.settings import setting
from outrider.nets.batch_sizes import filled
from outrider.nets.layers import Module
from outrider.nets.products import Linear, linear
from outrider.nets.windows import Windows

Attend = Callable[[int, Tensor], Tensor]
"""From a layer's index and its queries, keys and values [N, 3, heads, size] to what is read, [N, heads, size]."""


@dataclass(frozen=True)
class TransformerSettings:
    heads: int = setting(8, "attention heads", least=1)
    expansion: int = setting(4, "width of the feed-forward layers, in multiples of the memory's", least=1)
    dropout: float = setting(
        0.05, "dropout after the input and each feed-forward layer; PPO never uses it", least=0, most=0.9
    )
    position: Literal["sinusoid", "learned", "rotary"] = setting("sinusoid", "how an episode's step is encoded")
    positions: int = setting(10_000, "rows of the table of learned positions; later steps share the last", least=1)
    extra_norms: bool = setting(True, "layer norms after attention and inside the feed-forward layers")
    head_scales: bool = setting(True, "a learnt scale for each head")
    spectral: bool = setting(True, "divide weights by their spectral norm (sigma-reparam)")


class SpectralLinear(Linear):
    """The weight is gain * W / sigma(W). A pass that records gradients refines sigma by one power step."""

    left: Tensor
    right: Tensor

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__(inputs, outputs, bias)
        nn.init.trunc_normal_(self.weight, std=0.02)
        if bias:
            nn.init.zeros_(self.bias)
        left, _, right = torch.linalg.svd(self.weight.detach(), full_matrices=False)
        self.register_buffer("left", left[:, 0].clone())
        self.register_buffer("right", right[0].clone())
        self.gain = nn.Parameter(torch.ones(()))

    def effective_weight(self) -> Tensor:
        if torch.is_grad_enabled():
            weight = self.weight.detach()
            left = weight @ self.right
            right = left @ weight
            # New tensors, since an earlier pass may still need the old ones for its gradient.
            self._buffers.update(left=left.div_(left.norm()), right=right.div_(right.norm()))
        return self.weight * (self.gain / self.left.dot(self.weight @ self.right))

    def forward(self, x: Tensor) -> Tensor:
        if not torch.is_autocast_enabled(x.device.type):
            return linear(x, self.effective_weight(), self.bias)
        with torch.autocast(x.device.type, enabled=False):  # sigma needs full precision
            weight = self.effective_weight()
        return linear(x, weight, self.bias)


class Layer(nn.Module):
    def __init__(self, width: int, settings: TransformerSettings) -> None:
        super().__init__()
        dense = SpectralLinear if settings.spectral else Linear
        extra_norm = nn.LayerNorm if settings.extra_norms else nn.Identity
        inner = settings.expansion * width
        self._heads = settings.heads
        self.before = nn.Sequential(nn.LayerNorm(width), dense(width, 3 * width, bias=False))
        self.head_scales = nn.Parameter(torch.ones(settings.heads, 1)) if settings.head_scales else None
        self.after = nn.Sequential(dense(width, width), extra_norm(width))
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width),
            dense(width, inner),
            nn.LeakyReLU(inplace=True),
            extra_norm(inner),
            dense(inner, width),
            nn.Dropout(settings.dropout),
        )

    def forward(self, x: Tensor, index: int, attend: Attend) -> Tensor:
        read = attend(index, self.before(x).unflatten(1, (3, self._heads, -1)))
        x = x + self.after((read if self.head_scales is None else read * self.head_scales).flatten(1))
        return x + self.feed_forward(x)


class Transformer(Module):
    """A memory in which each step attends to the last `context` steps of its episode, itself included."""

    frequencies: Tensor

    def __init__(self, inputs: int, width: int, layers: int, context: int, settings: TransformerSettings) -> None:
        super().__init__()
        if width % (2 * settings.heads):
            raise InputError(
                f"A transformer's width ({width}) must be a multiple of twice its heads ({settings.heads})."
            )
        self.width = width
        self._context = context
        self._settings = settings
        self._cache_bytes = 2 * 4 * layers * context * width
        self._check_cache(1)
        self.embedding = Linear(inputs, width)
        self.dropout = nn.Dropout(settings.dropout)
        self.table = nn.Embedding(settings.positions, width) if settings.position == "learned" else None
        self.layers = nn.ModuleList(Layer(width, settings) for _ in range(layers))
        self.norm = nn.LayerNorm(width)
        size = width // settings.heads if settings.position == "rotary" else width
        self.register_buffer("frequencies", 10_000 ** (-torch.arange(0, size, 2) / size), persistent=False)

    def initial(self, count: int) -> Carry:
        """Each layer's keys and values of the steps before, newest last, and how many steps the episode has had."""
        self._check_cache(count)
        heads = self._settings.heads
        shape = count, 2, heads, self._context - 1, self.width // heads
        caches = {f"cache{index}": torch.zeros(shape, device=self.device) for index in range(len(self.layers))}
        return caches | {"steps": torch.zeros(count, dtype=torch.int64, device=self.device)}

    def forward(self, x: Tensor, first: Tensor, carry: Carry, skipped: Tensor | int = 0) -> tuple[Tensor, Carry]:
        """Continues from the cache: x is [T, B, inputs]. One call equals T calls of one step.

        `skipped` [B] is for sequences that begin within an episode: so many of its steps came before the cache's.
        """
        length = len(x)
        kept = self._context - 1
        now = torch.arange(length, device=x.device)[:, None]
        began = torch.where(first, now, -carry["steps"])
        steps = now - (began.cummax(0).values if length > 1 else began)  # ONNX has no cummax
        age = now + kept - torch.arange(kept + length, device=x.device)
        visible = ((age >= 0) & (age <= steps.T.clamp(max=kept)[..., None]))[:, None]
        next_carry = {"steps": steps[-1] + 1}

        def attend(index: int, projected: Tensor) -> Tensor:
            projected = projected.unflatten(0, first.shape).permute(1, 2, 3, 0, 4)
            known = torch.cat([carry[f"cache{index}"], projected[:, 1:]], dim=3)
            next_carry[f"cache{index}"] = known[:, :, :, length:]
            read = functional.scaled_dot_product_attention(projected[:, 0], known[:, 0], known[:, 1], visible)
            return read.permute(2, 0, 1, 3).flatten(0, 1)

        positions = (steps + skipped).flatten()
        return self._encode(x.flatten(0, 1), positions, attend).unflatten(0, first.shape), next_carry

    def reading_weights(self, x: Tensor) -> Tensor:
        """[layers, heads, T]: the attention that the last of an episode's inputs [T, inputs] pays to each."""
        steps = torch.arange(len(x), device=x.device)[-len(self.layers) * self._context :]  # no others reach it
        age = steps[:, None] - steps
        is_hidden = (age < 0) | (age >= self._context)
        weights = []

        def attend(index: int, projected: Tensor) -> Tensor:
            query, key, value = projected.permute(1, 2, 0, 3)
            shares = (query @ key.mT / query.shape[-1] ** 0.5).masked_fill(is_hidden, -torch.inf).softmax(-1)
            weights.append(shares[:, -1])
            return (shares @ value).transpose(0, 1)

        self._encode(x[steps], steps, attend)
        return functional.pad(torch.stack(weights), (len(x) - len(steps), 0))

    def _check_cache(self, count: int) -> None:
        if count * self._cache_bytes > 1 << 28:  # asking costs more than a small `initial` does
            what = f"A transformer's memory with a context of {self._context:,} steps"
            check_memory(count * self._cache_bytes, what, "Lower its context.")

    def over_windows(self, x: Tensor, windows: Windows) -> Tensor:
        """Starts from a blank memory in each window: x is [N, inputs]."""
        count = len(x)

        def attend(index: int, projected: Tensor) -> Tensor:
            # On a CPU, torch's attention is several times as slow in bfloat16.
            padded = windows.pad(projected[:count].to(self.norm.weight.dtype if x.is_cpu else projected.dtype))
            query, key, value = padded.transpose(1, 3).unbind(2)
            with torch.autocast("cpu", enabled=False):
                read = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
            return filled(windows.unpad(read.transpose(1, 2)))

        return self._encode(filled(x), filled(windows.steps), attend)[:count]

    def _encode(self, x: Tensor, steps: Tensor, attend: Attend) -> Tensor:
        x = self.embedding(x)
        angles = steps[:, None] * self.frequencies
        if self.table is not None:
            x = x + self.table(steps.clamp(max=self._settings.positions - 1))
        elif self._settings.position == "sinusoid":
            x = x + torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)
        else:
            attend = _rotary(attend, angles)
        x = self.dropout(x)
        for index, layer in enumerate(self.layers):
            x = layer(x, index, attend)
        return self.norm(x)


def _rotary(attend: Attend, angles: Tensor) -> Attend:
    """Turns queries and keys by their step's angles (Su et al. 2021, arXiv 2104.09864)."""
    sin = angles.sin()[:, None, None]
    cos = angles.cos()[:, None, None]

    def turned(index: int, projected: Tensor) -> Tensor:
        one, other = projected[:, :2].chunk(2, dim=-1)
        rotated = torch.cat([one * cos - other * sin, other * cos + one * sin], dim=-1)
        return attend(index, torch.cat([rotated, projected[:, 2:]], dim=1))

    return turned
