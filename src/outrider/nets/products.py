"""Linear layers whose large products go to oneDNN where that is faster. Odd batch sizes stay with torch."""

from typing import Any

import torch
from torch import Tensor, nn

from outrider.core import onednn
from outrider.nets.batch_sizes import round_size


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As torch's."""
    if not _suits_onednn(x, weight.shape[0]):
        return nn.functional.linear(x, weight, bias)
    if x.ndim == 2:  # a view of the result could not be changed in place without a copy in its gradient
        return _Product.apply(x, weight.T, bias)
    return _Product.apply(x.reshape(-1, x.shape[-1]), weight.T, bias).view(*x.shape[:-1], -1)


def stacked_linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Of x [members, N, inputs], weight [members, inputs, outputs] and bias [members, 1, outputs]."""
    if not _suits_onednn(x, weight.shape[2]):
        return torch.baddbmm(bias, x, weight)
    return _Product.apply(x, weight, bias)


def _suits_onednn(x: Tensor, outputs: int) -> bool:
    if type(x) is not Tensor or x.numel() * outputs < onednn.FEWEST_MULTIPLICATIONS:  # a trace keeps torch's own
        return False
    rows = x.numel() // x.shape[-1]
    return x.is_cpu and rows == round_size(rows) and not torch.is_autocast_enabled("cpu") and onednn.is_better()


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x, weight)
        with onednn.multiplying():
            product = x @ weight
        return product if bias is None else product.add_(bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = context.saved_tensors
        for_x, for_weight, for_bias = context.needs_input_grad
        is_transposed = not weight.is_contiguous()  # the gradient takes the weight's own layout
        with onednn.multiplying():
            of_x = gradient @ weight.mT if for_x else None
            of_weight = ((gradient.mT @ x).mT if is_transposed else x.mT @ gradient) if for_weight else None
        return of_x, of_weight, gradient.sum(-2, keepdim=x.ndim > 2) if for_bias else None
