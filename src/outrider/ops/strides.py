"""How a tensor lies in memory."""

from torch import Tensor


def memory_order(tensor: Tensor) -> list[int]:
    """Its axes, outermost first. A dense tensor, permuted so, is contiguous."""
    strides = tensor.stride()
    return sorted(range(tensor.ndim), key=lambda axis: -strides[axis])
