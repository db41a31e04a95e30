"""The two loops, online and offline, that DQN and SAC both run."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from outrider.collection.collector import Collector, rounds_per_iteration
from outrider.core.protocols import Compiler
from outrider.core.spec import Spec
from outrider.envs.make import frames_per_step
from outrider.evaluation.evaluator import Evaluator
from outrider.exploration.epsilon_greedy import EpsilonGreedy
from outrider.learners.value_learning import Learner, ValueSettings
from outrider.methods.offpolicy.settings import OffPolicyConfig
from outrider.nets.encoders import has_images
from outrider.replay.samplers import make_sampler
from outrider.runtime.run import Result, Run
from outrider.training.envs import training_envs
from outrider.training.offline import UPDATES_PER_ITERATION, fit_normaliser, open_offline
from outrider.training.online_replay import Replay
from outrider.training.replay_trainer import ReplayTrainer


class Parts(NamedTuple):
    policy: Any
    """A policy with a `normaliser`."""
    learner: Learner
    settings: ValueSettings
    explores_greedily: bool
    """Whether, in training, the steps that are not random take the policy's best action or a sample."""


def train(config: OffPolicyConfig, run: Run, build: Callable[[Spec], Parts]) -> Result:
    return (train_offline if config.dataset else train_online)(config, run, build)


def compiler(config: OffPolicyConfig, run: Run, spec: Spec) -> Compiler:
    rounds = (config.steps - config.explore.random_steps) // (config.collect_steps * config.env.count)
    return run.compiler(0 if has_images(spec) else config.steps if config.dataset else rounds * config.updates)


def train_online(config: OffPolicyConfig, run: Run, build: Callable[[Spec], Parts]) -> Result:
    envs = training_envs(config, run)
    policy, learner, settings, greedy = build(envs.spec)
    explorer = EpsilonGreedy(policy, envs.spec.action, envs.count, config.explore, greedy)
    collector = Collector(envs, explorer, run.rng("acting"), run.timer)
    replay = Replay(run, envs.spec, config.env, config.replay, config.bonus)
    rewards = replay.bonus.rewards if replay.bonus else None
    trainer = ReplayTrainer(learner, settings, replay.ring, replay.sampler, policy.normaliser, run.device, rewards)
    evaluator = Evaluator.beside(envs, config, run, policy)
    run.track(learner=learner, explorer=explorer, collector=collector, replay=replay, intrinsic=replay.intrinsic)
    steps = config.collect_steps * envs.count
    frames = steps * frames_per_step(config.env)

    for _ in run.iterations(config.steps):
        for _ in range(rounds_per_iteration(steps)):
            is_warm_up = run.env_steps < config.explore.random_steps
            moves = list(collector.moves(config.collect_steps))
            replay.add(moves, is_warm_up)
            for move in moves:
                policy.normaliser.update(move.before.obs)
            run.count(steps, frames=frames)
            if is_warm_up:
                continue
            with run.timer("learning"):
                for index in trainer.updates(config.updates, run.env_steps):
                    if replay.bonus:
                        run.log(replay.bonus.learn(index))
            run.count(updates=config.updates)
        run.log(trainer.take_metrics())
        run.show(collector.scores.metrics() | {"explore/epsilon": explorer.epsilon, "replay/steps": replay.ring.size})
        evaluator.after_iteration()

    result = evaluator.finish()
    if not config.replay.keep:
        run.discard("replay")
    return result


def train_offline(config: OffPolicyConfig, run: Run, build: Callable[[Spec], Parts]) -> Result:
    dataset, translator, env = open_offline(config, run)
    policy, learner, settings, _ = build(dataset.spec)
    fit_normaliser(policy.normaliser, dataset)
    sampler = make_sampler(dataset, config.replay, run.rng("replay"))
    trainer = ReplayTrainer(learner, settings, dataset, sampler, policy.normaliser, run.device)
    evaluator = Evaluator(replace(config, env=env), run, policy, dataset.spec, translator)
    run.track(learner=learner, sampler=sampler)

    for _ in run.iterations(config.steps, "updates"):
        with run.timer("learning"):
            trainer.updates(UPDATES_PER_ITERATION, run.updates)
        run.count(updates=UPDATES_PER_ITERATION)
        run.log(trainer.take_metrics())
        evaluator.after_iteration()

    return evaluator.finish()
