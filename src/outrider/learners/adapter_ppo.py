"""PPO on the trained part of an adapted policy. It reads the features that the frozen part gave while acting."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from outrider.collection.rollout import Rollout
from outrider.core import ranks
from outrider.core.protocols import Carry, within
from outrider.core.spec import MASK, Spec
from outrider.core.step import Arrays, select
from outrider.learners.kl_penalty import KLPenalty
from outrider.learners.ppo import PPO, Stream, Update
from outrider.nets.layers import Module, Tensors, array, orthogonal, tensors
from outrider.policies.actor_critic import Outputs
from outrider.policies.adapters.network import FEATURES, Network
from outrider.policies.adapters.policy import MEMORY

_FIRST_SHARE = 1 / 32
_FASTEST_RISE = 1.5


class TrainedPart(Module):
    """A tuned network as a `PPOPolicy`, whose observations are the frozen features.

    The value of a bonus is of no use after training, so its head is kept here and stays out of the adapter.
    """

    def __init__(self, network: Network, spec: Spec, has_bonus: bool) -> None:
        super().__init__()
        self.network = network
        self.spec = spec
        self.width = network.width
        self.bonus_value_head = orthogonal(nn.Linear(network.width, 1), 0.0) if has_bonus else None
        self.is_recurrent = network.memory is not None
        self.to(network.device)

    def forward(self, obs: Tensors, first: Tensor, carry: Carry) -> Outputs:
        features, _ = self.network(obs, first, carry)
        return Outputs(self.network.head(features), self._values(features), features)

    def score(self, distribution: Tensor, mask: Any, action: Tensor) -> tuple[Tensor, Tensor]:
        return self.network.head.score(distribution, mask, action)

    def trained_parameters(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.parameters() if parameter.requires_grad]

    def update_statistics(self, obs: Arrays) -> None:
        """Those of the base are frozen with it."""

    def critic_features(self, obs: Tensors) -> Tensor:
        return self.network.encode(obs)

    def critic_memory(self, features: Tensor, first: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        return self.network.remember(features, first, carry)

    def critic_head(self, features: Tensor) -> Tensor:
        return self._values(self.network.final(features))

    def _values(self, features: Tensor) -> Tensor:
        value = self.network.value_head(features)
        if self.bonus_value_head is None:
            return value
        return torch.cat([value, self.bonus_value_head(features)], dim=-1)


class AdapterPPO:
    """Learns from the rollouts of an `AdaptedPolicy`, held near its base by `penalty`.

    The same step moves the large logits of a confident base much further than those of an unsure one. So with
    `kl_step` the step size starts small, and rises to the schedule's only while the policy moves less than that.
    """

    def __init__(self, policy: TrainedPart, ppo: PPO, penalty: KLPenalty, kl_step: float = 0.0) -> None:
        self._policy = policy
        self._ppo = ppo
        self._penalty = penalty
        self._kl_step = kl_step
        ppo.lr_share = _FIRST_SHARE if kl_step else 1.0
        ppo.extra_losses.append(penalty.loss)

    def update(self, rollout: Rollout, streams: Sequence[Stream], env_steps: int = 0) -> Update:
        rollout = _in_frozen_features(rollout, self._policy.network)
        rollout = self._penalty.with_base_distribution(rollout)
        update = self._ppo.update(rollout, streams, env_steps)
        self._penalty.decay()
        if self._kl_step:
            moved = float(np.mean(ranks.exchange(update.metrics["policy/approx_kl"])))
            self._ppo.lr_share = min(self._ppo.lr_share * _change(moved / self._kl_step), 1.0)
        return update._replace(metrics=update.metrics | {"policy/kl_to_base": self._penalty.divergence})

    def state_dict(self) -> dict[str, Any]:
        head = self._policy.bonus_value_head
        state = self._ppo.state_dict() | {"lr_share": self._ppo.lr_share}
        return state | ({"bonus_value_head": head.state_dict()} if head else {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._ppo.load_state_dict(state)
        if self._kl_step:
            self._ppo.lr_share = state["lr_share"]
        if head := self._policy.bonus_value_head:
            head.load_state_dict(state["bonus_value_head"])


def _change(excess: float) -> float:
    """The divergence grows as the square of the step size. It is a noisy figure, so rises are slow."""
    return max(excess, _FASTEST_RISE**-2) ** -0.5


@torch.no_grad()
def _in_frozen_features(rollout: Rollout, network: Network) -> Rollout:
    """The rollout as `TrainedPart` reads it. Only the observations that were not acted on have yet to be encoded."""

    def frozen_features(obs: Arrays) -> Arrays:
        return {key: array(value) for key, value in network.frozen_features(tensors(obs, network.device)).items()}

    extras = dict(rollout.extras)
    obs = dict(rollout.obs)
    if network.frozen_stages:
        newest = frozen_features(select(obs, -1))[FEATURES]
        obs = {FEATURES: np.concatenate([extras.pop(FEATURES), newest[None]])}
    if MASK in extras:
        mask = extras.pop(MASK)
        obs[MASK] = np.concatenate([mask, mask[-1:]])  # the last row is only ever valued, so any mask will do
    final_obs = rollout.final_obs and frozen_features(rollout.final_obs)
    action = extras.pop("chosen")
    carry = within(MEMORY, rollout.carry)
    return replace(rollout, obs=obs, final_obs=final_obs, action=action, extras=extras, carry=carry)
