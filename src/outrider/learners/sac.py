"""Soft actor-critic (Haarnoja et al. 2018, arXiv 1812.05905)."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from outrider.core.protocols import Compiler, plain
from outrider.core.settings import setting
from outrider.learners.value_learning import UpdateResult, ValueSettings, weighted_mean
from outrider.nets.optimiser import Optimiser
from outrider.nets.targets import Target
from outrider.ops.q_learning import sampled_cql_penalty, td_target
from outrider.ops.reward_unit import RewardUnit
from outrider.ops.soft_actor_critic import actor_loss, critic_loss, soft_value, temperature_loss
from outrider.ops.squashed import squashed_sample
from outrider.replay.batches import Batch, NStepTarget


@dataclass(frozen=True)
class SACSettings(ValueSettings):
    actor_lr: Literal["auto"] | float = setting("auto", "the actor's step size; auto is lr", above=0)
    actor_every: int = setting(1, "updates of the critics for each of the actor", least=1)
    temperature: float = setting(1.0, "weight of the entropy; the starting value, if it is learnt", above=0)
    learn_temperature: bool = setting(True, "adapt the temperature to hold the target entropy")
    target_entropy: Literal["auto"] | float = setting(
        "auto", "the entropy that the temperature aims for; auto is minus the number of action axes"
    )
    cql_samples: int = setting(
        10, "uniform actions, and as many of the policy's, that the conservative penalty compares", least=1
    )


class SAC:
    """`actor` is a `SquashedPolicy` and `critics` are `Critics`, or they act like them on further leading axes."""

    def __init__(self, actor: Any, critics: Any, settings: SACSettings, compiler: Compiler = plain) -> None:
        self.actor = actor.eval()
        self.critics = critics.eval()
        self.settings = settings
        self._log_temperature = torch.tensor(math.log(settings.temperature), device=actor.device, requires_grad=True)
        actor_lr = settings.lr if settings.actor_lr == "auto" else settings.actor_lr
        self._initial_lrs = {"critics": settings.lr, "actor": actor_lr, "temperature": settings.lr}
        trained = {"critics": critics.parameters(), "actor": actor.parameters(), "temperature": [self._log_temperature]}
        self._optimisers = {
            name: Optimiser(parameters, self._initial_lrs[name], settings.adam_eps, settings.max_grad_norm)
            for name, parameters in trained.items()
        }
        self.target = Target(critics)
        self.reward_unit = RewardUnit(settings.normalise_reward)
        self._updates = 0
        self._learn = compiler(self._gradient_step)

    def update(self, batch: Batch) -> UpdateResult:
        settings = self.settings
        lr_share = settings.lr_at(self._updates) / settings.lr
        for name, optimiser in self._optimisers.items():
            optimiser.lr = self._initial_lrs[name] * lr_share
        result = self._learn(batch, self._updates % settings.actor_every == 0)
        self._updates += 1
        if self._updates % settings.target_every == 0:
            self.target.follow(settings.tau)
        return result

    @torch.no_grad()
    def targets(self, n_step: NStepTarget, temperature: Tensor) -> Tensor:
        """With n steps, the entropy of the steps in between is left out."""
        target_critics = self.target.network
        action, log_prob = _sample(*self.actor(n_step.obs))
        q_values = target_critics(target_critics.features(n_step.obs), action)
        return td_target(n_step.reward, n_step.discount, soft_value(q_values, log_prob, temperature))

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {name: part.state_dict() for name, part in self._parts().items()}
        state |= self.reward_unit.state_dict()
        return state | {"log_temperature": self._log_temperature, "updates": self._updates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        self._log_temperature.data.copy_(state["log_temperature"])
        self.reward_unit.load_state_dict(state)
        self._updates = state["updates"]

    def _parts(self) -> dict[str, Any]:
        optimisers = {f"{name}_optimiser": optimiser for name, optimiser in self._optimisers.items()}
        return {"critics": self.critics, "target": self.target, **optimisers}

    def _gradient_step(self, batch: Batch, with_actor: bool) -> UpdateResult:
        """The critics step first, and only then is the actor's loss computed, through their new weights."""
        temperature = self._log_temperature.detach().exp()
        features = self.critics.features(batch.obs)
        metrics, td_errors = self._update_critics(batch, features, temperature)
        if with_actor:
            metrics |= self._update_actor(batch, features.detach(), temperature)
        return UpdateResult(metrics, td_errors)

    def _update_critics(self, batch: Batch, features: Tensor, temperature: Tensor) -> UpdateResult:
        q_taken = self.critics(features, self.actor.unit_actions(batch.action))
        td_errors = [q_taken - self.targets(n_step, temperature) for n_step in batch.n_step_targets]
        losses = critic_loss(td_errors)
        metrics = {"q/mean": q_taken.detach().mean()}
        if self.settings.cql:
            actions, log_density = self._cql_actions(batch)
            penalty = sampled_cql_penalty(self.critics(features, actions), log_density, q_taken)
            losses = losses + self.settings.cql * penalty
            metrics["loss/cql"] = penalty.detach().mean()
        loss = weighted_mean(losses, batch.weight)
        metrics["loss/total"] = loss.detach()
        metrics["q/grad_norm"] = self._optimisers["critics"].step(loss)
        return UpdateResult(metrics, td_errors[0].detach().abs().mean(0))

    def _update_actor(self, batch: Batch, features: Tensor, temperature: Tensor) -> dict[str, Tensor]:
        settings = self.settings
        action, log_prob = _sample(*self.actor(batch.obs))
        q_values = self.critics(features, action, frozen=True)
        loss = actor_loss(q_values, log_prob, temperature).mean()
        grad_norm = self._optimisers["actor"].step(loss)
        entropy = -log_prob.detach().mean()
        if settings.learn_temperature:
            target_entropy = -action.shape[-1] if settings.target_entropy == "auto" else settings.target_entropy
            self._optimisers["temperature"].step(temperature_loss(self._log_temperature, entropy, target_entropy))
        return {
            "loss/actor": loss.detach(),
            "policy/entropy": entropy,
            "policy/temperature": temperature,
            "policy/grad_norm": grad_norm,
        }

    @torch.no_grad()
    def _cql_actions(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Actions [K, N, A] and their log-densities: half from the policy, and half uniform."""
        samples = self.settings.cql_samples
        mean, log_std = (part.expand(samples, *part.shape) for part in self.actor(batch.obs))
        own, own_log_density = _sample(mean, log_std)
        uniform = torch.empty_like(own).uniform_(-1, 1)
        uniform_log_density = torch.full_like(own_log_density, -own.shape[-1] * math.log(2))
        return torch.cat([own, uniform]), torch.cat([own_log_density, uniform_log_density])


def _sample(mean: Tensor, log_std: Tensor) -> tuple[Tensor, Tensor]:
    return squashed_sample(mean, log_std, torch.randn(mean.shape, device=mean.device))
