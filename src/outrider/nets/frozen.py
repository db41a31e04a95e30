"""A pretrained network within the user's own encoder."""

import copy
import hashlib
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any

import torch
from torch import nn

from outrider.core.errors import InputError
from outrider.nets.layers import Module

_KEPT = 8


class Frozen(Module):
    """`build(*arguments)` makes it once for the whole process, and all copies share that. Only its digest is saved.

    It is in evaluation mode, and no gradient flows through it.
    """

    def __init__(self, build: Callable[..., nn.Module], *arguments: Hashable) -> None:
        super().__init__()
        self._recipe = _Recipe(build, arguments)
        self._digest = _built(build, arguments)[1]

    @property
    def network(self) -> Any:
        """On this module's device."""
        return _on_device(self._recipe.build, self._recipe.arguments, self.device)

    @torch.no_grad()
    def forward(self, *inputs: Any, **named: Any) -> Any:
        return self.network(*inputs, **named)

    def get_extra_state(self) -> str:
        return self._digest

    def set_extra_state(self, state: str) -> None:
        if state != self._digest:
            given = ", ".join(map(repr, self._recipe.arguments))
            raise InputError(f"The frozen network ({given}) now has other weights than this policy was trained with.")


class _Recipe:
    """A copy of the module has the same one, since a copy of a bound method would be another key."""

    def __init__(self, build: Callable[..., nn.Module], arguments: tuple) -> None:
        self.build = build
        self.arguments = arguments

    def __deepcopy__(self, memo: dict) -> "_Recipe":
        return self


@lru_cache(_KEPT)
def _built(build: Callable[..., nn.Module], arguments: tuple) -> tuple[nn.Module, str]:
    """Its random numbers are its own, so that a run is the same whether or not an earlier one has built it."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        network = build(*arguments).requires_grad_(False).eval().cpu()
    digest = hashlib.sha256()
    for tensor in network.state_dict().values():
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy())
    return network, digest.hexdigest()


@lru_cache(_KEPT)
def _on_device(build: Callable[..., nn.Module], arguments: tuple, device: torch.device) -> nn.Module:
    network = _built(build, arguments)[0]
    return network if device.type == "cpu" else copy.deepcopy(network).to(device)
