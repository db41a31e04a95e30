"""Any environment as a family of tasks, each of which is a seed."""

from collections.abc import Callable, Iterable
from contextlib import closing
from itertools import repeat
from typing import Any

import numpy as np
from gymnasium import spaces

from outrider.core.errors import InputError
from outrider.core.spec import MASK
from outrider.core.step import Arrays
from outrider.envs import tasks
from outrider.envs.backends.catalogue import gymnasium_factory
from outrider.envs.gym_trials import keeping_task, members_of
from outrider.envs.make import stacked_frames, time_limit, translator_of, trial_rules
from outrider.envs.profile import one_env, profile
from outrider.envs.settings import EnvSettings
from outrider.envs.spaces import PLAIN, Translator
from outrider.envs.wrappers.common import innermost
from outrider.methods.borel.flat import Flat

REWARD_FUNCTION = "task_reward"
_LONGEST_WITHOUT_LIMIT = 2_000


class SeededFamily:
    """It offers the belief methods what a `TaskFamily` does. Training task k is the one that seed k gives."""

    cells = 0
    reward_levels = (0.0, 1.0)

    def __init__(self, env: EnvSettings, count: int) -> None:
        self._env = env
        self.rules = trial_rules(env)
        self.attempts = self.rules.attempts
        self.tasks = np.arange(count, dtype=np.float64)[:, None]
        with closing(one_env(env)) as envs:
            if not hasattr(innermost(envs), "keep_tasks"):
                raise InputError("This back end cannot repeat a task, as a belief needs. Add --env.backend gymnasium.")
            self.flat = Flat(envs.spec)
            self.translator = translator_of(envs)
            has_limit = time_limit(envs, env) or self.rules.steps
        self.spec = self.flat.spec
        self.width = self.spec.obs[PLAIN].size
        self.choices = sum(self.spec.action.sizes)
        task = profile(env)
        if not has_limit and task.attempt_steps > _LONGEST_WITHOUT_LIMIT:
            raise InputError(
                f"Whole trials are kept, and {env.id} has long episodes and no time limit. Add --env.max_episode_steps."
            )
        self.length = task.episode_steps
        """Of the longest trial."""

    def why_unmixable(self) -> str:
        """Empty if one attempt can take the place of another."""
        env = self._env
        if self.rules.is_trial and self.rules.boundary == "stale":
            return "env.trial.boundary stale hides where an attempt starts"
        if env.feedback or env.clock or stacked_frames(env) > 1:
            return "env.feedback, env.clock and stacked frames tie an attempt to the one before"
        return ""

    def why_unpayable(self) -> str:
        """Empty if `logged_rewards` can be called."""
        env = self._env
        if tasks.find(env.id) or tasks.own(env.id) or not self._offers_rewards():
            return f"{env.id} has no method {REWARD_FUNCTION}"
        if self.rules.is_trial and (self.rules.boundary != "idle" or self.rules.steps):
            return "only whole attempts with env.trial.boundary idle show where every step led"
        if env.reward != "raw" or env.reward_scales:
            return f"env.reward or env.reward_scales changes what {REWARD_FUNCTION} would pay"
        if any(entry.kind == "tokens" for entry in self.flat.own.obs.values()):
            return f"the logs do not keep the text that {REWARD_FUNCTION} would be shown"
        return ""

    def logged_rewards(self, obs: np.ndarray, action: np.ndarray, tasks: np.ndarray, is_paid: np.ndarray) -> np.ndarray:
        """What the tasks [N, 1] pay for trials with rows [N, T + 1, D] and actions [N, T, ...], where `is_paid`."""
        reward = np.zeros(is_paid.shape, np.float32)
        with closing(gymnasium_factory(self._env, render=False)()) as made:
            for seed in np.unique(tasks):
                env = keeping_task(made, int(seed))
                env.reset(seed=0)
                trial, step = np.nonzero(is_paid & (tasks == seed))
                before = self._observations(env.observation_space, obs[trial, step])
                after = self._observations(env.observation_space, obs[trial, step + 1])
                actions = self._actions(action[trial, step])
                reward[trial, step] = _paid(env.get_wrapper_attr(REWARD_FUNCTION), before, actions, after)
        return reward

    def _offers_rewards(self) -> bool:
        with closing(gymnasium_factory(self._env, render=False)()) as env:
            return all(member.has_wrapper_attr(REWARD_FUNCTION) for member in members_of(env))

    def _actions(self, flat: np.ndarray) -> Iterable[Any]:
        own = self.translator.actions(self.flat.own_actions(flat))
        return map(self.translator.action_layout.single, own.tolist() if own.ndim == 1 else own)

    def _observations(self, space: spaces.Space, rows: np.ndarray) -> Iterable[Any]:
        return _each(space, (), self.flat.own_obs(rows), self.translator)


def _paid(function: Callable[..., Any], before: Iterable, actions: Iterable, after: Iterable) -> list[float]:
    try:
        return [float(function(*step)) for step in zip(before, actions, after, strict=False)]
    except TypeError as error:
        raise InputError(
            f"{REWARD_FUNCTION} must take (observation, action, next_observation) and return one number: {error}."
        ) from error


def _each(space: spaces.Space, path: tuple, obs: Arrays, translator: Translator) -> Iterable[Any]:
    """The observations one by one, as the environment gives them. An entry that policies do not read is None."""
    if isinstance(space, spaces.Dict):
        entries = [_each(member, (*path, key), obs, translator) for key, member in space.items()]
        return (dict(zip(space.keys(), values, strict=True)) for values in zip(*entries, strict=False))
    if isinstance(space, spaces.Tuple):
        entries = [_each(member, (*path, place), obs, translator) for place, member in enumerate(space)]
        return zip(*entries, strict=False)
    key = ".".join(map(str, path)) or PLAIN
    if key == MASK or key not in translator.sources:
        return repeat(None)
    return translator.own_layout(key, obs[key]).astype(space.dtype)
