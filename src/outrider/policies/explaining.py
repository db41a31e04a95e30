"""What a policy had in mind, together with how its memory read the episode."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from outrider.core.protocols import Carry, Decision, Policy
from outrider.core.step import Step
from outrider.nets.layers import array
from outrider.viz.mind import Explains, Mind

_MOST_STEPS = 10_000


class Explainer:
    """For a policy that plays in one slot. A memory keeps only sums or a window, so its inputs are kept here."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        modules = policy.modules() if isinstance(policy, nn.Module) else ()
        self._memories = [module for module in modules if hasattr(module, "reading_weights")]
        self._memory: Any = None
        self._inputs: list[Tensor] = []

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Round each call of the policy's `act`."""
        with ExitStack() as hooks:
            for memory in self._memories:
                hooks.enter_context(memory.register_forward_pre_hook(self._hear))
            yield

    def explain(self, carry: Carry, step: Step, decision: Decision) -> Mind:
        policy = self._policy
        mind = policy.explain(carry, step, decision) if isinstance(policy, Explains) else Mind()
        if not 0 < len(self._inputs) <= _MOST_STEPS:
            return mind
        with torch.no_grad():
            return replace(mind, attention=array(self._memory.reading_weights(torch.cat(self._inputs).float())))

    def _hear(self, memory: nn.Module, arguments: tuple) -> None:
        """Of several memories, the first to be called is the actor's."""
        self._memory = self._memory or memory
        x, first, *_ = arguments
        if memory is self._memory:
            if first[0, 0]:
                self._inputs = []
            if len(self._inputs) <= _MOST_STEPS:
                self._inputs.append(x[:, 0].detach())
