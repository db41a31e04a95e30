"""Deep Q-learning (Mnih et al. 2015), with the double target of van Hasselt et al. 2016 as a switch."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from outrider.core.protocols import Compiler, plain
from outrider.core.settings import setting
from outrider.learners.value_learning import UpdateResult, ValueSettings, weighted_mean
from outrider.nets.optimiser import Optimiser
from outrider.nets.targets import Target
from outrider.ops.q_learning import cql_penalty, double_q_value, td_target
from outrider.ops.reward_unit import RewardUnit
from outrider.ops.two_hot import histogram_divergence, two_hot
from outrider.policies.q_network import values_of
from outrider.policies.recurrent import action_mask
from outrider.replay.batches import Batch, NStepTarget, Observations


@dataclass(frozen=True)
class DQNSettings(ValueSettings):
    double: bool = setting(True, "the online network picks the next action, and the target network values it")
    loss: Literal["squared", "huber"] = setting("squared", "the loss of plain values; histograms use the KL divergence")


class DQN:
    """`network` maps a batch's observations, or its histories, to [..., A, K], and has `atoms`.

    Batches may have any leading axes.
    """

    def __init__(self, network: nn.Module, settings: DQNSettings, compiler: Compiler = plain) -> None:
        self.network = network.eval()
        self.settings = settings
        self._atoms: Any = network.atoms
        self.optimiser = Optimiser(network.parameters(), settings.lr, settings.adam_eps, settings.max_grad_norm)
        self.target = Target(network)
        self.reward_unit = RewardUnit(settings.normalise_reward)
        self._updates = 0
        self._learn = compiler(self._gradient_step)

    def update(self, batch: Batch) -> UpdateResult:
        self.optimiser.lr = self.settings.lr_at(self._updates)
        result = self._learn(batch)
        self._updates += 1
        if self._updates % self.settings.target_every == 0:
            self.target.follow(self.settings.tau)
        return result

    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor], Tensor]:
        """The loss, figures about it, and each transition's absolute error under the first n-step target."""
        outputs = self.network(batch.obs)
        taken = outputs.take_along_dim(batch.action[..., None, None], dim=-2).squeeze(-2)
        target, *other_targets = (self.targets(n_step) for n_step in batch.n_step_targets)
        losses = sum((self.td_loss(taken, other) for other in other_targets), self.td_loss(taken, target))
        metrics = {}
        if self.settings.cql:
            q_values = _legal(values_of(outputs, self._atoms), batch.obs)
            penalty = cql_penalty(q_values, values_of(taken, self._atoms))
            losses = losses + self.settings.cql * penalty
            metrics["loss/cql"] = penalty.detach().mean()
        q_taken = values_of(taken.detach(), self._atoms)
        metrics["q/mean"] = q_taken.mean()
        return weighted_mean(losses, batch.weight), metrics, (q_taken - target).abs()

    @torch.no_grad()
    def targets(self, n_step: NStepTarget) -> Tensor:
        target = td_target(n_step.reward, n_step.discount, self.next_value(n_step.obs))
        return target if self._atoms is None else target.clamp(self._atoms[0], self._atoms[-1])

    def next_value(self, obs: Observations) -> Tensor:
        """V(s'), [N]: what a target bootstraps from."""
        q_values = self.q_values(self.target.network, obs)
        return double_q_value(q_values, self.q_values(self.network, obs) if self.settings.double else q_values)

    def q_values(self, network: nn.Module, obs: Observations) -> Tensor:
        """[N, A] by the online or the target network. An action that the mask forbids has minus infinity."""
        return _legal(values_of(network(obs), self._atoms), obs)

    def after_branching(self) -> None:
        if not self._updates:  # it has inherited only the policy
            self.target.follow(1.0)

    def state_dict(self) -> dict[str, Any]:
        parts = {"optimiser": self.optimiser.state_dict(), "target": self.target.state_dict()}
        return parts | self.reward_unit.state_dict() | {"updates": self._updates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimiser.load_state_dict(state["optimiser"])
        self.target.load_state_dict(state["target"])
        self.reward_unit.load_state_dict(state)
        self._updates = state["updates"]

    def _gradient_step(self, batch: Batch) -> UpdateResult:
        loss, metrics, td_errors = self.loss(batch)
        grad_norm = self.optimiser.step(loss)
        return UpdateResult(metrics | {"loss/total": loss.detach(), "q/grad_norm": grad_norm}, td_errors)

    def td_loss(self, taken: Tensor, target: Tensor) -> Tensor:
        """[N], from the outputs [N, K] for the actions taken, and their targets [N]."""
        if self._atoms is not None:
            return histogram_divergence(two_hot(target, self._atoms), taken)
        distance = nn.functional.mse_loss if self.settings.loss == "squared" else nn.functional.huber_loss
        return distance(taken.squeeze(-1), target, reduction="none")


def _legal(q_values: Tensor, obs: Observations) -> Tensor:
    mask = action_mask(obs)
    return q_values if mask is None else q_values.masked_fill(~mask, -torch.inf)
