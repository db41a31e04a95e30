"""Training `dqn` or `sac`: while playing, or from a dataset."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from outrider.collection.collector import Collector, rounds_per_iteration
from outrider.core.errors import InputError
from outrider.core.protocols import Metrics
from outrider.core.spec import Spec
from outrider.core.step import Arrays
from outrider.envs.make import frames_per_step
from outrider.evaluation.evaluator import Evaluator
from outrider.exploration.epsilon_greedy import EpsilonGreedy
from outrider.methods.offpolicy.settings import OffPolicyConfig
from outrider.native import choice
from outrider.replay.batches import Rewards
from outrider.replay.hindsight import Hindsight, with_achieved_goals
from outrider.replay.ring import Ring
from outrider.replay.samplers import Sampler, make_sampler
from outrider.replay.store import Store
from outrider.runtime.run import Result, Run
from outrider.training.agents import OffPolicyAgent
from outrider.training.device_replay import DeviceReplay
from outrider.training.envs import training_envs
from outrider.training.hindsight import make_hindsight
from outrider.training.off_policy import off_policy_loop
from outrider.training.offline import observations_in_parts, offline_loop, open_offline
from outrider.training.online_replay import Replay
from outrider.training.replay_trainer import Gather, ReplayTrainer, SequenceTrainer

Build = Callable[[Spec], OffPolicyAgent]


def train_off_policy(config: OffPolicyConfig, run: Run, build: Build) -> Result:
    return (_train_on_dataset if config.dataset else _train_online)(config, run, build)


def _train_online(config: OffPolicyConfig, run: Run, build: Build) -> Result:
    envs = training_envs(config, run)
    agent = build(envs.spec)
    actor = choice.actor_of(agent)
    explorer = EpsilonGreedy(actor, envs.spec.action, envs.count, config.explore, agent.explores_greedily)
    replay = Replay(run, envs.spec, config.env, config.replay, config.bonus)
    hindsight = make_hindsight(config.hindsight, config.env, run, replay.ring, envs, agent.learner.reward_unit)
    collector = Collector(envs, explorer, run.rng("acting"), run.timer)
    trainer = _trainer(config, agent, run, replay.ring, replay.sampler, replay.bonus, hindsight)
    evaluator = Evaluator.beside(envs, config, run, agent.policy)
    run.track(learner=agent.learner, explorer=explorer, collector=collector, replay=replay, intrinsic=replay.intrinsic)
    steps_per_round = config.collect_steps * envs.count
    rounds = rounds_per_iteration(steps_per_round)

    def play() -> bool:
        is_warm_up = run.env_steps < config.explore.random_steps
        moves = list(collector.moves(config.collect_steps))
        replay.add(moves, is_warm_up)
        for move in moves:
            _update_normaliser(agent, move.before.obs, hindsight)
        run.count(steps_per_round, frames=steps_per_round * frames_per_step(config.env))
        return not is_warm_up

    def learn() -> None:
        replay.learn(trainer, config.updates, run.env_steps)

    if not hindsight and (whole := choice.whole_rounds(agent, config, run, collector, explorer, replay)):
        iterations = off_policy_loop(run, evaluator, lambda: whole.play_and_learn(rounds), learn)
    else:
        iterations = off_policy_loop(run, evaluator, play, learn, rounds)
    for _ in iterations:
        run.log(trainer.take_metrics())
        run.show(collector.scores.metrics() | {"explore/epsilon": explorer.epsilon, "replay/steps": replay.ring.size})

    result = evaluator.finish()
    if not config.replay.keep:
        run.discard("replay")
    return result


def _train_on_dataset(config: OffPolicyConfig, run: Run, build: Build) -> Result:
    dataset, translator, env = open_offline(config, run)
    agent = build(dataset.spec)
    hindsight = make_hindsight(config.hindsight, env, run, dataset, unit=agent.learner.reward_unit)
    for obs in observations_in_parts(dataset):
        _update_normaliser(agent, obs, hindsight)
    sampler = make_sampler(dataset, config.replay, run.rng("replay"))
    trainer = _trainer(config, agent, run, dataset, sampler, None, hindsight)
    evaluator = Evaluator(replace(config, env=env), run, agent.policy, dataset.spec, translator)
    run.track(learner=agent.learner, sampler=sampler)

    def learn(updates: int) -> Metrics:
        trainer.updates(updates, run.updates)
        return trainer.take_metrics()

    offline_loop(run, evaluator, learn)
    return evaluator.finish()


def _trainer(
    config: Any,
    agent: OffPolicyAgent,
    run: Run,
    store: Store,
    sampler: Sampler,
    bonus: Rewards | None,
    hindsight: Hindsight | None,
) -> ReplayTrainer:
    memory = config.net.memory
    gather: Gather | None = hindsight.batch if hindsight else None
    if config.replay_on_device and isinstance(store, Ring):
        if hindsight or memory.kind != "none":
            raise InputError("Hindsight and a memory gather their batches on the host. Drop replay_on_device.")
        if run.device.type != "cpu":
            gather = DeviceReplay(store, run.device).batch
    if memory.kind == "none":
        return agent.trainer(store, sampler, run.device, bonus, gather)
    if hindsight:
        raise InputError("Hindsight relabels single steps, and a memory learns from sequences. Use --net.memory none.")
    normaliser = agent.policy.normaliser
    return SequenceTrainer(memory, agent.learner, agent.settings, store, sampler, normaliser, run.device, bonus)


def _update_normaliser(agent: OffPolicyAgent, obs: Arrays, hindsight: Hindsight | None) -> None:
    agent.policy.normaliser.update(with_achieved_goals(obs) if hindsight else obs)
