"""A method of your own: one-step advantage actor-critic (Mnih et al. 2016, arXiv 1602.01783).

    outrider train examples/a2c.py:METHOD --env CartPole-v1 --steps 1e5

Flags, logs, validation, exact resume, `--trials` and reports come with it.
"""

from dataclasses import dataclass

import torch
from torch import nn

import outrider
from outrider import parts


@dataclass(frozen=True)
class Config(outrider.TrainConfig):
    rollout_steps: int = parts.setting(8, "steps of each environment between updates", least=1)
    gamma: float = parts.setting(0.98, "discount", least=0, most=1)
    lr: float = parts.setting(2e-3, "Adam's step size", least=0)
    net: parts.EncoderSettings = parts.group(parts.EncoderSettings(), "the networks")


class Policy(nn.Module):
    """Its `state_dict` is what `policy.safetensors` holds."""

    def __init__(self, config: Config, spec: outrider.Spec):
        super().__init__()
        if spec.action.kind != "discrete" or spec.masked:
            raise outrider.InputError("This example needs Discrete actions without a mask.")
        actor, critic = parts.Encoder(spec, config.net), parts.Encoder(spec, config.net)
        self.logits = nn.Sequential(actor, nn.Linear(actor.width, spec.action.width))
        self.value = nn.Sequential(critic, nn.Linear(critic.width, 1), nn.Flatten(0))

    def initial(self, count):
        return {}  # a memory would start here

    @torch.no_grad()
    def act(self, carry, step, rng):
        logits = self.logits(parts.tensors(step.obs, self.logits[1].weight.device)).cpu().numpy()
        noise = 0 if rng is None else rng.gumbel(size=logits.shape)
        return outrider.Decision((logits + noise).argmax(-1), carry, {})


def loss_of(policy, rollout, gamma, device):
    steps = rollout.transitions
    obs, next_obs = parts.tensors(steps.obs, device), parts.tensors(steps.next_obs, device)
    # Only a termination stops the bootstrap. After a time limit, `next_obs` is the true final observation.
    rows = {"action": steps.action, "reward": rollout.reward.ravel(), "goes_on": ~rollout.terminal.ravel()}
    action, reward, goes_on = parts.tensors(rows, device).values()
    error = reward + gamma * goes_on * policy.value(next_obs).detach() - policy.value(obs)
    choice = torch.distributions.Categorical(logits=policy.logits(obs))
    return (error.square() - choice.log_prob(action) * error.detach() - 0.01 * choice.entropy()).mean()


def train(config: Config, run: outrider.Run):
    envs = parts.training_envs(config, run)
    policy = Policy(config, envs.spec).to(run.device)
    optimiser = parts.Optimiser(policy.parameters(), config.lr)
    collector = parts.Collector(envs, policy, run.rng("acting"), run.timer)
    evaluator = parts.Evaluator.beside(envs, config, run, policy)
    run.track(optimiser=optimiser, collector=collector)  # what a checkpoint holds, beside the policy

    for _ in run.iterations(config.steps):
        rollout = collector.collect(config.rollout_steps)
        with run.timer("learning"):
            loss = loss_of(policy, rollout, config.gamma, run.device)
            optimiser.step(loss)
        run.count(env_steps=rollout.reward.size, updates=1)
        run.log({"loss/total": loss.item()})
        run.show(collector.scores.metrics())
        evaluator.after_iteration()
    return evaluator.finish()


METHOD = outrider.Method(Config, train, make_policy=Policy)
