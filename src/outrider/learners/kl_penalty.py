"""A loss term that holds a tuned policy near its frozen base (Nottingham et al. 2023, arXiv 2301.12050)."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from outrider.collection.rollout import Rollout
from outrider.core.settings import setting
from outrider.core.spec import MASK
from outrider.core.step import Arrays
from outrider.learners.ppo import Minibatch
from outrider.nets.layers import Tensors, array, on_device, tensors
from outrider.ops.divergences import categorical_kl, gaussian_kl
from outrider.policies.actor_critic import Outputs
from outrider.policies.adapters.policy import AdaptedPolicy


@dataclass(frozen=True)
class KLSettings:
    coef: float = setting(0.1, "weight of the divergence from the base in the loss", least=0)
    decay: float = setting(0.999, "kl.coef is multiplied by this after every rollout", above=0, most=1)
    step: float = setting(
        0.0, "the step size is held down so that one rollout moves the policy this far; 0 for no limit", least=0
    )


class KLPenalty:
    """coef * KL(policy || base). The base passes over each rollout once, with a memory of its own."""

    def __init__(self, policy: AdaptedPolicy, settings: KLSettings, count: int) -> None:
        self._base = policy.base.network
        self._action = policy.base.action
        self._frozen_stages = policy.network.frozen_stages
        self._settings = settings
        self._rollouts = 0
        self._carry = self._base.initial(count)
        self._coef = torch.tensor(settings.coef, device=self._base.device)  # a compiled update reads the tensor
        self.divergence = 0.0
        """Its mean over the latest rollout."""

    @property
    def coef(self) -> float:
        return self._settings.coef * self._settings.decay**self._rollouts

    @torch.no_grad()
    def with_base_distribution(self, rollout: Rollout) -> Rollout:
        """The rollout, with the extra `base` that `loss` reads. It must see every rollout, once and in order."""

        def flat(arrays: Arrays) -> Tensors:
            return {key: value.flatten(0, 1) for key, value in tensors(arrays, self._base.device).items()}

        obs = flat(rollout.acted_obs)
        extras = flat(rollout.extras)
        first = on_device(rollout.first[:-1], self._base.device)
        features, self._carry = self._base(obs, first, self._carry, self._frozen_stages)
        base = self._base.head(features) + extras.get("shift", 0)
        self.divergence = self._kl(extras["distribution"], base, obs).item()
        return replace(rollout, extras=rollout.extras | {"base": array(base.unflatten(0, first.shape))})

    def loss(self, batch: Minibatch, outputs: Outputs) -> Tensor:
        return self._coef * self._kl(outputs.distribution, batch.samples["base"], batch.obs)

    def decay(self) -> None:
        """Call after each rollout."""
        self._rollouts += 1
        self._coef.fill_(self.coef)

    def state_dict(self) -> dict[str, Any]:
        return {"rollouts": self._rollouts, "carry": self._carry, "divergence": self.divergence}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._carry = {key: tensor.to(self._base.device) for key, tensor in state["carry"].items()}
        self.divergence = state["divergence"]
        self._rollouts = state["rollouts"]
        self._coef.fill_(self.coef)

    def _kl(self, ours: Tensor, base: Tensor, obs: Tensors) -> Tensor:
        action = self._action
        if action.kind == "box":
            return gaussian_kl(ours, base).mean()
        logits = sum(action.sizes)
        mask = obs[MASK][:, :logits] if MASK in obs else None
        divergence = categorical_kl(ours[:, :logits], base[:, :logits], action.sizes, mask)
        if action.kind == "mixed":
            divergence = divergence + gaussian_kl(ours[:, logits:], base[:, logits:])
        return divergence.mean()
