"""Deep Q-learning (Mnih et al. 2015), with the double target of van Hasselt et al. 2016 as a switch."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from outrider.core.protocols import Compiler, plain
from outrider.core.settings import setting
from outrider.core.spec import MASK
from outrider.learners.value_learning import Learned, ValueSettings, weighted_mean
from outrider.nets.layers import Tensors
from outrider.nets.optimiser import Optimiser
from outrider.nets.targets import Target
from outrider.ops.two_hot import histogram_divergence, two_hot
from outrider.policies.q_network import values_of
from outrider.replay.batches import Batch, NStepTarget


@dataclass(frozen=True)
class DQNSettings(ValueSettings):
    double: bool = setting(True, "the online network picks the next action, and the target network values it")
    loss: Literal["squared", "huber"] = setting("squared", "of plain values; histograms use the KL divergence")


class DQN:
    """`network` maps observations to [..., A, K] and has `atoms`. Batches may have any leading axes."""

    def __init__(self, network: nn.Module, settings: DQNSettings, compiler: Compiler = plain) -> None:
        self._network, self._settings = network.eval(), settings
        self._atoms: Any = network.atoms
        self._optimiser = Optimiser(network.parameters(), settings.lr, settings.adam_eps, settings.max_grad_norm)
        self.target = Target(network)
        self._updates = 0
        self._learn = compiler(self._gradient_step)

    def update(self, batch: Batch) -> Learned:
        learned = self._learn(batch)
        self._count_update()
        return learned

    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor], Tensor]:
        """The loss, figures about it, and each transition's absolute error under the first n-step target."""
        outputs = self._network(batch.obs)
        taken = outputs.take_along_dim(batch.action[..., None, None], dim=-2).squeeze(-2)
        targets = [self.targets(n_step) for n_step in batch.n_step_targets]
        losses = sum((self._fit(taken, target) for target in targets[1:]), self._fit(taken, targets[0]))
        metrics = {}
        if self._settings.cql:  # Kumar et al. 2020, arXiv 2006.04779, eq. 4
            legal = _legal(values_of(outputs, self._atoms), batch.obs)
            penalty = legal.logsumexp(-1) - values_of(taken, self._atoms)
            losses, metrics["loss/cql"] = losses + self._settings.cql * penalty, penalty.detach().mean()
        value = values_of(taken.detach(), self._atoms)
        return weighted_mean(losses, batch.weight), metrics | {"q/mean": value.mean()}, (value - targets[0]).abs()

    def step(self, loss: Tensor) -> Tensor:
        """Lowers any loss of the network, and moves the target when due. Returns the gradient's norm."""
        norm = self._optimiser.step(loss)
        self._count_update()
        return norm

    @torch.no_grad()
    def targets(self, n_step: NStepTarget) -> Tensor:
        obs = n_step.obs
        values = values_of(self.target.network(obs), self._atoms)
        chooser = values_of(self._network(obs), self._atoms) if self._settings.double else values
        best = values.gather(-1, _legal(chooser, obs).argmax(-1, keepdim=True)).squeeze(-1)
        target = torch.addcmul(n_step.reward, n_step.discount, best)
        return target if self._atoms is None else target.clamp(self._atoms[0], self._atoms[-1])

    def state_dict(self) -> dict[str, Any]:
        return {"optimiser": self._optimiser.state_dict(), "target": self.target.state_dict(), "updates": self._updates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._optimiser.load_state_dict(state["optimiser"])
        self.target.load_state_dict(state["target"])
        self._set_updates(state["updates"])

    def _gradient_step(self, batch: Batch) -> Learned:
        loss, metrics, errors = self.loss(batch)
        return Learned(metrics | {"loss/total": loss.detach(), "q/grad_norm": self._optimiser.step(loss)}, errors)

    def _count_update(self) -> None:
        self._set_updates(self._updates + 1)
        if self._updates % self._settings.target_every == 0:
            self.target.follow(self._settings.tau)

    def _set_updates(self, updates: int) -> None:
        self._updates = updates
        self._optimiser.lr = self._settings.lr_at(updates)

    def _fit(self, taken: Tensor, target: Tensor) -> Tensor:
        if self._atoms is not None:
            return histogram_divergence(two_hot(target, self._atoms), taken)
        distance = nn.functional.mse_loss if self._settings.loss == "squared" else nn.functional.huber_loss
        return distance(taken.squeeze(-1), target, reduction="none")


def _legal(values: Tensor, obs: Tensors) -> Tensor:
    return values.masked_fill(~obs[MASK], -torch.inf) if MASK in obs else values
