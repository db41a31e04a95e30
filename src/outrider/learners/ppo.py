"""Proximal policy optimisation (Schulman et al. 2017, arXiv 1707.06347), over any number of reward streams."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from outrider.collection.rollout import Rollout
from outrider.core.errors import InputError
from outrider.core.protocols import Carry, Compiler, Metrics, plain
from outrider.core.settings import setting
from outrider.core.spec import MASK
from outrider.learners.learning_rate import AnnealedBySteps
from outrider.nets.layers import Tensors, array, rows, tensors
from outrider.nets.optimiser import Optimiser
from outrider.ops.losses import clipped_surrogate
from outrider.ops.returns import explained_variance, generalised_advantages
from outrider.policies.actor_critic import ActorCritic


@dataclass(frozen=True)
class PPOSettings(AnnealedBySteps):
    rollout_steps: int = setting(128, "steps of each environment between updates", least=1)
    epochs: int = setting(4, "passes over a rollout", least=1)
    minibatches: int = setting(4, "gradient steps in a pass", least=1)
    shuffle: bool = setting(True, "draw minibatches at random; otherwise fixed blocks of environments")
    lr: float = setting(3e-4, "Adam's step size", above=0)
    adam_eps: float = setting(1e-5, "Adam's epsilon", above=0)
    max_grad_norm: float = setting(0.5, "gradients are clipped to this norm; 0 for no clipping", least=0)
    gamma: float = setting(0.99, "discount of the task's reward", least=0, most=1)
    gae_lambda: float = setting(0.95, "trace decay of the advantage estimate", least=0, most=1)
    clip: float = setting(0.2, "how far the probability ratio may move from 1", above=0)
    entropy_coef: float = setting(0.0, "weight of the entropy bonus", least=0)
    value_coef: float = setting(0.5, "weight of each stream's squared value error", least=0)
    reward_weight: float = setting(1.0, "weight of the task's advantage beside a bonus's", least=0)
    normalise_reward: bool = setting(False, "divide the task's reward by the running spread of its return")
    normalise_advantage: bool = setting(True, "standardise advantages within each minibatch")


class Stream(NamedTuple):
    """One kind of reward, with a discount and a value head of its own."""

    name: str
    reward: np.ndarray
    """[T, E]."""
    gamma: float
    weight: float = 1.0
    episodic: bool = True
    """Otherwise its return runs on through the ends of episodes."""


class Minibatch(NamedTuple):
    obs: Tensors
    """[N, ...]; time first if the policy has a memory."""
    first: Tensor
    carry: Carry
    rows: Tensors
    """`action`, `log_prob`, `advantage`, `target`, and the policy's extras."""


class Update(NamedTuple):
    metrics: Metrics
    trace: dict[str, np.ndarray]
    """`value` [T, E, streams], `advantage` and `entropy` [T, E], as they stood before the update."""


ExtraLoss = Callable[[Minibatch, Tensor], Tensor]
"""From a minibatch and the policy's current distribution parameters to a term that is added to the loss."""

_FIGURES = ("loss/total", "loss/policy", "loss/value", "policy/entropy", "policy/grad_norm")


