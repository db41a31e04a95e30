"""The stages that need the simulator: training the collectors, and replaying them in each other's tasks."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from outrider.collection.collector import Collector
from outrider.core import archive
from outrider.core.protocols import Envs
from outrider.core.settings import group, setting
from outrider.data.dataset_writer import DatasetWriter
from outrider.data.recording import description
from outrider.envs.make import make_envs
from outrider.envs.settings import EnvSettings
from outrider.envs.spaces import PLAIN
from outrider.methods.borel.buffer import TrialBuffer
from outrider.methods.borel.collectors import Collectors
from outrider.methods.borel.families import family_of, open_family, trial_length, with_terminals
from outrider.methods.borel.settings import CollectSettings
from outrider.methods.borel.trial_logs import TrialLogs
from outrider.ops import schedules
from outrider.replay.batches import Batch, NStepTarget
from outrider.runtime import signals
from outrider.runtime.run import Result, Run
from outrider.runtime.settings import RunConfig

DATASET = "dataset"
COLLECTORS = "collectors.safetensors"


@dataclass(frozen=True)
class CollectStage(RunConfig):
    goal_terminals: bool = setting(True, "values count only up to the next arrival at the goal")
    env: EnvSettings = group(EnvSettings(), "where the collectors play")
    collect: CollectSettings = group(CollectSettings(), "the collectors")


@dataclass(frozen=True)
class ReplayStage(CollectStage):
    policies: int = setting(20, "collectors that are run in each task")
    trials: int = setting(10, "of each of them there")


def rounds(settings: CollectSettings) -> tuple[int, int]:
    """Rounds of random play, and rounds in all. Each plays `trials` trials of every task."""
    random = -(-settings.random_trials // settings.trials)
    return random, random + settings.iterations


def collect(config: CollectStage, run: Run) -> Result:
    """The dataset is every trial that was played, from the first random one on."""
    settings = config.collect
    count = len(open_family(config.env).tasks)
    envs = _assigned_envs(config, run, np.tile(np.arange(count), settings.trials))
    family = family_of(envs)
    random_rounds, all_rounds = rounds(settings)
    length = trial_length(family, config.env)
    agents = Collectors(envs.spec, count, settings).to(run.device)
    learner = agents.learner()
    buffer = TrialBuffer(all_rounds * envs.count)
    collector = Collector(envs, agents, run.rng("acting"), run.timer)
    rng = run.rng("replay")
    run.track(agents=agents, learner=learner, collector=collector, buffer=buffer)

    for iteration in run.iterations(config.steps):
        learnt = iteration - random_rounds
        usual = schedules.linear(1, settings.final_epsilon, settings.epsilon_iterations, learnt)
        agents.epsilon = 1.0 if learnt < 0 else usual if family.choices else 0.0
        logs = TrialLogs.played(collector, length, family.index)
        buffer.add(with_terminals(logs, family, family.tasks, config.goal_terminals))
        run.count(logs.reward.size)
        run.show({"episode/return": logs.reward.sum(1).mean()})
        if learnt >= -1:
            with run.timer("learning"):
                for _ in range(settings.updates):
                    metrics, _ = learner.update(_batch(buffer.logs, count, settings, rng, run.device))
            run.log(metrics)
            run.count(updates=settings.updates)

    with signals.immediate():
        archive.write(run.folder.path / COLLECTORS, agents.state_dict())
        with _writing(run, envs, config.env) as writer:
            buffer.logs.write(writer, family.tasks.tolist())
    last = buffer.logs[-envs.count :].reward.sum(1)
    return {"env": config.env.id, "eval": {}, "final_return_mean": float(last.mean())}


def replay(config: ReplayStage, run: Run, collectors: Path) -> Result:
    """In each round every task is played by another collector."""
    count = len(open_family(config.env).tasks)
    envs = _assigned_envs(config, run, np.zeros(count * config.trials, np.int64))
    family = family_of(envs)
    agents = Collectors(envs.spec, count, config.collect).to(run.device)
    agents.load_state_dict(archive.read(collectors))
    agents.epsilon = config.collect.final_epsilon if family.choices else 0.0
    shifts = run.rng("pairs").permutation(count)
    length = trial_length(family, config.env)
    collector = Collector(envs, agents, run.rng("acting"), run.timer)
    buffer = TrialBuffer(config.steps // length)
    run.track(collector=collector, buffer=buffer)

    for iteration in run.iterations(config.steps):
        family.assigned = (np.arange(envs.count) + shifts[iteration]) % count
        collector.restart()
        buffer.add(TrialLogs.played(collector, length, family.index))
        run.count(envs.count * length)

    with signals.immediate(), _writing(run, envs, config.env) as writer:
        with_terminals(buffer.logs, family, family.tasks, config.goal_terminals).write(writer, family.tasks.tolist())
    return {"env": config.env.id, "eval": {}}


def _assigned_envs(config: CollectStage, run: Run, assigned: np.ndarray) -> Envs:
    envs = run.closing(make_envs(replace(config.env, count=len(assigned)), config.seed))
    family_of(envs).assigned = assigned
    return envs


@contextmanager
def _writing(run: Run, envs: Envs, env: EnvSettings) -> Iterator[DatasetWriter]:
    with closing(DatasetWriter(run.folder.path / DATASET, envs.spec, about=description(envs, env))) as writer:
        yield writer
        writer.publish()


def _batch(
    logs: TrialLogs, count: int, settings: CollectSettings, rng: np.random.Generator, device: torch.device
) -> Batch:
    """[tasks, N]. Trial i of the logs is of task i modulo their number."""
    shape = (count, settings.batch_size)
    trial = rng.integers(len(logs) // count, size=shape) * count + np.arange(count)[:, None]
    step = rng.integers(logs.length, size=shape)
    discount = np.float32(settings.gamma) * ~logs.terminal[trial, step]
    ahead = NStepTarget(logs.reward[trial, step], discount, {PLAIN: logs.obs[trial, step + 1]})
    batch = Batch({PLAIN: logs.obs[trial, step]}, logs.action[trial, step], [ahead])
    return batch.converted(lambda part: torch.from_numpy(part).to(device))
