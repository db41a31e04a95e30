"""The policy of `finetune`: a frozen base under one adapter."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from outrider.core.protocols import Carry, Decision, named, within
from outrider.core.spec import MASK, Spec
from outrider.core.step import Step, select
from outrider.methods.deckard.base import Base
from outrider.methods.deckard.network import FEATURES, Network
from outrider.methods.deckard.settings import TuningConfig
from outrider.nets.layers import array, tensors
from outrider.viz.mind import Mind

MEMORY, ADVISOR = "memory.", "advisor."


class Adapted(nn.Module):
    """It is empty until it is given a base or a stored state, since only they know its shape."""

    base: Base
    network: Network

    def __init__(self, config: TuningConfig, spec: Spec) -> None:
        super().__init__()
        self._config, self.spec = config, spec

    @property
    def device(self) -> torch.device:
        return self.network.device

    def on(self, base: Base, network: Network | None = None) -> "Adapted":
        self.base, self.network = base, base.tuned(self._config.tune) if network is None else network
        return self

    def initial(self, count: int) -> Carry:
        return named(MEMORY, self.network.initial(count)) | named(ADVISOR, self.base.initial(count))

    @torch.no_grad()
    def act(self, carry: Carry, step: Step, rng: np.random.Generator | None) -> Decision:
        """The extras hold the frozen features, so that learning never computes them again."""
        network = self.network
        kept, features, memory = self._features(carry, step)
        extras = {"distribution": array(network.head(features))}
        shift, advisor = self.base.advise(within(ADVISOR, carry), step, rng)
        if shift is not None:
            extras = {"distribution": extras["distribution"] + shift, "shift": shift}
        extras["chosen"] = network.head.sample(extras["distribution"], step.obs.get(MASK), rng)  # type: ignore[arg-type]
        extras |= {FEATURES: array(kept[FEATURES])} if network.cut else {}
        extras |= {MASK: step.obs[MASK]} if MASK in step.obs else {}
        action = network.executed(extras["chosen"])
        return Decision(action, named(MEMORY, memory) | named(ADVISOR, self.base.heard(advisor, action)), extras)

    @torch.no_grad()
    def explain(self, carry: Carry, step: Step, decision: Decision) -> Mind:
        extras, value = select(decision.extras, 0), self.network.value_head(self._features(carry, step)[1])
        return Mind({"value": value.item()}, self.network.head.describe(extras["distribution"], extras.get(MASK)))  # type: ignore[arg-type]

    def adapter(self) -> dict[str, Any]:
        return self.base.adapter_of(self.network, self._config.tune)

    def state_dict(self) -> dict[str, Any]:  # type: ignore[override]
        return {"base": self.base.stored(), "adapter": self.adapter()}

    def load_state_dict(self, state: dict[str, Any]) -> None:  # type: ignore[override]
        if not hasattr(self, "base"):
            self.on(Base.restored(state["base"], self._config, self.spec))
        self.base.adapted(state["adapter"], "This run", into=self.network)

    def _features(self, carry: Carry, step: Step) -> tuple[dict[str, Tensor], Tensor, Carry]:
        kept = self.network.frozen(tensors(step.obs, self.device))
        first = torch.from_numpy(step.first[None]).to(self.device)
        features, memory = self.network(kept, first, within(MEMORY, carry))
        return kept, features, memory
