"""The method `finetune`: PPO on a few tensors, held near the frozen base (DECKARD, arXiv 2301.12050)."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from outrider.collection.collector import Collector
from outrider.collection.reward_scale import RewardScale
from outrider.collection.rollout import Rollout
from outrider.config import Method
from outrider.core import archive
from outrider.core.protocols import Envs, within
from outrider.core.spec import MASK
from outrider.core.step import Arrays, select
from outrider.envs.make import frames_per_step
from outrider.evaluation.evaluator import Evaluator
from outrider.evaluation.scoring import score
from outrider.learners.ppo import PPO, Minibatch, Stream, check_minibatches
from outrider.methods.deckard.adapted import MEMORY, Adapted
from outrider.methods.deckard.base import ADAPTER_FILE, open_base, read_adapter
from outrider.methods.deckard.network import FEATURES, Network, Tail
from outrider.methods.deckard.settings import FinetuneConfig, KLSettings, TuningConfig
from outrider.nets.layers import Tensors, array, tensors
from outrider.ops.divergences import categorical_kl, gaussian_kl
from outrider.runtime.run import Result, Run
from outrider.training.envs import training_envs


def train(config: FinetuneConfig, run: Run) -> Result:
    envs = training_envs(config, run, run.data_parallel_seed())
    start = read_adapter(config.adapter) if config.adapter else None
    base = open_base(config, run, envs.spec)
    policy = Adapted(config, envs.spec).on(base)
    if start:
        base.adapted(start, config.adapter, into=policy.network)
    result = tune(config, run, envs, policy)
    if not run.is_writer:
        return result
    before = score(Adapted(config, envs.spec).on(base, base.network), envs.spec, config, "test", config.eval.episodes)
    return result | {"base": {"digest": base.digest, "test": before}}


def tune(config: TuningConfig, run: Run, envs: Envs, policy: Adapted) -> Result:
    network, settings = policy.network, config.ppo
    check_minibatches(settings, envs.count, network.memory is not None)
    updates = settings.epochs * settings.minibatches
    is_small = network.memory is None and network.cut > 0
    compiler = run.compiler(is_small * config.steps // (envs.count * settings.rollout_steps) * updates)
    anchor = KLPenalty(policy, config.kl, envs.count)
    learner = PPO(Tail(network, envs.spec), settings, run.rng("minibatches"), [anchor.loss], compiler)
    collector = Collector(envs, policy, run.rng("acting"), run.timer)
    scale = RewardScale(envs.count, settings.gamma) if settings.normalise_reward else None
    evaluator = Evaluator.beside(envs, config, run, policy)
    run.track(learner=learner, collector=collector, anchor=anchor, scale=scale)

    for _ in run.iterations(config.steps):
        rollout = collector.collect(settings.rollout_steps)
        with run.timer("learning"):
            rollout = anchor.beside(in_features(rollout, network))
            reward = scale(rollout.reward, rollout.first[:-1]) if scale else rollout.reward
            update = learner.update(rollout, [Stream("task", reward, settings.gamma)], run.env_steps)
        run.count(reward.size, updates, reward.size * frames_per_step(config.env))
        run.log(update.metrics | {"policy/kl_to_base": anchor.divergence})
        run.show(collector.scores.metrics() | {"policy/kl_coef": anchor.relax()})
        evaluator.after_iteration()

    if run.is_writer:
        archive.write(run.folder.path / ADAPTER_FILE, policy.adapter())
    trained = sum(tensor.numel() for tensor in network.trained().values())
    return evaluator.finish() | {"kl_to_base": anchor.divergence, "trained_parameters": trained}


@torch.no_grad()
def in_features(rollout: Rollout, network: Network) -> Rollout:
    """The rollout as `Tail` reads it. Only the observations that were not acted on have yet to be encoded."""

    def frozen(obs: Arrays) -> Arrays:
        return {key: array(value) for key, value in network.frozen(tensors(obs, network.device)).items()}

    extras, obs = dict(rollout.extras), dict(rollout.obs)
    if network.cut:
        obs = {FEATURES: np.concatenate([extras.pop(FEATURES), frozen(select(obs, -1))[FEATURES][None]])}
    if MASK in extras:  # the last row is only ever valued, so any mask will do
        obs[MASK] = np.concatenate([extras[MASK], extras.pop(MASK)[-1:]])
    finals = rollout.final_obs and frozen(rollout.final_obs)
    action, carry = extras.pop("chosen"), within(MEMORY, rollout.carry)
    return replace(rollout, obs=obs, final_obs=finals, action=action, extras=extras, carry=carry)


class KLPenalty:
    """The loss term coef * KL(policy || base). The base passes over each rollout once, with a memory of its own."""

    def __init__(self, policy: Adapted, settings: KLSettings, count: int) -> None:
        self._base, self._action, self._cut = policy.base.network, policy.base.action, policy.network.cut
        self._settings, self._rollouts, self._carry = settings, 0, self._base.initial(count)
        self._coef = torch.tensor(settings.coef, device=self._base.device)  # a compiled update reads the tensor
        self.divergence = 0.0
        """Its mean over the latest rollout."""

    @torch.no_grad()
    def beside(self, rollout: Rollout) -> Rollout:
        """The rollout, with the base's distribution among its extras."""

        def flat(arrays: Arrays) -> Tensors:
            return {key: value.flatten(0, 1) for key, value in tensors(arrays, self._base.device).items()}

        obs, extras = flat(rollout.acted_obs), flat(rollout.extras)
        first = torch.from_numpy(rollout.first[:-1]).to(self._base.device)
        features, self._carry = self._base(obs, first, self._carry, self._cut)
        base = self._base.head(features) + extras.get("shift", 0)
        self.divergence = self._kl(extras["distribution"], base, obs).item()
        return replace(rollout, extras=rollout.extras | {"base": array(base.unflatten(0, first.shape))})

    def loss(self, batch: Minibatch, distribution: Tensor) -> Tensor:
        return self._coef * self._kl(distribution, batch.rows["base"], batch.obs)

    def relax(self, rollouts: int = 1) -> float:
        """Returns the weight from now on."""
        self._rollouts += rollouts
        self._coef.fill_(coef := self._settings.coef * self._settings.decay**self._rollouts)
        return coef

    def state_dict(self) -> dict[str, Any]:
        return {"rollouts": self._rollouts, "carry": self._carry, "divergence": self.divergence}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._carry = {key: tensor.to(self._base.device) for key, tensor in state["carry"].items()}
        self.divergence = state["divergence"]
        self.relax(state["rollouts"] - self._rollouts)

    def _kl(self, ours: Tensor, base: Tensor, obs: Tensors) -> Tensor:
        if self._action.kind == "box":
            return gaussian_kl(ours, base).mean()
        return categorical_kl(ours, base, self._action.sizes, obs.get(MASK)).mean()


METHOD = Method(FinetuneConfig, train, Adapted)
