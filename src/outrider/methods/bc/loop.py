"""Behaviour cloning: make a dataset's actions likely, under any of PPO's networks."""

from dataclasses import dataclass, replace

import torch

from outrider.config import EvalSettings, Method
from outrider.core.errors import InputError
from outrider.core.protocols import Carry, Decision
from outrider.core.settings import group, setting
from outrider.core.spec import MASK, Spec
from outrider.core.step import Step
from outrider.evaluation.evaluator import Evaluator
from outrider.learners.learning_rate import AnnealedByUpdates
from outrider.nets.layers import tensors
from outrider.nets.optimiser import Optimiser
from outrider.ops.losses import masked_mean
from outrider.policies.actor_critic import ActorCritic, ActorCriticSettings
from outrider.replay.batches import Sequences, sequence_batch
from outrider.replay.samplers import Uniform
from outrider.runtime.run import Result, Run
from outrider.runtime.settings import LogSettings
from outrider.training.offline import UPDATES_PER_ITERATION, OfflineConfig, fit_normaliser, open_offline
from outrider.viz.mind import Mind


@dataclass(frozen=True)
class BCSettings(AnnealedByUpdates):
    batch_size: int = setting(256, "steps in an update; with a memory, batch_size / window sequences", least=1)
    window: int = setting(32, "with a memory: steps in a sequence, which starts with a blank one", least=1)
    lr: float = setting(1e-3, "Adam's step size", above=0)
    weight_decay: float = setting(0.0, "AdamW's decay", least=0)
    max_grad_norm: float = setting(1.0, "gradients are clipped to this norm; 0 for no clipping", least=0)


@dataclass(frozen=True)
class BCConfig(OfflineConfig):
    steps: int = setting(10_000, "the budget, in updates", least=1)
    log: LogSettings = group(LogSettings(every=1_000), "logs")
    eval: EvalSettings = group(EvalSettings(every=2_000, greedy=True), "validation and test")
    net: ActorCriticSettings = group(ActorCriticSettings(shared=True, normalise=True), "the policy's network")
    bc: BCSettings = group(BCSettings(), "the update")


class Clone(ActorCritic):
    def explain(self, carry: Carry, step: Step, decision: Decision) -> Mind:
        """Without the value, which cloning never trains."""
        return replace(super().explain(carry, step, decision), facts={})


def make_policy(config: BCConfig, spec: Spec) -> ActorCritic:
    return Clone(spec, config.net)


def negative_log_likelihood(policy: ActorCritic, batch: Sequences) -> torch.Tensor:
    obs = {key: value.flatten(0, 1) for key, value in tensors(batch.obs, policy.device).items()}
    action, real = (torch.from_numpy(values).to(policy.device) for values in (batch.action, batch.real))
    distribution, _ = policy(obs, torch.zeros_like(real), policy.initial(real.shape[1]))
    log_prob, _ = policy.head.score(distribution, obs.get(MASK), action.flatten(0, 1))  # type: ignore[arg-type]
    return -masked_mean(log_prob, real.flatten())


def train(config: BCConfig, run: Run) -> Result:
    if not config.dataset:
        raise InputError("bc needs --dataset PATH. `outrider data record RUN PATH` makes one from a trained run.")
    settings = config.bc
    dataset, translator, env = open_offline(config, run)
    policy = make_policy(config, dataset.spec).to(run.device)
    fit_normaliser(policy.normaliser, dataset)
    optimiser = Optimiser(policy.parameters(), settings.lr, 1e-8, settings.max_grad_norm, settings.weight_decay)
    sampler = Uniform(dataset, run.rng("batches"))
    window = settings.window if policy.is_recurrent else 1
    evaluator = Evaluator(replace(config, env=env), run, policy, dataset.spec, translator)
    run.track(optimiser=optimiser)

    for _ in run.iterations(config.steps, "updates"):
        with run.timer("learning"):
            for _ in range(UPDATES_PER_ITERATION):
                index, _ = sampler.draw(max(settings.batch_size // window, 1))
                loss = negative_log_likelihood(policy, sequence_batch(dataset, index, window, aligned=True))
                optimiser.lr = settings.lr_at(run.updates)
                run.log({"loss/total": loss.detach(), "policy/grad_norm": optimiser.step(loss)})
                run.count(updates=1)
        evaluator.after_iteration()

    return evaluator.finish()


METHOD = Method(BCConfig, train, make_policy)