class PPO:
    def __init__(
        self,
        policy: ActorCritic,
        settings: PPOSettings,
        rng: np.random.Generator,
        extra_losses: Sequence[ExtraLoss] = (),
        compiler: Compiler = plain,
    ) -> None:
        self._policy, self._settings, self._rng, self._extra_losses = policy, settings, rng, extra_losses
        self._optimiser = Optimiser(policy.trained_parameters(), settings.lr, settings.adam_eps, settings.max_grad_norm)
        self._learn = compiler(self._gradient_step)
        policy.eval()  # dropout would move the probability ratio although the policy had not moved

    def update(self, rollout: Rollout, streams: Sequence[Stream], env_steps: int = 0) -> Update:
        """Several passes over one rollout. `env_steps`, those before it, place it in the schedule."""
        policy, settings, device = self._policy, self._settings, self._policy.device
        obs = tensors(rollout.obs, device)
        first, last = (torch.from_numpy(flags).to(device) for flags in (rollout.first, rollout.last))
        finals, extras = tensors(rollout.final_obs, device), tensors(rollout.extras, device)
        if "value" in extras:
            values, reached = map(array, policy.values_given(extras.pop("value"), obs, finals, last))
        else:
            values, reached = map(array, policy.values(obs, first, rollout.carry, finals, last))
        value = values[:-1]
        advantages = np.stack(
            [self._advantage(rollout, stream, values[..., i], reached[..., i]) for i, stream in enumerate(streams)],
            axis=-1,
        )
        advantage = (advantages * np.array([stream.weight for stream in streams], np.float32)).sum(-1)
        target = advantages + value

        samples = tensors({"action": rollout.action, "advantage": advantage, "target": target}, device) | extras
        obs = rows(obs, slice(-1))
        samples["log_prob"], entropy = policy.head.score(samples.pop("distribution"), obs.get(MASK), samples["action"])  # type: ignore[arg-type]
        self._optimiser.lr = settings.lr_at(env_steps)
        flat_obs, flat_samples = ({key: x.flatten(0, 1) for key, x in part.items()} for part in (obs, samples))
        whole = Minibatch(flat_obs, first[:-1], rollout.carry, flat_samples)
        figures, log_ratios = zip(*(self._learn(whole, index) for index in self._minibatches(whole.first)), strict=True)
        policy.normaliser.update(rollout.acted_obs)  # only now, so that acting and learning saw the same inputs

        metrics = dict(zip(_FIGURES, torch.stack(figures).mean(0).tolist(), strict=True))
        metrics |= self._movement(torch.cat(log_ratios)) | _spread("advantage", advantage)
        for i, stream in enumerate(streams):
            metrics |= _spread(f"{stream.name}/return", target[..., i]) | _spread(f"{stream.name}/value", value[..., i])
            metrics[f"{stream.name}/explained_variance"] = explained_variance(value[..., i], target[..., i])
        return Update(metrics, {"value": value, "advantage": advantage, "entropy": array(entropy)})

    def state_dict(self) -> dict[str, Any]:
        return {"optimiser": self._optimiser.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._optimiser.load_state_dict(state["optimiser"])

    def _advantage(self, rollout: Rollout, stream: Stream, values: np.ndarray, reached: np.ndarray) -> np.ndarray:
        """A time limit cuts the trace but bootstraps from the final observation; a termination does neither."""
        discount = np.full(reached.shape, stream.gamma, np.float32)
        trace = np.full(reached.shape, self._settings.gae_lambda, np.float32)
        if not stream.episodic:
            return generalised_advantages(stream.reward, values[:-1], values[1:], discount, trace)
        discount[rollout.terminal] = 0
        trace[rollout.last] = 0
        return generalised_advantages(stream.reward, values[:-1], reached, discount, trace)

    @property
    def _batches_whole_environments(self) -> bool:
        """A memory needs whole sequences, so then environments are dealt out, and otherwise single steps."""
        return self._policy.is_recurrent or not self._settings.shuffle

    def _minibatches(self, first: Tensor) -> Iterator[Tensor]:
        """The index of each minibatch of each epoch."""
        settings, size = self._settings, first.shape[1] if self._batches_whole_environments else first.numel()
        orders = [self._rng.permutation(size) if settings.shuffle else np.arange(size) for _ in range(settings.epochs)]
        for order in torch.from_numpy(np.array(orders)).to(first.device):
            yield from order.tensor_split(settings.minibatches)

    def _pick(self, whole: Minibatch, index: Tensor) -> Minibatch:
        first, carry, (steps, count) = whole.first, whole.carry, whole.first.shape
        if self._batches_whole_environments:
            first, carry = first[:, index], rows(carry, index)
            index = (torch.arange(steps, device=first.device)[:, None] * count + index).flatten()
        obs, samples = ({key: x.index_select(0, index) for key, x in part.items()} for part in (whole.obs, whole.rows))
        return Minibatch(obs, first, carry, samples)

    def _gradient_step(self, whole: Minibatch, index: Tensor) -> tuple[Tensor, Tensor]:
        """One gradient step on a part of the rollout. Returns `_FIGURES` and each sample's log-ratio."""
        batch = self._pick(whole, index)
        settings, samples = self._settings, batch.rows
        distribution, value = self._policy(batch.obs, batch.first, batch.carry)
        if "shift" in samples:  # as stored: recomputing it would move the ratio although the policy had not moved
            distribution = distribution + samples["shift"]
        log_prob, entropy = self._policy.head.score(distribution, batch.obs.get(MASK), samples["action"])  # type: ignore[arg-type]
        advantage = samples["advantage"]
        if settings.normalise_advantage and len(advantage) > 1:
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        log_ratio = log_prob - samples["log_prob"]
        policy_loss = clipped_surrogate(log_ratio.exp(), advantage, settings.clip).mean()
        value_loss = torch.nn.functional.mse_loss(value, samples["target"]) * value.shape[1]
        entropy = entropy.mean()
        loss = policy_loss.add(value_loss, alpha=settings.value_coef)
        if settings.entropy_coef:
            loss = loss.sub(entropy, alpha=settings.entropy_coef)
        for extra_loss in self._extra_losses:
            loss = loss + extra_loss(batch, distribution)
        norm = self._optimiser.step(loss)
        with torch.no_grad():
            return torch.stack([loss, policy_loss, value_loss, entropy, norm]), log_ratio.detach()

    def _movement(self, log_ratio: Tensor) -> Metrics:
        divergence = 0.5 * log_ratio.square()
        return {
            "policy/approx_kl": divergence.mean().item(),
            "policy/max_kl": divergence.max().item(),
            "policy/clip_fraction": (log_ratio.expm1().abs() > self._settings.clip).float().mean().item(),
            "policy/lr": self._optimiser.lr,
        }


def check_minibatches(settings: PPOSettings, envs: int, is_recurrent: bool) -> None:
    if (is_recurrent or not settings.shuffle) and envs % settings.minibatches:
        raise InputError(
            f"env.count ({envs}) must be a multiple of ppo.minibatches ({settings.minibatches}), "
            "because with a memory, or without shuffling, a minibatch is made of whole environments."
        )
    if settings.minibatches > envs * settings.rollout_steps:
        raise InputError(
            f"ppo.minibatches ({settings.minibatches}) exceeds the {envs * settings.rollout_steps} steps of a rollout."
        )


def _spread(name: str, values: np.ndarray) -> Metrics:
    return {f"{name}_mean": float(values.mean()), f"{name}_std": float(values.std())}
