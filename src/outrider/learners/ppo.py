"""Proximal policy optimisation (Schulman et al. 2017, arXiv 1707.06347), over any number of reward streams."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from outrider.collection.rollout import Rollout
from outrider.core.errors import InputError
from outrider.core.protocols import Carry, Compiler, Metrics, plain
from outrider.core.settings import setting
from outrider.core.spec import MASK, Spec
from outrider.core.step import Arrays
from outrider.learners.critic_values import Critic, rollout_values
from outrider.learners.learning_rate import anneal_setting, final_lr_setting, learning_rate
from outrider.learners.reward_prediction import RewardPrediction
from outrider.nets.layers import Tensors, array, on_device, rows, tensors
from outrider.nets.optimiser import Optimiser
from outrider.nets.soap import Soap
from outrider.ops.losses import clipped_surrogate
from outrider.ops.returns import explained_variance, generalised_advantages
from outrider.policies.actor_critic import Outputs


@dataclass(frozen=True)
class PPOSettings:
    rollout_steps: int = setting(128, "steps of each environment between updates", least=1)
    epochs: int = setting(4, "passes over a rollout", least=1)
    minibatches: int = setting(4, "gradient steps in a pass", least=1)
    shuffle: bool = setting(True, "draw minibatches at random; otherwise fixed blocks of environments")
    optimiser: Literal["adam", "soap"] = setting(
        "adam", "the optimiser; soap learns more from each gradient step, and takes longer for it"
    )
    lr: float = setting(3e-4, "Adam's step size", above=0)
    final_lr: float = final_lr_setting()
    anneal_steps: int = anneal_setting("environment steps")
    adam_eps: float = setting(1e-5, "Adam's epsilon", above=0)
    max_grad_norm: float = setting(0.5, "gradients are clipped to this norm; 0 for no clipping", least=0)
    gamma: float = setting(0.99, "discount of the task's reward", least=0, most=1)
    gae_lambda: float = setting(0.95, "trace decay of the advantage estimate", least=0, most=1)
    clip: float = setting(0.2, "how far the probability ratio may move from 1", above=0)
    entropy_coef: float = setting(0.0, "weight of the entropy bonus", least=0)
    anneal_entropy: bool = setting(False, "let entropy_coef fall in proportion to the step size")
    value_coef: float = setting(0.5, "weight of each stream's squared value error", least=0)
    reward_prediction: float = setting(0.0, "weight of an auxiliary loss that predicts each step's reward", least=0)
    reward_weight: float = setting(1.0, "weight of the task's advantage beside a bonus's", least=0)
    normalise_reward: bool = setting(False, "divide the task's reward by the running spread of its return")
    normalise_advantage: bool = setting(True, "standardise advantages within each minibatch")

    def lr_at(self, steps: int) -> float:
        return learning_rate(self, "anneal_steps", steps)

    def entropy_coef_at(self, steps: int) -> float:
        return self.entropy_coef * (self.lr_at(steps) / self.lr if self.anneal_entropy else 1)

    @property
    def updates_per_rollout(self) -> int:
        return self.epochs * self.minibatches


class PPOPolicy(Critic, Protocol):
    """What PPO asks of a policy. A distribution is a row of parameters, such as logits, which only `score` reads.

    While acting, the policy notes the extra `distribution`, from which it drew. If that includes a term that PPO does
    not train, it notes the term as `shift`. Without a memory, it may note `value` too.
    """

    spec: Spec
    width: int
    """Of the features."""

    def __call__(self, obs: Tensors, first: Tensor, carry: Carry) -> Outputs:
        """For N = T * B observations, with the distributions unshifted. `first` is [T, B]."""

    def score(self, distribution: Tensor, mask: Tensor | None, action: Tensor) -> tuple[Tensor, Tensor]:
        """The action's log-probability and the entropy, both [N]."""

    def trained_parameters(self) -> list[nn.Parameter]: ...

    def update_statistics(self, obs: Arrays) -> None:
        """Takes observations [T, E, ...] into its normaliser, if it has one."""

    def eval(self) -> object:
        """Turns dropout off, as for any torch module."""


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
    samples: Tensors
    """`action`, `log_prob`, `advantage`, `target`, and the policy's extras."""
    next_obs: Tensors
    """Where each step led. Plain PPO reads none, and leaves it empty."""


class Update(NamedTuple):
    metrics: Metrics
    trace: dict[str, np.ndarray]
    """`value` [T, E, streams], `advantage` and `entropy` [T, E], as they stood before the update."""


class Passes(NamedTuple):
    """What the gradient steps on one rollout came to."""

    metrics: list[float]
    """The means of `_STEP_METRICS`."""
    log_ratio: np.ndarray
    """Of every sample of every step."""
    entropy: np.ndarray
    """[T, E], from before the first."""


ExtraLoss = Callable[[Minibatch, Outputs], Tensor]
"""A term that is added to the loss. If it is a torch module, its parameters are trained and saved with the learner."""

_STEP_METRICS = ("policy/grad_norm", "loss/total", "loss/policy", "loss/value", "policy/entropy", "loss/extra")


