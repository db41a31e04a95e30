"""The off-policy loop: play, keep every step in a replay, and learn from draws of it. Or learn from a dataset."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from outrider.collection.collector import Collector, rounds_per_iteration
from outrider.config import EvalSettings
from outrider.core.errors import InputError
from outrider.core.protocols import Compiler, Metrics
from outrider.core.settings import group, setting
from outrider.core.spec import Spec
from outrider.envs.make import frames_per_step
from outrider.envs.settings import EnvSettings
from outrider.evaluation.evaluator import Evaluator
from outrider.exploration.epsilon_greedy import EpsilonGreedy, ExploreSettings
from outrider.exploration.settings import BonusSettings
from outrider.learners.value_learning import Learner, ValueSettings
from outrider.nets.encoders import has_images
from outrider.policies.recurrent import ReplayedMemorySettings
from outrider.replay.batches import Rewards
from outrider.replay.samplers import ReplaySettings, Sampler, make_sampler
from outrider.replay.store import Store
from outrider.runtime.run import Result, Run
from outrider.runtime.settings import LogSettings
from outrider.training.envs import training_envs
from outrider.training.offline import OfflineConfig, fit_normaliser, offline_loop, open_offline
from outrider.training.online_replay import Replay
from outrider.training.replay_trainer import ReplayTrainer, SequenceTrainer, replay_compiler


@dataclass(frozen=True)
class OffPolicyConfig(OfflineConfig):
    steps: int = setting(100_000, "the budget: environment steps, or with a dataset, updates", least=1)
    collect_steps: int = setting(1, "steps of each environment between rounds of updates", least=1)
    updates: int = setting(1, "updates in a round", least=1)
    log: LogSettings = group(LogSettings(every=2_000), "logs")
    env: EnvSettings = group(EnvSettings(count=1), "the environment")
    eval: EvalSettings = group(EvalSettings(every=10_000, greedy=True), "validation and test")
    replay: ReplaySettings = group(ReplaySettings(), "what is kept, and how it is drawn")
    explore: ExploreSettings = group(ExploreSettings(), "random actions")
    bonus: BonusSettings = group(BonusSettings(), "a reward for novel states")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dataset and self.bonus.kind != "none":
            raise InputError("A bonus rewards exploring, and a run on a dataset cannot explore. Use --bonus none.")
        self.bonus.check_for_replay()

    def ignored_settings(self) -> dict[str, str]:
        of_playing = ("collect_steps", "updates", "explore", "replay.capacity") if self.dataset else ()
        return super().ignored_settings() | dict.fromkeys(of_playing, "a run on a dataset plays no steps")


class OffPolicyAgent(NamedTuple):
    """What a method builds for the loop, once the spaces are known."""

    policy: Any
    """A policy with a `normaliser`."""
    learner: Learner
    settings: ValueSettings
    memory: ReplayedMemorySettings
    explores_greedily: bool
    """Whether, in training, the steps that are not random take the policy's best action or a sample."""


def train_off_policy(config: OffPolicyConfig, run: Run, build: Callable[[Spec], OffPolicyAgent]) -> Result:
    return (_train_on_dataset if config.dataset else _train_online)(config, run, build)


def update_compiler(config: OffPolicyConfig, run: Run, spec: Spec, memory: ReplayedMemorySettings) -> Compiler:
    if config.dataset:
        updates = config.steps
    else:
        rounds = (config.steps - config.explore.random_steps) // (config.collect_steps * config.env.count)
        updates = rounds * config.updates
    return replay_compiler(run, 0 if has_images(spec) else updates, memory)


def _train_online(config: OffPolicyConfig, run: Run, build: Callable[[Spec], OffPolicyAgent]) -> Result:
    envs = training_envs(config, run)
    agent = build(envs.spec)
    explorer = EpsilonGreedy(agent.policy, envs.spec.action, envs.count, config.explore, agent.explores_greedily)
    collector = Collector(envs, explorer, run.rng("acting"), run.timer)
    replay = Replay(run, envs.spec, config.env, config.replay, config.bonus)
    trainer = _trainer(agent, run, replay.ring, replay.sampler, replay.bonus.rewards if replay.bonus else None)
    evaluator = Evaluator.beside(envs, config, run, agent.policy)
    run.track(learner=agent.learner, explorer=explorer, collector=collector, replay=replay, intrinsic=replay.intrinsic)
    steps_per_round = config.collect_steps * envs.count
    frames_per_round = steps_per_round * frames_per_step(config.env)

    for _ in run.iterations(config.steps):
        for _ in range(rounds_per_iteration(steps_per_round)):
            is_warm_up = run.env_steps < config.explore.random_steps
            moves = list(collector.moves(config.collect_steps))
            replay.add(moves, is_warm_up)
            for move in moves:
                agent.policy.normaliser.update(move.before.obs)
            run.count(steps_per_round, frames=frames_per_round)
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


def _train_on_dataset(config: OffPolicyConfig, run: Run, build: Callable[[Spec], OffPolicyAgent]) -> Result:
    dataset, translator, env = open_offline(config, run)
    agent = build(dataset.spec)
    fit_normaliser(agent.policy.normaliser, dataset)
    sampler = make_sampler(dataset, config.replay, run.rng("replay"))
    trainer = _trainer(agent, run, dataset, sampler, rewards=None)
    evaluator = Evaluator(replace(config, env=env), run, agent.policy, dataset.spec, translator)
    run.track(learner=agent.learner, sampler=sampler)

    def learn(updates: int) -> Metrics:
        trainer.updates(updates, run.updates)
        return trainer.take_metrics()

    offline_loop(run, evaluator, learn)
    return evaluator.finish()


def _trainer(agent: OffPolicyAgent, run: Run, store: Store, sampler: Sampler, rewards: Rewards | None) -> ReplayTrainer:
    parts = (agent.learner, agent.settings, store, sampler, agent.policy.normaliser, run.device, rewards)
    return ReplayTrainer(*parts) if agent.memory.kind == "none" else SequenceTrainer(agent.memory, *parts)
