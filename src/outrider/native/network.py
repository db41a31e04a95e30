"""A torch network of dense layers, described for the kernels. Both go on using the same weights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import nn

from outrider.core.spec import MASK, Spec
from outrider.core.step import Arrays
from outrider.native import layers
from outrider.native.layers import BLOCK, LAYER, Adam, Inputs, Net
from outrider.native.products import LANES
from outrider.nets.mlp import MLP
from outrider.nets.optimiser import Optimiser


class _Dense(NamedTuple):
    linear: nn.Linear
    source: int
    activation: str


class Tree:
    """Layers that each read the observation, which is number 0, or an earlier layer."""

    def __init__(self) -> None:
        self.layers: list[_Dense] = []

    def add(self, linear: nn.Linear, source: int, activation: str = "none") -> int:
        """Returns the layer's number."""
        self.layers.append(_Dense(linear, source, activation))
        return len(self.layers)

    def add_hidden(self, mlp: MLP, source: int) -> int:
        for linear in mlp.linears:
            source = self.add(linear, source, mlp.activation)
        return source


class Reader:
    """Observations as `Inputs`: vectors side by side, and for each category the place of its one-hot's 1."""

    def __init__(self, spec: Spec) -> None:
        self._vectors = [key for key, entry in spec.obs.items() if entry.kind == "vector"]
        self._categories = [key for key in spec.obs if key not in self._vectors]
        self._no_mask = np.empty((0, spec.action.width), bool)
        self.dense = sum(spec.obs[key].size for key in self._vectors)
        classes = {key: np.resize(entry.classes or 1, entry.size) for key, entry in spec.obs.items()}
        widths = [int(sizes.sum()) for sizes in classes.values()]
        spans = dict(zip(spec.obs, np.split(np.arange(sum(widths)), np.cumsum(widths)[:-1]), strict=True))
        self.columns = np.concatenate([spans[key] for key in (*self._vectors, *self._categories)])
        sizes = np.concatenate([np.empty(0, int), *(classes[key] for key in self._categories)])
        self.offsets = (self.dense + sizes.cumsum() - sizes).astype(np.int32)

    def inputs(self, obs: Arrays) -> Inputs:
        """Of observations [N, ...] that have been normalised."""
        count = len(next(iter(obs.values())))
        hot = _joined([obs[key] for key in self._categories], count, np.int32)
        dense = _joined([obs[key] for key in self._vectors], count, np.float32)
        return Inputs(dense, hot + self.offsets if self._categories else hot)

    def mask(self, obs: Arrays) -> np.ndarray:
        """[N, choices], or with no rows if every action is legal."""
        return np.ascontiguousarray(obs[MASK]) if MASK in obs else self._no_mask


def make_net(tree: Tree, reader: Reader, optimiser: Optimiser, weights: np.ndarray | None = None) -> Net:
    """On the optimiser's own weights, unless others of the same layout are given."""
    table = np.zeros(len(tree.layers) + 1, LAYER).view(np.recarray)
    table.outputs = np.array([reader.dense, *(dense.linear.out_features for dense in tree.layers)])
    table.width = -(-table.outputs // LANES) * LANES
    for number, (linear, source, activation) in enumerate(tree.layers, 1):
        layer = table[number]
        layer.source = source
        layer.inputs = linear.in_features
        layer.activation = layers.ACTIVATIONS.index(activation)
        layer.is_last_reader = all(later.source != source for later in tree.layers[number:])
        layer.weight = optimiser.offset_of(linear.weight)
        layer.bias = optimiser.offset_of(linear.bias)
    sizes = dict.fromkeys(("packed", "packed_gradient"), (table.inputs + 1) * table.width)
    sizes["padded"] = table.outputs * table.width[table.source] * (table.source > 0)
    sizes |= dict.fromkeys(("out", "out_gradient"), BLOCK * table.width)
    end = layers.ZEROS + table.width.max()
    for name, size in sizes.items():
        table[name] = end + size.cumsum() - size
        end += size.sum()
    memory = _aligned_zeros(end)
    memory[layers.ONE] = 1
    hot = np.zeros((BLOCK, len(reader.offsets)), np.int32)
    return Net(
        np.asarray(table).view(LAYER),
        memory,
        hot,
        reader.columns,
        optimiser.weights.numpy() if weights is None else weights,
    )


def make_adam(optimiser: Optimiser, eps: float, max_norm: float) -> Adam:
    """On the optimiser's own moments, which are what a checkpoint holds."""
    first, second, steps = (optimiser.state_dict()[name].numpy() for name in ("first", "second", "steps"))
    return Adam(np.zeros_like(first), first, second, steps.reshape(1), float(eps), float(max_norm))


def _joined(entries: Sequence[np.ndarray], count: int, dtype: type) -> np.ndarray:
    if len(entries) == 1:
        return np.ascontiguousarray(entries[0], dtype).reshape(count, -1)
    rows = [entry.reshape(count, -1) for entry in entries]
    return np.concatenate(rows, axis=1, dtype=dtype) if rows else np.empty((count, 0), dtype)


def _aligned_zeros(size: int) -> np.ndarray:
    """A vector that lies across two cache lines takes twice as long to read."""
    spare = np.zeros(size + LANES, np.float32)
    skipped = -spare.ctypes.data // 4 % LANES
    return spare[skipped : skipped + size]
