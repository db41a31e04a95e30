"""Small building blocks, and the passage of arrays to and from a device."""

import math
from collections.abc import Callable, Sequence
from typing import Literal, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from outrider.core.spec import ActionSpec, ObsSpec
from outrider.core.step import Arrays

Tensors = dict[str, Tensor]
Bf16 = Literal["auto"] | bool
Activation = Literal["tanh", "relu", "leaky_relu", "elu", "silu"]
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh_,
    "relu": torch.relu_,
    "leaky_relu": nn.functional.leaky_relu_,
    "elu": nn.functional.elu_,
    "silu": nn.functional.silu,
}
"""These may overwrite their input."""

_CPU = torch.device("cpu")

Layer = TypeVar("Layer", bound=nn.Linear | nn.Conv2d)


def on_device(values: np.ndarray, device: torch.device) -> Tensor:
    """The host does not wait for the copy, nor for the work that the device has yet to do before it."""
    tensor = torch.from_numpy(values)
    if device == _CPU:
        return tensor
    if device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=device.type != "mps")  # MPS might read it after it has been freed


def tensors(arrays: Arrays, device: torch.device) -> Tensors:
    if device == _CPU:
        return {key: torch.from_numpy(array) for key, array in arrays.items()}
    return {key: on_device(array, device) for key, array in arrays.items()}


def array(tensor: Tensor) -> np.ndarray:
    return tensor.numpy(force=True)


def rows(batch: Tensors, index: Tensor | slice | tuple) -> Tensors:
    return {key: tensor[index] for key, tensor in batch.items()}


def in_bf16(is_on: object, device: torch.device) -> torch.autocast:
    """Within it, products and convolutions take bfloat16. A setting that is still `auto` is off."""
    return torch.autocast(device.type, torch.bfloat16, enabled=is_on is True, cache_enabled=False)


class Module(nn.Module):
    """A module that knows its device without a search through its parameters."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("_anchor", torch.empty(0), persistent=False)

    @property
    def device(self) -> torch.device:
        return self._buffers["_anchor"].device  # type: ignore[union-attr]

    @property
    def is_on_cpu(self) -> bool:
        return self._buffers["_anchor"].is_cpu  # type: ignore[union-attr]


def orthogonal(layer: Layer, gain: float = math.sqrt(2)) -> Layer:
    nn.init.orthogonal_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


class OneHot(nn.Module):
    """Integers [N, ..., K], with `classes[k]` values at place k, as one float row of `width` for each of N."""

    offsets: Tensor

    def __init__(self, classes: Sequence[int], places: int) -> None:
        super().__init__()
        sizes = torch.tensor(classes).repeat(places // len(classes))
        self.width = int(sizes.sum())
        self.register_buffer("offsets", sizes.cumsum(0) - sizes, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        index = x.reshape(len(x), len(self.offsets)) + self.offsets
        return torch.zeros(len(x), self.width, device=x.device).scatter_(1, index, 1.0)


class WordCounts(nn.Module):
    """Tokens as the number of times that each hash occurs. Their order is lost."""

    def __init__(self, buckets: int) -> None:
        super().__init__()
        self.width = buckets - 1

    def forward(self, tokens: Tensor) -> Tensor:
        index = tokens.flatten(1).long()
        counts = torch.zeros(len(index), self.width + 1, device=index.device)
        return counts.scatter_add_(1, index, torch.ones_like(index, dtype=counts.dtype))[:, 1:]


class _MixedActionRows(nn.Module):
    def __init__(self, spec: ActionSpec) -> None:
        super().__init__()
        self._parts = len(spec.sizes)
        self.one_hot = OneHot(spec.sizes, self._parts)

    def forward(self, actions: Tensor) -> Tensor:
        return torch.cat([self.one_hot(actions[:, : self._parts].long()), actions[:, self._parts :]], dim=1)


def flat_features(entry: ObsSpec) -> tuple[nn.Module, int]:
    """A module that lays an entry out as one row for each sample, and that row's width."""
    if entry.kind == "categories":
        one_hot = OneHot(entry.classes, entry.size)
        return one_hot, one_hot.width
    if entry.is_text:
        counts = WordCounts(entry.classes[0])
        return counts, counts.width
    return nn.Flatten(), entry.size


def action_features(spec: ActionSpec) -> nn.Module:
    """A module that turns actions into float rows of `spec.width`."""
    if spec.kind == "mixed":
        return _MixedActionRows(spec)
    return nn.Identity() if spec.kind == "box" else OneHot(spec.sizes, len(spec.sizes))