class PPO:
    def __init__(
        self,
        policy: PPOPolicy,
        settings: PPOSettings,
        rng: np.random.Generator,
        compiler: Compiler = plain,
        *,
        extra_losses: Sequence[ExtraLoss] = (),
    ) -> None:
        self.policy = policy
        self.settings = settings
        self._rng = rng
        self.extra_losses = list(extra_losses)
        self._prediction = None
        if settings.reward_prediction:
            self._prediction = RewardPrediction(policy.width, policy.spec.action, settings.reward_prediction)
            self.extra_losses.append(self._prediction)
        modules = [loss for loss in self.extra_losses if isinstance(loss, nn.Module)]
        self._modules = nn.ModuleList(modules).to(policy.device)
        trained = dict.fromkeys([*policy.trained_parameters(), *self._modules.parameters()])  # each once
        optimiser = Soap if settings.optimiser == "soap" else Optimiser
        self.optimiser = optimiser(trained, settings.lr, settings.adam_eps, settings.max_grad_norm)
        self.lr_share = 1.0
        """Of the scheduled step size, for a caller that adapts it."""
        self.entropy_coef = settings.entropy_coef
        self._entropy_weight = torch.tensor(self.entropy_coef, device=policy.device)  # a compiled step reads this
        self._compiled_step = compiler(self._gradient_step)
        policy.eval()  # dropout would move the probability ratio although the policy had not moved

    def update(self, rollout: Rollout, streams: Sequence[Stream], env_steps: int = 0) -> Update:
        """Several passes over one rollout. `env_steps`, those before it, place it in the schedule."""
        obs = self._prepared(rollout)
        values, next_values = self._values(rollout, obs)
        value = values[:-1]
        by_stream = [
            self._advantage(rollout, stream, values[..., i], next_values[..., i]) for i, stream in enumerate(streams)
        ]
        advantages = np.stack(by_stream, axis=-1)
        weights = np.array([stream.weight for stream in streams], np.float32)
        advantage = (advantages * weights).sum(-1)
        target = advantages + value

        self.optimiser.lr = self.lr_share * self.settings.lr_at(env_steps)
        self.entropy_coef = self.settings.entropy_coef_at(env_steps)
        self._entropy_weight.fill_(self.entropy_coef)
        passes = self._passes(rollout, obs, advantage, target)
        self.optimiser.refresh()
        self.policy.update_statistics(rollout.acted_obs)  # only now, so that acting and learning saw the same inputs

        metrics = dict(zip(_STEP_METRICS, passes.metrics, strict=False))
        metrics |= self._ratio_metrics(passes.log_ratio)
        metrics |= _mean_and_std("advantage", advantage)
        for i, stream in enumerate(streams):
            metrics |= _mean_and_std(f"{stream.name}/return", target[..., i])
            metrics |= _mean_and_std(f"{stream.name}/value", value[..., i])
            metrics[f"{stream.name}/explained_variance"] = explained_variance(value[..., i], target[..., i])
        return Update(metrics, {"value": value, "advantage": advantage, "entropy": passes.entropy})

    def loss(self, batch: Minibatch) -> tuple[Tensor, list[Tensor], Tensor]:
        """The objective of eq. 9, negated. Also its terms, as `_STEP_METRICS` has them, and each sample's log-ratio."""
        settings = self.settings
        samples = batch.samples
        outputs = self.policy(batch.obs, batch.first, batch.carry)
        if "shift" in samples:  # as stored: recomputing it would move the ratio although the policy had not moved
            outputs = outputs._replace(distribution=outputs.distribution + samples["shift"])
        log_prob, entropy = self.policy.score(outputs.distribution, batch.obs.get(MASK), samples["action"])
        advantage = samples["advantage"]
        if settings.normalise_advantage and len(advantage) > 1:
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        log_ratio = log_prob - samples["log_prob"]
        policy_loss = self.policy_loss(log_ratio.exp(), advantage).mean()
        value_loss = self.value_loss(outputs.value, samples["target"])
        entropy = entropy.mean()
        loss = policy_loss.add(value_loss, alpha=settings.value_coef)
        if settings.entropy_coef:
            loss = loss - self._entropy_weight * entropy
        terms = [policy_loss, value_loss, entropy]
        if self.extra_losses:
            terms.append(torch.stack([extra_loss(batch, outputs) for extra_loss in self.extra_losses]).sum())
            loss = loss + terms[-1]
        return loss, terms, log_ratio

    def policy_loss(self, ratio: Tensor, advantage: Tensor) -> Tensor:
        """For each sample, [N]."""
        return clipped_surrogate(ratio, advantage, self.settings.clip)

    def value_loss(self, value: Tensor, target: Tensor) -> Tensor:
        """One number from [N, streams]: the mean over the samples, summed over the streams."""
        return nn.functional.mse_loss(value, target) * value.shape[1]

    def state_dict(self) -> dict[str, Any]:
        of_losses = {"extra_losses": self._modules.state_dict()} if self._modules else {}
        return {"optimiser": self.optimiser.state_dict()} | of_losses

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimiser.load_state_dict(state["optimiser"])
        if self._modules:
            self._modules.load_state_dict(state["extra_losses"])

    def _prepared(self, rollout: Rollout) -> Any:
        """The rollout's observations as `_values` and `_passes` take them."""
        return tensors(rollout.obs, self.policy.device)

    def _values(self, rollout: Rollout, obs: Any) -> tuple[np.ndarray, np.ndarray]:
        values, next_values = rollout_values(self.policy, rollout, obs)
        return array(values), array(next_values)

    def _passes(self, rollout: Rollout, obs: Any, advantage: np.ndarray, target: np.ndarray) -> Passes:
        policy = self.policy
        obs = rows(obs, slice(-1))
        extras = {key: extra for key, extra in rollout.extras.items() if key != "value"}
        extras |= self._prediction.samples(rollout) if self._prediction else {}
        samples = tensors({"action": rollout.action, "advantage": advantage, "target": target} | extras, policy.device)
        samples["log_prob"], entropy = policy.score(samples.pop("distribution"), obs.get(MASK), samples["action"])
        first = on_device(rollout.first[:-1], policy.device)
        is_plain = type(self) is PPO and self.extra_losses in (
            [],
            [self._prediction],
        )  # for images, they would double the copying
        next_obs = {} if is_plain else tensors(rollout.next_obs, policy.device)
        whole = Minibatch(_flat(obs), first, rollout.carry, _flat(samples), _flat(next_obs))
        steps = [self._compiled_step(whole, index) for index in self._minibatches(first)]
        metrics, log_ratios = zip(*steps, strict=True)
        return Passes(torch.stack(metrics).mean(0).tolist(), array(torch.cat(log_ratios)), array(entropy))

    def _advantage(self, rollout: Rollout, stream: Stream, values: np.ndarray, next_values: np.ndarray) -> np.ndarray:
        """A time limit cuts the trace but bootstraps from the final observation; a termination does neither."""
        discount = np.full(next_values.shape, stream.gamma, np.float32)
        trace = np.full(next_values.shape, self.settings.gae_lambda, np.float32)
        if not stream.episodic:
            return generalised_advantages(stream.reward, values[:-1], values[1:], discount, trace)
        discount[rollout.terminal] = 0
        trace[rollout.last] = 0
        return generalised_advantages(stream.reward, values[:-1], next_values, discount, trace)

    @property
    def _batches_whole_environments(self) -> bool:
        """A memory needs whole sequences. Otherwise a minibatch is made of single steps."""
        return self.policy.is_recurrent or not self.settings.shuffle

    def _orders(self, steps: int, count: int) -> list[np.ndarray]:
        """For each epoch, of the rollout's steps or of its environments."""
        settings = self.settings
        size = count if self._batches_whole_environments else steps * count
        return [self._rng.permutation(size) if settings.shuffle else np.arange(size) for _ in range(settings.epochs)]

    def _minibatches(self, first: Tensor) -> Iterator[Tensor]:
        """The index of each minibatch of each epoch."""
        for order in on_device(np.array(self._orders(*first.shape)), first.device):
            yield from order.tensor_split(self.settings.minibatches)

    def _select(self, whole: Minibatch, index: Tensor) -> Minibatch:
        first = whole.first
        carry = whole.carry
        if self._batches_whole_environments:
            steps, count = first.shape
            first = first[:, index]
            carry = rows(carry, index)
            index = (torch.arange(steps, device=first.device)[:, None] * count + index).flatten()
        obs, samples, next_obs = (
            {key: x.index_select(0, index) for key, x in part.items()}
            for part in (whole.obs, whole.samples, whole.next_obs)
        )
        return Minibatch(obs, first, carry, samples, next_obs)

    def _gradient_step(self, whole: Minibatch, index: Tensor) -> tuple[Tensor, Tensor]:
        """On a part of the rollout. Returns `_STEP_METRICS` and each sample's log-ratio."""
        loss, terms, log_ratio = self.loss(self._select(whole, index))
        grad_norm = self.optimiser.step(loss)
        with torch.no_grad():
            return torch.stack([grad_norm, loss, *terms]), log_ratio.detach()

    def _ratio_metrics(self, log_ratio: np.ndarray) -> Metrics:
        approx_kl = 0.5 * np.square(log_ratio)
        with np.errstate(over="ignore"):
            is_clipped = np.abs(np.exp(log_ratio) - 1) > self.settings.clip
        return {
            "policy/approx_kl": float(approx_kl.mean()),
            "policy/max_kl": float(approx_kl.max()),
            "policy/clip_fraction": np.count_nonzero(is_clipped) / is_clipped.size,
            "policy/lr": self.optimiser.lr,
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


def _flat(batch: Tensors) -> Tensors:
    """From [T, E, ...] to [T * E, ...]."""
    return {key: x.flatten(0, 1) for key, x in batch.items()}


def _mean_and_std(name: str, values: np.ndarray) -> Metrics:
    return {f"{name}_mean": float(values.mean()), f"{name}_std": float(values.std())}
