"""The policy that fine-tuning trains: a frozen base under one adapter."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from outrider.core.protocols import Carry, Decision, named, within
from outrider.core.spec import MASK, Spec
from outrider.core.step import Step, select
from outrider.nets.layers import array, on_device, tensors
from outrider.nets.tracing import TracedStep
from outrider.policies.adapters.base import Base
from outrider.policies.adapters.network import FEATURES, Network
from outrider.policies.adapters.settings import BaseSettings, TuneSettings
from outrider.viz.mind import Mind

MEMORY = "memory."
ADVISOR = "advisor."


class AdaptedPolicy(nn.Module):
    """It is empty until it is given a base or a stored state, since only they know its shape."""

    base: Base
    network: Network

    def __init__(self, base: BaseSettings, tune: TuneSettings, spec: Spec, env_id: str) -> None:
        super().__init__()
        self._base_settings = base
        self._tune = tune
        self._spec = spec
        self._env_id = env_id

    @property
    def device(self) -> torch.device:
        return self.network.device

    def on(self, base: Base, network: Network | None = None) -> Self:
        self.base = base
        self.network = base.tuned(self._tune) if network is None else network
        return self

    def initial(self, count: int) -> Carry:
        return named(MEMORY, self.network.initial(count)) | named(ADVISOR, self.base.initial(count))

    @torch.no_grad()
    def act(self, carry: Carry, step: Step, rng: np.random.Generator | None) -> Decision:
        """The extras hold the frozen features, so that learning never computes them again."""
        network = self.network
        frozen, features, memory = self._features(carry, step)
        extras = {"distribution": array(network.head(features))}
        shift, advisor = self.base.shift_of(within(ADVISOR, carry), step, rng)
        if shift is not None:
            extras = {"distribution": extras["distribution"] + shift, "shift": shift}
        extras["chosen"] = network.head.sample(extras["distribution"], step.obs.get(MASK), rng)  # type: ignore[arg-type]
        if network.frozen_stages:
            extras[FEATURES] = array(frozen[FEATURES])
        if MASK in step.obs:
            extras[MASK] = step.obs[MASK]
        action = network.env_action(extras["chosen"])
        advisor = self.base.record_action(advisor, action)
        return Decision(action, named(MEMORY, memory) | named(ADVISOR, advisor), extras)

    def act_traced(self, carry: Carry, step: TracedStep) -> tuple[Tensor, Carry]:
        network = self.network
        first = step.first[None] if network.memory else None
        features, memory = network(network.frozen_features(step.obs), first, within(MEMORY, carry))
        shift, advisor = self.base.shift_traced(within(ADVISOR, carry), step)
        action = network.head.mode(network.head(features) + shift, step.obs.get(MASK))
        return action, named(MEMORY, memory) | named(ADVISOR, advisor)

    def record_action(self, carry: Carry, action: np.ndarray) -> Carry:
        return carry | named(ADVISOR, self.base.record_action(within(ADVISOR, carry), action))

    @torch.no_grad()
    def explain(self, carry: Carry, step: Step, decision: Decision) -> Mind:
        _, features, _ = self._features(carry, step)
        value = self.network.value_head(features)
        extras = select(decision.extras, 0)
        bars = self.network.head.describe(extras["distribution"], extras.get(MASK))  # type: ignore[arg-type]
        return Mind({"value": value.item()}, bars)

    def adapter(self) -> dict[str, Any]:
        return self.base.adapter_of(self.network, self._tune)

    def state_dict(self) -> dict[str, Any]:  # type: ignore[override]
        return {"base": self.base.stored(), "adapter": self.adapter()}

    def load_state_dict(self, state: dict[str, Any]) -> None:  # type: ignore[override]
        if not hasattr(self, "base"):
            self.on(Base.restored(state["base"], self._base_settings, self._spec, self._env_id))
        self.base.load_adapter(state["adapter"], "This run", into=self.network)

    def _features(self, carry: Carry, step: Step) -> tuple[dict[str, Tensor], Tensor, Carry]:
        frozen = self.network.frozen_features(tensors(step.obs, self.device))
        first = on_device(step.first[None], self.device)
        features, memory = self.network(frozen, first, within(MEMORY, carry))
        return frozen, features, memory
