"""Soft actor-critic (Haarnoja et al. 2018, arXiv 1812.05905)."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from outrider.core.protocols import Compiler, plain
from outrider.core.settings import setting
from outrider.learners.value_learning import Learned, ValueSettings, weighted_mean
from outrider.nets.optimiser import Optimiser
from outrider.nets.targets import Target
from outrider.ops.squashed import squashed_sample
from outrider.replay.batches import Batch, NStepTarget


@dataclass(frozen=True)
class SACSettings(ValueSettings):
    actor_lr: Literal["auto"] | float = setting("auto", "the actor's step size; auto is lr", above=0)
    actor_every: int = setting(1, "updates of the critics for each of the actor", least=1)
    temperature: float = setting(1.0, "weight of the entropy; the starting value, if it is learnt", above=0)
    learn_temperature: bool = setting(True, "adapt the temperature to hold the target entropy")
    target_entropy: Literal["auto"] | float = setting("auto", "auto is minus the number of action axes")
    cql_samples: int = setting(10, "uniform actions, and as many of the policy's, in the penalty", least=1)


class SAC:
    """`actor` is a `SquashedPolicy` and `critics` are `Critics`, or they act like them on further leading axes."""

    def __init__(self, actor: Any, critics: Any, settings: SACSettings, compiler: Compiler = plain) -> None:
        self._actor, self.critics, self._settings = actor.eval(), critics.eval(), settings
        self._log_temperature = torch.tensor(math.log(settings.temperature), device=actor.device, requires_grad=True)
        self._rates = {"critics": settings.lr, "temperature": settings.lr}
        self._rates["actor"] = settings.lr if settings.actor_lr == "auto" else settings.actor_lr
        trained = {"critics": critics.parameters(), "actor": actor.parameters(), "temperature": [self._log_temperature]}
        self._optimisers = {
            name: Optimiser(parameters, self._rates[name], settings.adam_eps, settings.max_grad_norm)
            for name, parameters in trained.items()
        }
        self.target = Target(critics)
        self._updates = 0
        self._learn = compiler(self._gradient_step)

    def update(self, batch: Batch) -> Learned:
        settings = self._settings
        share = settings.lr_at(self._updates) / settings.lr
        for name, optimiser in self._optimisers.items():
            optimiser.lr = self._rates[name] * share
        learned = self._learn(batch, self._updates % settings.actor_every == 0)
        self._updates += 1
        if self._updates % settings.target_every == 0:
            self.target.follow(settings.tau)
        return learned

    @torch.no_grad()
    def targets(self, n_step: NStepTarget, temperature: Tensor) -> Tensor:
        """Equation 3. With n steps, the entropy of the steps in between is left out."""
        action, log_prob = _sample(*self._actor(n_step.obs))
        value = self.target.network(self.target.network.encoder(n_step.obs), action).amin(0)
        return torch.addcmul(n_step.reward, n_step.discount, value - temperature * log_prob)

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {name: part.state_dict() for name, part in self._parts().items()}
        return state | {"log_temperature": self._log_temperature, "updates": self._updates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        self._log_temperature.data.copy_(state["log_temperature"])
        self._updates = state["updates"]

    def _parts(self) -> dict[str, Any]:
        optimisers = {f"{name}_optimiser": optimiser for name, optimiser in self._optimisers.items()}
        return {"critics": self.critics, "target": self.target, **optimisers}

    def _gradient_step(self, batch: Batch, with_actor: bool) -> Learned:
        """The critics step first, and only then is the actor's loss computed, through their new weights."""
        temperature = self._log_temperature.detach().exp()
        features = self.critics.encoder(batch.obs)
        metrics, errors = self._update_critics(batch, features, temperature)
        if with_actor:
            metrics |= self._update_actor(batch, features.detach(), temperature)
        return Learned(metrics, errors)

    def _update_critics(self, batch: Batch, features: Tensor, temperature: Tensor) -> Learned:
        values = self.critics(features, self._actor.unit_actions(batch.action))
        errors = [values - self.targets(n_step, temperature) for n_step in batch.n_step_targets]
        losses = sum((error.square() for error in errors[1:]), errors[0].square())
        metrics = {"q/mean": values.detach().mean()}
        if self._settings.cql:
            penalty = self._soft_maximum(batch, features) - values
            losses, metrics["loss/cql"] = losses + self._settings.cql * penalty, penalty.detach().mean()
        loss = weighted_mean(losses, batch.weight)
        metrics |= {"loss/total": loss.detach(), "q/grad_norm": self._optimisers["critics"].step(loss)}
        return Learned(metrics, errors[0].detach().abs().mean(0))

    def _update_actor(self, batch: Batch, features: Tensor, temperature: Tensor) -> dict[str, Tensor]:
        """Equations 7 and 18."""
        settings = self._settings
        action, log_prob = _sample(*self._actor(batch.obs))
        loss = (temperature * log_prob - self.critics(features, action, frozen=True).amin(0)).mean()
        norm = self._optimisers["actor"].step(loss)
        entropy = -log_prob.detach().mean()
        if settings.learn_temperature:
            wanted = -action.shape[-1] if settings.target_entropy == "auto" else settings.target_entropy
            self._optimisers["temperature"].step(self._log_temperature * (entropy - wanted))
        figures = {"entropy": entropy, "temperature": temperature, "grad_norm": norm}
        return {"loss/actor": loss.detach()} | {f"policy/{name}": value for name, value in figures.items()}

    def _soft_maximum(self, batch: Batch, features: Tensor) -> Tensor:
        """log of the integral of exp Q over actions [critics, N], by importance sampling from the uniform density
        and from the policy (CQL: Kumar et al. 2020, arXiv 2006.04779, appendix F)."""
        samples = self._settings.cql_samples
        with torch.no_grad():
            own, own_log_prob = _sample(*(part.expand(samples, *part.shape) for part in self._actor(batch.obs)))
            uniform_log_prob = torch.full_like(own_log_prob, -own.shape[-1] * math.log(2))
            actions = torch.cat([own, torch.empty_like(own).uniform_(-1, 1)])
        ratios = self.critics(features, actions) - torch.cat([own_log_prob, uniform_log_prob])
        return ratios.logsumexp(1) - math.log(2 * samples)


def _sample(mean: Tensor, log_std: Tensor) -> tuple[Tensor, Tensor]:
    return squashed_sample(mean, log_std, torch.randn(mean.shape, device=mean.device))
