"""Any environment as a family of tasks, each of which is a seed."""

from collections.abc import Callable, Iterable
from contextlib import closing
from itertools import repeat
from typing import Any, cast

import numpy as np
from gymnasium import spaces

from outrider.collection.collector import Collector
from outrider.core.errors import InputError
from outrider.core.notes import note
from outrider.core.protocols import Envs
from outrider.core.spec import MASK, check_fit
from outrider.core.step import Arrays
from outrider.data.dataset import Dataset
from outrider.envs import tasks as built_in
from outrider.envs.backends.catalogue import gymnasium_factory
from outrider.envs.gym_trials import keeping_task, members_of
from outrider.envs.make import stacked_frames, time_limit, translator_of, trial_rules
from outrider.envs.profile import one_env, profile
from outrider.envs.settings import EnvSettings
from outrider.envs.spaces import PLAIN, Translator
from outrider.envs.wrappers.common import innermost
from outrider.methods.borel.flat import Flat, hyper_spec
from outrider.methods.borel.settings import BorelConfig, Remedy
from outrider.methods.borel.trial_logs import FLAT, TrialLogs
from outrider.training.readings import read_as

REWARD_FUNCTION = "task_reward"
_LONGEST_WITHOUT_LIMIT = 2_000


class SeededFamily:
    """A `Family`. Training task k is the one that seed k gives."""

    batched = None

    def __init__(self, env: EnvSettings, count: int) -> None:
        self.env = env
        self.rules = trial_rules(env)
        self.tasks = np.arange(count, dtype=np.float64)[:, None]
        with closing(one_env(env)) as envs:
            if not hasattr(innermost(envs), "keep_tasks"):
                raise InputError("This back end cannot repeat a task, as a belief needs. Add --env.backend gymnasium.")
            self.flat = Flat(envs.spec)
            self.translator = translator_of(envs)
            has_limit = time_limit(envs, env) or self.rules.steps
        self.own_spec = self.flat.own
        self.spec = self.flat.spec
        self.width = self.spec.obs[PLAIN].size
        task = profile(env)
        if not has_limit and task.attempt_steps > _LONGEST_WITHOUT_LIMIT:
            raise InputError(
                f"Whole trials are kept, and {env.id} has long episodes and no time limit. Add --env.max_episode_steps."
            )
        self.length = task.episode_steps

    def assign(self, envs: Envs, numbers: np.ndarray) -> None:
        cast(Any, innermost(envs)).keep_tasks(numbers)

    def start_trials(self, collector: Collector, rng: np.random.Generator) -> np.ndarray:
        numbers = rng.integers(len(self.tasks), size=collector.envs.count)
        self.assign(collector.envs, numbers)
        collector.restart()
        return numbers

    def for_collectors(self, config: BorelConfig) -> "SeededFamily":
        if config.collect.env:
            raise InputError("collect.env needs a TaskFamily, whose tasks another can share. Leave it out.")
        return self

    def tasks_of(self, dataset: Dataset, config: BorelConfig) -> np.ndarray:
        """Tasks that the data know only by name are numbered, which is enough unless they are to be mixed."""
        if config.dataset and "translator" in dataset.header:
            read_as(dataset, self.translator)
        self._check_joins(dataset)
        beliefs = dataset.header.get("beliefs", 0)
        is_flat = beliefs or dataset.header.get(FLAT)
        spec = hyper_spec(self.spec, beliefs) if is_flat else self.own_spec
        check_fit(dataset.spec, spec, "dataset", self.env.id)
        labels = [task[0] if isinstance(task, list) and len(task) == 1 else task for task in dataset.tasks]
        if all(isinstance(label, int | float) and 0 <= label < 2**53 and label == int(label) for label in labels):
            return np.array(labels, np.float64)[:, None]
        if config.mix.remedy != "none":
            raise InputError(f"Mixing needs each task's seed, and {dataset.path} has {labels[0]!r}. Use --mix none.")
        if len(labels) == 1 and config.vae.task_steps:
            raise InputError(f"{dataset.path} does not say which trials share a task. Add --vae.task_steps 0.")
        return np.arange(len(labels), dtype=np.float64)[:, None]

    def fitted(self, logs: TrialLogs, tasks: np.ndarray, dataset: Dataset) -> TrialLogs:
        return logs.padded(max(self.length, logs.length))

    def remedy(self, config: BorelConfig) -> Remedy:
        if reason := self._why_unmixable():
            raise InputError(f"The logs cannot be mixed, since {reason}. Leave that out, or use --mix none.")
        if config.mix.remedy != "relabel" or not (reason := self._why_unpayable()):
            return config.mix.remedy
        if config.dataset and not config.mix.replays:
            raise InputError(f"Rewards cannot be relabelled, since {reason}. Add --mix.replays PATH, or --mix none.")
        note(f"Policies are replayed in place of relabelling rewards, since {reason}.")
        return "replay"

    def rewards(self, logs: TrialLogs, tasks: np.ndarray, is_idle: np.ndarray) -> np.ndarray:
        is_paid = logs.is_real & ~is_idle
        reward = np.zeros(is_paid.shape, np.float32)
        with closing(gymnasium_factory(self.env, render=False)()) as made:
            for seed in np.unique(tasks):
                env = keeping_task(made, int(seed))
                env.reset(seed=0)
                trial, step = np.nonzero(is_paid & (tasks == seed))
                before = _each(env.observation_space, self.flat.own_obs(logs.obs[trial, step]), self.translator)
                after = _each(env.observation_space, self.flat.own_obs(logs.obs[trial, step + 1]), self.translator)
                actions = self._actions(logs.action[trial, step])
                reward[trial, step] = _paid(env.get_wrapper_attr(REWARD_FUNCTION), before, actions, after)
        return reward

    def seen_in(self, logs: TrialLogs, tasks: np.ndarray, goals: bool) -> TrialLogs:
        return logs

    def has_found(self, logs: TrialLogs, tasks: np.ndarray, high_reward: float) -> np.ndarray:
        """The environment does not say where its goal is, so a high reward stands for it."""
        return np.asarray(((logs.reward > high_reward) & logs.is_real).any(axis=1))

    def _check_joins(self, dataset: Dataset) -> None:
        """A recording may pass from one attempt to the next otherwise than this run does."""
        env = dataset.header.get("env", {})
        if self.rules.attempts == 1 or "trial" not in env or dataset.header.get(FLAT):
            return
        boundary = env["trial"].get("boundary", "auto")
        if boundary == "auto" and not built_in.find(env.get("id", "")):
            boundary = "restart"
        has_marks = "attempt" in dataset.spec.obs
        if boundary not in ("auto", self.rules.boundary) or has_marks != ("attempt" in self.own_spec.obs):
            raise InputError(
                f"The attempts of {dataset.path} are joined otherwise than this run's. "
                f"Add --env.trial.boundary {boundary} --env.trial.marks {str(has_marks).lower()}."
            )

    def _why_unmixable(self) -> str:
        """Empty if one attempt can take the place of another."""
        env = self.env
        if self.rules.is_trial and self.rules.boundary == "stale":
            return "env.trial.boundary stale hides where an attempt starts"
        if env.feedback or env.clock or stacked_frames(env) > 1:
            return "env.feedback, env.clock and stacked frames tie an attempt to the one before"
        return ""

    def _why_unpayable(self) -> str:
        """Empty if `rewards` can be called."""
        env = self.env
        if built_in.find(env.id) or built_in.own(env.id) or not self._offers_rewards():
            return f"{env.id} has no method {REWARD_FUNCTION}"
        if self.rules.is_trial and (self.rules.boundary != "idle" or self.rules.steps):
            return "only whole attempts with env.trial.boundary idle show where every step led"
        if env.reward != "raw" or env.reward_scales:
            return f"env.reward or env.reward_scales changes what {REWARD_FUNCTION} would pay"
        if any(entry.is_text for entry in self.own_spec.obs.values()):
            return f"the logs do not keep the text that {REWARD_FUNCTION} would be shown"
        return ""

    def _offers_rewards(self) -> bool:
        with closing(gymnasium_factory(self.env, render=False)()) as env:
            return all(member.has_wrapper_attr(REWARD_FUNCTION) for member in members_of(env))

    def _actions(self, flat: np.ndarray) -> Iterable[Any]:
        own = self.translator.actions(self.flat.own_actions(flat))
        return map(self.translator.action_layout.single, own.tolist() if own.ndim == 1 else own)


def _paid(function: Callable[..., Any], before: Iterable, actions: Iterable, after: Iterable) -> list[float]:
    try:
        return [float(function(*step)) for step in zip(before, actions, after, strict=False)]
    except TypeError as error:
        raise InputError(
            f"{REWARD_FUNCTION} must take (observation, action, next_observation) and return one number: {error}."
        ) from error


def _each(space: spaces.Space, obs: Arrays, translator: Translator, path: tuple = ()) -> Iterable[Any]:
    """The observations one by one, as the environment gives them. An entry that policies do not read is None."""
    if isinstance(space, spaces.Dict):
        entries = [_each(member, obs, translator, (*path, key)) for key, member in space.items()]
        return (dict(zip(space.keys(), values, strict=True)) for values in zip(*entries, strict=False))
    if isinstance(space, spaces.Tuple):
        entries = [_each(member, obs, translator, (*path, place)) for place, member in enumerate(space)]
        return zip(*entries, strict=False)
    key = ".".join(map(str, path)) or PLAIN
    if key == MASK or key not in translator.sources:
        return repeat(None)
    return translator.own_layout(key, obs[key]).astype(space.dtype)
