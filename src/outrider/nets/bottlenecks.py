"""From a grid of categories to a vector that holds only a few places of it (Zhao et al. 2024, arXiv 2310.00229).

What a network cannot see, it cannot memorise; so one that is trained on few layouts can still act on new ones.
"""

from dataclasses import dataclass
from typing import Any, Literal, cast

import numpy as np
import torch
from torch import Tensor, nn

from outrider.core.errors import InputError
from outrider.core.settings import setting
from outrider.core.spec import ObsSpec
from outrider.nets import repeats
from outrider.nets.grid_layers import CellEmbedding, CellKinds, Residual, convolution
from outrider.nets.layers import ACTIVATIONS, Activation
from outrider.nets.products import Linear


@dataclass(frozen=True)
class BottleneckSettings:
    kind: Literal["local", "glimpse", "flatten"] = setting(
        "local", "attention over convolved fields; the same over raw fields, at a fraction of the cost; or none"
    )
    embedding: int = setting(16, "size of each grid cell's embedding", least=1)
    width: int = setting(128, "size of the bottleneck's output", least=1)
    kernel: int = setting(8, "side of a field, the square of cells that attention chooses", least=1)
    heads: int = setting(1, "attention heads", least=1)
    top_k: int = setting(4, "fields that each head attends to; 0 for all", least=0)
    layer_norm: bool = setting(True, "normalise the fields and the result")
    positions: bool = setting(False, "also show the bottleneck each cell's x and y")
    census: bool = setting(False, "a glimpse also tells which values occur anywhere, such as whether a key is left")
    activation: Activation = setting("relu", "activation of the bottleneck's residual block")
    rectify: bool = setting(True, "attention's result ends in a ReLU")

    def __post_init__(self) -> None:
        if self.kind == "local" and self.width % self.heads:
            raise InputError(f"The bottleneck's width, {self.width}, must be a multiple of its {self.heads} heads.")
        if self.kind == "glimpse" and self.kernel % 2 == 0:
            raise InputError(f"A glimpse is centred on a cell, so its kernel must be odd, not {self.kernel}.")


def bottleneck(entry: ObsSpec, settings: BottleneckSettings) -> nn.Module:
    """A module from grids [B, N, M, channels] to [B, settings.width]."""
    return {"local": LocalAttention, "glimpse": Glimpse, "flatten": Flatten}[settings.kind](entry, settings)


def _norm(settings: BottleneckSettings) -> nn.Module:
    return nn.LayerNorm(settings.width) if settings.layer_norm else nn.Identity()


def _window(kernel: int, columns: int) -> Tensor:
    """The places of a field's cells in a flat grid of so many columns, counted from the field's corner."""
    return (torch.arange(kernel)[:, None] * columns + torch.arange(kernel)).flatten()


class Trunk(nn.Sequential):
    """An embedding and a residual block. For a large batch, each distinct neighbourhood is convolved once."""

    def __init__(self, entry: ObsSpec, settings: BottleneckSettings) -> None:
        embedding = CellEmbedding(entry, settings.embedding, settings.positions)
        super().__init__(embedding, Residual(settings.embedding, settings.activation))
        self._activation = ACTIVATIONS[settings.activation]
        self._positions = settings.positions

    def forward(self, grids: Tensor) -> Tensor:
        if self._positions or not repeats.is_worthwhile(grids):
            return super().forward(grids)
        embedding, block = cast(tuple[CellEmbedding, Residual], self)
        kinds = embedding.kinds(grids).numpy()
        table = embedding.kinds.values @ embedding.table
        wide, places = repeats.convolve(block.widen, self._activation(table.clone()), kinds)
        narrow, places = repeats.convolve(block.narrow, self._activation(wide), places)
        centres = np.empty(len(narrow), np.int64)
        centres[places] = kinds
        cells = narrow + embedding.kinds.values[torch.from_numpy(centres)] @ embedding.table
        return cells.index_select(0, torch.from_numpy(places.ravel())).view(*kinds.shape, -1).permute(0, 3, 1, 2)


class Flatten(nn.Module):
    def __init__(self, entry: ObsSpec, settings: BottleneckSettings) -> None:
        super().__init__()
        self.trunk = Trunk(entry, settings)
        self._activation = ACTIVATIONS[settings.activation]
        self.output = Linear(entry.shape[0] * entry.shape[1] * settings.embedding, settings.width)

    def forward(self, grids: Tensor) -> Tensor:
        return self.output(self._activation(self.trunk(grids)).permute(0, 2, 3, 1).flatten(1))


