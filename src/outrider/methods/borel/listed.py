"""An `outrider.TaskFamily` as the belief methods use it: its tasks are a list of vectors."""

from dataclasses import replace
from typing import cast

import numpy as np

from outrider.collection.collector import Collector
from outrider.core.errors import InputError
from outrider.core.protocols import Envs
from outrider.core.spec import check_fit
from outrider.data.dataset import Dataset
from outrider.envs import tasks as built_in
from outrider.envs.make import make_envs
from outrider.envs.settings import EnvSettings
from outrider.envs.spaces import Translator, gymnasium_spaces
from outrider.envs.tasks.family import TaskFamily
from outrider.envs.trials import Trials
from outrider.envs.wrappers.common import innermost
from outrider.methods.borel.flat import hyper_spec
from outrider.methods.borel.settings import BorelConfig, Remedy
from outrider.methods.borel.trial_logs import TrialLogs


def family_class(env: EnvSettings) -> type[TaskFamily] | None:
    """None for any other environment."""
    kind = built_in.find(env.id) or built_in.own(env.id)
    return kind if kind and issubclass(kind, TaskFamily) else None


def family_of(envs: Envs) -> TaskFamily:
    return cast(TaskFamily, cast(Trials, innermost(envs)).task)


class ListedFamily:
    """A `Family`. It wraps the user's class, so that the names here cannot clash with theirs."""

    def __init__(self, env: EnvSettings) -> None:
        if env.id and not family_class(env):
            raise InputError(f"{env.id} is no subclass of outrider.TaskFamily.")
        envs = make_envs(replace(env, count=1), 0)
        batched = self.batched = family_of(envs)
        rules = self.rules = batched.rules.changed(env.trial)
        if envs.spec != batched.spec or env.reward != "raw" or rules.boundary != "stale":
            raise InputError(
                "A belief is learnt from the task's own observations and rewards. Leave env.feedback, env.clock, "
                "env.reward and env.trial.boundary as they are, and set env.trial.marks to false."
            )
        if rules.attempts and type(batched).has_failed is not TaskFamily.has_failed:
            raise InputError(
                f"Trials must be equally long, and attempts at {env.id} can end early. "
                "Set env.trial.attempts to 0 and env.trial.steps to their length."
            )
        self.env = env
        self.length = min(length for length in (rules.steps, rules.attempts * batched.limit) if length)
        self.tasks = batched.tasks
        self.spec = self.own_spec = batched.spec
        self.translator = Translator.of(*gymnasium_spaces(self.spec), False)
        self.width = batched.width

    def assign(self, envs: Envs, numbers: np.ndarray) -> None:
        family_of(envs).assigned = numbers

    def start_trials(self, collector: Collector, rng: np.random.Generator) -> np.ndarray:
        return family_of(collector.envs).index  # trials end together, and the slots have drawn their next tasks

    def for_collectors(self, config: BorelConfig) -> "ListedFamily":
        kwargs = self.env.kwargs | {"starts": config.collect.starts}
        played = ListedFamily(replace(self.env, id=config.collect.env or self.env.id, kwargs=kwargs))
        if played.spec != self.spec:
            raise InputError(f"collect.env must have the observations and actions of {self.env.id}.")
        return played

    def tasks_of(self, dataset: Dataset, config: BorelConfig) -> np.ndarray:
        check_fit(dataset.spec, hyper_spec(self.spec, dataset.header.get("beliefs", 0)), "dataset", self.env.id)
        size = self.tasks.shape[1]
        try:
            return np.array(dataset.tasks, np.float64).reshape(len(dataset.tasks), size)
        except (TypeError, ValueError):
            raise InputError(
                f"Each task of {self.env.id} is {size} numbers, and {dataset.path} has {dataset.tasks[0]!r}."
            ) from None

    def fitted(self, logs: TrialLogs, tasks: np.ndarray, dataset: Dataset) -> TrialLogs:
        if (shortest := logs.lengths().min()) < logs.length:
            raise InputError(
                f"The trials of {dataset.path} must be equally long, and have {shortest} to {logs.length} steps."
            )
        if dataset.header.get("env", {}).get("id", "") in ("", self.env.id) or not self.batched.knows_rewards:
            return logs
        return replace(logs, reward=self.batched.logged_rewards(logs.obs, logs.action, tasks))

    def remedy(self, config: BorelConfig) -> Remedy:
        if config.mix.remedy == "relabel" and not self.batched.knows_rewards:
            raise InputError(f"The rewards of {self.env.id} do not follow from its observations. Use --mix none.")
        return config.mix.remedy

    def rewards(self, logs: TrialLogs, tasks: np.ndarray, is_idle: np.ndarray) -> np.ndarray:
        return self.batched.logged_rewards(logs.obs, logs.action, tasks)

    def seen_in(self, logs: TrialLogs, tasks: np.ndarray, goals: bool) -> TrialLogs:
        terminal = self.batched.logged_terminals(logs.obs, tasks, goals)
        return replace(logs, obs=self.batched.retold(logs.obs, tasks), terminal=terminal)

    def has_found(self, logs: TrialLogs, tasks: np.ndarray, high_reward: float) -> np.ndarray:
        return np.asarray(self.batched.logged_terminals(logs.obs, tasks).any(axis=1))
