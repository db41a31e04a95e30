"""The stages between the logs and offline RL: training the VAE, and relabelling states with its beliefs."""

from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from outrider.core import seeds
from outrider.core.errors import InputError
from outrider.core.settings import group, setting
from outrider.core.spec import check_fit
from outrider.data.dataset import Dataset
from outrider.data.dataset_writer import DatasetWriter
from outrider.envs.settings import EnvSettings
from outrider.envs.spaces import PLAIN
from outrider.envs.tasks.family import TaskFamily
from outrider.methods.borel import mixing
from outrider.methods.borel.beliefs import VAE_FILE, VAELearner, with_beliefs, write_vae
from outrider.methods.borel.collection import DATASET
from outrider.methods.borel.families import with_terminals
from outrider.methods.borel.policy import hyper_spec
from outrider.methods.borel.settings import BeliefRewardSettings, BorelConfig, MixSettings, ModelSettings, VAESettings
from outrider.methods.borel.trial_logs import TrialLogs
from outrider.methods.borel.vae import VAE
from outrider.runtime import signals
from outrider.runtime.run import Result, Run
from outrider.runtime.settings import RunConfig

_UPDATES_PER_ITERATION = 10
_TRIALS_AT_ONCE = 128


@dataclass(frozen=True)
class _OnLogs(RunConfig):
    inputs: str = setting("", "checksums of what earlier stages made: when they change, this one is redone")
    env: EnvSettings = group(EnvSettings(), "the family whose rewards are used")
    mix: MixSettings = group(MixSettings(), "the remedy for ambiguous logs")


@dataclass(frozen=True)
class VAEStage(_OnLogs):
    model: ModelSettings = group(ModelSettings(), "the belief's encoder and decoders")
    vae: VAESettings = group(VAESettings(), "their training")


@dataclass(frozen=True)
class RelabelStage(_OnLogs):
    belief_reward: BeliefRewardSettings = group(BeliefRewardSettings(), "expected rewards in place of those paid")


class MixedLogs:
    """The logs that the VAE and the policy both learn from: mixed first, then paid, then given their terminals."""

    def __init__(self, config: BorelConfig, family: TaskFamily, dataset: Dataset, replays: Dataset | None) -> None:
        self._config = config
        self.family = family
        self._dataset = dataset
        self._replays = replays
        self.tasks = _task_vectors(dataset, family, config.env.id)
        self.checksum = " ".join(str(part.checksum) for part in (dataset, replays) if part)
        self.checksum += f" {seeds.derive(0, repr(self.tasks.tolist()))}"

    def mixed(self) -> TrialLogs:
        """The same at every call."""
        config = self._config
        family = self.family
        tasks = self.tasks
        logs = self._read(self._dataset)
        rng = seeds.stream(config.seed, "mixing")
        if config.mix.first_trials:
            logs = mixing.earliest(logs, config.mix.first_trials)
        if config.mix.remedy != "none":
            logs = mixing.repeated(logs, config.mix.copies)
        if config.mix.remedy == "relabel":
            logs = mixing.relabelled(logs, family, tasks, config.mix, rng)
        elif self._replays:
            logs = mixing.replayed(logs, self._read_replays(self._replays, logs.length), config.mix, rng)
        return with_terminals(logs, family, tasks, config.goal_terminals)

    def _read(self, dataset: Dataset, numbers: np.ndarray | None = None) -> TrialLogs:
        """Beliefs that the logs already carry are dropped. Rewards of another family are replaced by this one's."""
        logs = TrialLogs.read(dataset)
        family = self.family
        logs = replace(logs, obs=logs.obs[..., : family.spec.obs[PLAIN].size])
        logs = logs if numbers is None else replace(logs, task=numbers[logs.task])
        origin = dataset.header.get("env", {}).get("id", "")
        is_foreign = origin not in ("", self._config.env.id) and family.knows_rewards
        return mixing.with_task_rewards(logs, family, self.tasks) if is_foreign else logs

    def _read_replays(self, replays: Dataset, length: int) -> TrialLogs:
        """Tasks are matched on all of their numbers, to the three decimals of the original's folder names."""
        theirs = _task_vectors(replays, self.family, self._config.env.id)
        distance = np.abs(theirs[:, None] - self.tasks).max(axis=2)
        if (missing := distance.min(axis=0) > 1e-3).any():
            raise InputError(f"{replays.path} has no trials of the task {self.tasks[missing.argmax()].tolist()}.")
        logs = self._read(replays, distance.argmin(axis=1))
        if logs.length != length:
            raise InputError(f"The trials of {replays.path} have {logs.length} steps, and the logs' have {length}.")
        return logs[(distance.min(axis=1) <= 1e-3)[replays.task]]


def train_vae(config: VAEStage, run: Run, source: MixedLogs) -> Result:
    settings = config.vae
    logs = source.mixed()
    rng = run.rng("trials")
    vae = VAE(source.family, config.model, source.tasks).to(run.device)
    learner = VAELearner(vae, settings, rng)
    run.track(learner=learner)

    for _ in run.iterations(config.steps, "updates"):
        with run.timer("learning"):
            for _ in range(min(_UPDATES_PER_ITERATION, config.steps - run.updates)):
                left = 1 - run.updates / settings.updates
                learner.optimiser.lr = settings.lr * (
                    left / settings.anneal_share if left < settings.anneal_share else 1
                )
                run.log(learner.update(logs, rng.integers(len(logs), size=settings.batch_size)))
                run.count(updates=1)

    write_vae(run.folder.path / VAE_FILE, config.model, vae.state_dict())
    return {"env": config.env.id, "eval": {}}


def relabel(config: RelabelStage, run: Run, source: MixedLogs, vae: VAE) -> Result:
    """One pass of the frozen encoder. If it is stopped, it is done again."""
    family = source.family
    tasks = source.tasks.tolist()
    about = {"beliefs": 2 * vae.settings.latent, "env": {"id": config.env.id}}
    spec = hyper_spec(family.spec, vae.settings.latent)
    folder = Path(run.folder.path, DATASET)
    with signals.immediate(), closing(DatasetWriter(folder, spec, about=about)) as writer:
        logs = source.mixed()
        for start in range(0, len(logs), _TRIALS_AT_ONCE):
            with_beliefs(logs[start : start + _TRIALS_AT_ONCE], vae, family, config.belief_reward).write(writer, tasks)
        writer.publish()
    return {"env": config.env.id, "eval": {}}


def _task_vectors(dataset: Dataset, family: TaskFamily, env_id: str) -> np.ndarray:
    """[K, P], after checking that the data fit the family."""
    beliefs = dataset.header.get("beliefs", 0)
    check_fit(dataset.spec, hyper_spec(family.spec, beliefs // 2), "dataset", env_id)
    try:
        return np.array(dataset.tasks, np.float64).reshape(len(dataset.tasks), family.tasks.shape[1])
    except (TypeError, ValueError):
        raise InputError(
            f"Each task of {env_id} is {family.tasks.shape[1]} numbers, and {dataset.path} has {dataset.tasks[0]!r}."
        ) from None