class _KnownLinear(torch.autograd.Function):
    """A linear layer whose result has been computed already, and lacks only its gradient."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor, result: Tensor) -> Tensor:
        context.save_for_backward(inputs, weight)
        return result.to(weight.dtype, copy=True)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        inputs, weight = context.saved_tensors
        rows = gradient.flatten(0, -2)
        return gradient @ weight, rows.T @ inputs.flatten(0, -2).to(rows.dtype), rows.sum(0), None


class LocalAttention(nn.Module):
    """The paper's: a constant query picks the top k of a wide convolution's fields.

    The query is folded into the keys, all fields are scored without gradient, only the chosen pass it
    back, and the value map follows the pooling. None of that changes the function.
    """

    _window: Tensor

    def __init__(self, entry: ObsSpec, settings: BottleneckSettings) -> None:
        super().__init__()
        rows, columns, _ = entry.shape
        kernel = settings.kernel
        width = settings.width
        if kernel > min(rows, columns):
            raise InputError(
                f"A field of {kernel} cells a side does not fit a {rows}x{columns} grid. Lower the kernel."
            )
        fields = (rows - kernel + 1) * (columns - kernel + 1)
        self._top_k = min(settings.top_k or fields, fields)
        self._across = columns - kernel + 1
        self.trunk = Trunk(entry, settings)
        self.fields = convolution(settings.embedding, width, kernel)
        self.field_norm = _norm(settings)
        self.norm = _norm(settings)
        self._rectify = nn.ReLU() if settings.rectify else nn.Identity()
        # Not 0, which would leave the first choice of fields to the way that ties are broken.
        self.query = nn.Parameter(0.1 * torch.randn(settings.heads, width // settings.heads))
        self.key = Linear(width, width, bias=False)
        self.value = Linear(width, width)
        self.output = Linear(width, width) if settings.heads > 1 else nn.Identity()
        self.register_buffer("_window", _window(kernel, columns), persistent=False)

    def forward(self, grids: Tensor) -> Tensor:
        if not repeats.is_worthwhile(grids):
            return self._attend(grids)
        distinct, places = repeats.distinct_grids(grids)
        return self._attend(distinct).index_select(0, places)

    def _attend(self, grids: Tensor) -> Tensor:
        cells = self.trunk(grids)
        heads, depth = self.query.shape
        probe = torch.einsum("hd,hdw->hw", self.query, self.key.weight.unflatten(0, (heads, depth))) / depth**0.5
        with torch.no_grad():
            fields = self.fields(cells).permute(0, 2, 3, 1).flatten(1, 2)
            chosen = (probe @ self.field_norm(fields).mT).topk(self._top_k).indices
            fields = fields[torch.arange(len(grids), device=grids.device)[:, None, None], chosen]
        if torch.is_grad_enabled():
            weight = self.fields.weight.permute(0, 2, 3, 1).flatten(1)
            fields = _KnownLinear.apply(self._patches(cells, chosen), weight, self.fields.bias, fields)
        fields = self.field_norm(fields)
        weights = (fields * probe[:, None]).sum(-1, keepdim=True).softmax(-2)
        values = torch.einsum(
            "bhw,hdw->bhd", (weights * fields).sum(-2), self.value.weight.unflatten(0, (heads, depth))
        )
        return self._rectify(self.norm(self.output(values.flatten(1) + self.value.bias)))

    def _patches(self, cells: Tensor, chosen: Tensor) -> Tensor:
        count, width, rows, columns = cells.shape
        corners = chosen // self._across * columns + chosen % self._across
        corners = corners + torch.arange(count, device=cells.device)[:, None, None] * (rows * columns)
        places = (corners[..., None] + self._window).flatten()
        return cells.permute(0, 2, 3, 1).reshape(-1, width).index_select(0, places).view(*chosen.shape, -1)


class Glimpse(nn.Module):
    """Top-k attention without convolutions. Each cell is the centre of a field, and its kind is the field's key.

    Cells of one kind share that kind's attention. So rare kinds are in view from the start, which matters because
    only a chosen field passes gradient. A value is linear in its field's one-hot cells, so pooling comes first.
    """

    _SCORE_GAIN = 3.0  # scores must move by several units, and Adam moves a weight by its step size
    _window: Tensor
    _offsets: Tensor

    def __init__(self, entry: ObsSpec, settings: BottleneckSettings) -> None:
        super().__init__()
        rows, columns, _ = entry.shape
        kernel = settings.kernel
        self.kinds = CellKinds(entry)
        self._margin = kernel // 2
        self._positions = settings.positions
        self._top_k = min(settings.top_k or rows * columns, rows * columns)
        self.scores = nn.Parameter(torch.zeros(settings.heads, sum(entry.classes)))
        sizes = torch.tensor([self.kinds.count + 1] * kernel**2 + [rows, columns] * self._positions)
        self._inputs = int(sizes.sum())
        self._census = settings.census
        self.value = Linear(settings.heads * self._inputs + settings.census * sum(entry.classes), settings.width)
        self.norm = _norm(settings)
        self._rectify = nn.ReLU() if settings.rectify else nn.Identity()
        self.register_buffer("_offsets", sizes.cumsum(0) - sizes, persistent=False)
        self.register_buffer("_window", _window(kernel, columns + kernel - 1), persistent=False)

    def forward(self, grids: Tensor) -> Tensor:
        kinds = self.kinds(grids)
        count, _, columns = kinds.shape
        counts = self._counts(kinds.flatten(1))
        chosen, weights = self.attend(kinds.flatten(1), counts)
        x, y = chosen[..., None] // columns, chosen[..., None] % columns
        padded = nn.functional.pad(kinds, (self._margin,) * 4, value=self.kinds.count)
        places = x * padded.shape[2] + y + self._window
        seen = padded.flatten(1).gather(1, places.flatten(1)).view_as(places)
        ones = (torch.cat([seen, x, y], -1) if self._positions else seen) + self._offsets
        pooled = weights.new_zeros(count, len(self.scores), self._inputs)
        pooled = pooled.scatter_add(2, ones.flatten(2), weights[..., None].expand_as(ones).flatten(2)).flatten(1)
        if self._census:
            pooled = torch.cat([pooled, (counts @ self.kinds.values).clamp_(max=1)], 1)
        return self._rectify(self.norm(self.value(pooled)))

    def attend(self, kinds: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        """For cells [B, cells] and their counts by kind, those chosen and their weights, each [B, heads, k]."""
        scores = self._SCORE_GAIN * self.scores @ self.kinds.values.T - counts.clamp(min=1).log_()[:, None]
        best, chosen = scores.gather(2, kinds[:, None].expand(-1, len(self.scores), -1)).topk(self._top_k)
        return chosen, best.softmax(-1)

    def _counts(self, kinds: Tensor) -> Tensor:
        ones = self.scores.new_ones(()).expand(kinds.shape)
        return ones.new_zeros(len(kinds), self.kinds.count).scatter_add_(1, kinds, ones)
