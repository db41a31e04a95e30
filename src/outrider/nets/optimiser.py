"""One gradient step: differentiate, average over ranks, clip, Adam."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from outrider.core import ranks


class Optimiser:
    """AdamW over one flat vector, of which the parameters become views.

    A small network's step is bound by the number of calls, and this makes the same few whatever the number of
    layers. Make it after the network has moved to its device. No `.grad` is ever set, so a loss trains only
    the optimiser that it is given to.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float,
        eps: float = 1e-8,
        max_norm: float = 0.0,
        weight_decay: float = 0.0,
    ) -> None:
        self.lr = lr
        self._eps, self._max_norm, self._weight_decay = eps, max_norm, weight_decay
        self._parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self._weights = self._parameters[0].new_empty(sum(parameter.numel() for parameter in self._parameters))
        self._gradient, self._first, self._second = (torch.zeros_like(self._weights) for _ in range(3))
        self._steps = self._weights.new_zeros(())
        self._gradients = self._views(self._gradient)
        for parameter, view in zip(self._parameters, self._views(self._weights), strict=True):
            parameter.data = view.copy_(parameter.data)

    def step(self, loss: Tensor) -> Tensor:
        """Lower `loss`. Returns the gradient's norm before clipping."""
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        torch._foreach_copy_(self._gradients, gradients)
        ranks.average_(self._gradient)
        norm = self._gradient.dot(self._gradient).sqrt()
        if self._max_norm:
            self._gradient.mul_((self._max_norm / (norm + 1e-6)).clamp_(max=1.0))
        self._steps += 1
        # The kernel behind torch.optim.AdamW(fused=True), whose Python wrapper costs more than a small step.
        torch._fused_adamw_(
            [self._weights],
            [self._gradient],
            [self._first],
            [self._second],
            [],
            [self._steps],
            lr=self.lr,
            beta1=0.9,
            beta2=0.999,
            weight_decay=self._weight_decay,
            eps=self._eps,
            amsgrad=False,
            maximize=False,
        )
        return norm

    def state_dict(self) -> dict[str, Any]:
        return {"first": self._first, "second": self._second, "steps": self._steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, tensor in self.state_dict().items():
            tensor.copy_(state[name])

    def _views(self, flat: Tensor) -> list[Tensor]:
        """One view for each parameter, with its strides, so that channels-last weights stay so."""
        parts = flat.split([parameter.numel() for parameter in self._parameters])
        return [
            part.as_strided(parameter.shape, torch.empty_like(parameter).stride())
            for part, parameter in zip(parts, self._parameters, strict=True)
        ]
