"""Trials of any Gymnasium environment, and families made of several environments."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np

from outrider.core import seeds
from outrider.core.errors import InputError
from outrider.core.spec import MASK
from outrider.envs.infos import with_facts
from outrider.envs.settings import Boundary
from outrider.envs.trials import TASK, Rules

Outcome = tuple[Any, Any, bool, bool, dict[str, Any]]
_MOST_NAMES = 64
_DRAWS_PER_NAME = 10


class GymTrials(gymnasium.Wrapper):
    """One episode of this is several of `env`, all at one hidden task.

    If `env` has `draw_task(rng)`, that is called once for each trial and every attempt gets a seed of its own.
    Otherwise the seed is the task: every attempt is reset with the same one.
    """

    def __init__(self, env: gymnasium.Env, attempts: int, steps: int = 0, boundary: Boundary = "restart") -> None:
        super().__init__(env)
        self._rules = Rules(attempts, steps, boundary)
        self._draws = env.has_wrapper_attr("draw_task")
        self._seeds = np.random.default_rng()
        self.kept_task: int | None = None
        """If set, every trial has the task of this seed, whatever `reset` is given."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._seeds = seeds.stream(seed, "trials")
        self._seed = int(self._seeds.integers(2**31))
        self._options = options
        self._attempt = self._step = 0
        self._waiting: tuple[Any, dict[str, Any]] | None = None
        rng = self._seeds if self.kept_task is None else np.random.default_rng(self.kept_task)
        self._name = self.env.get_wrapper_attr("draw_task")(rng) if self._draws else None
        return self._start_attempt()

    def step(self, action: Any) -> Outcome:
        rules = self._rules
        self._step += 1
        if self._waiting:
            observation, info = self._waiting
            self._waiting = None
            return (
                observation,
                0.0,
                self._step == rules.steps,
                False,
                with_facts(info, self._facts(self._attempt - 1, False)),
            )
        observation, reward, terminated, truncated, info = self.env.step(action)
        over = bool(terminated or truncated)
        info = with_facts(info, self._facts(self._attempt, over))
        if not rules.is_trial:
            return observation, reward, terminated, truncated, info
        self._attempt += over
        last = (over and self._attempt == rules.attempts) or self._step == rules.steps
        if over and not last:
            observation, info = self._cross(copy.deepcopy(observation), info)
        return observation, reward, last, False, info

    def named_tasks(self) -> list[str]:
        """The names that `draw_task` gives, if they are few. It is tried until it stops giving new ones."""
        if not self._draws:
            return []
        if isinstance(self.env, Family):
            return list(self.env.members)
        rng = np.random.default_rng(0)
        names: set[str] = set()
        since_new = 0
        while since_new < _DRAWS_PER_NAME * (len(names) + 2):
            name = self.env.get_wrapper_attr("draw_task")(rng)
            if not isinstance(name, str) or len(names) > _MOST_NAMES:
                return []
            since_new = since_new + 1 if name in names else 0
            names.add(name)
        return sorted(names)

    def _cross(self, final: Any, final_info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Whatever is shown, the legal actions are those of the new start."""
        start, info = self._start_attempt()
        if self._rules.boundary == "idle":
            self._waiting = start, info
        if isinstance(start, Mapping) and MASK in start:
            final[MASK] = start[MASK]
        mask = {MASK: info[MASK]} if MASK in (info or {}) else {}
        return start if self._rules.boundary == "restart" else final, final_info | mask

    def _start_attempt(self) -> tuple[Any, dict[str, Any]]:
        task = self._seed if self.kept_task is None else self.kept_task
        seed = seeds.derive(self._seed, self._attempt) >> 32 if self._draws else task
        return self.env.reset(seed=seed, options=self._options)

    def _facts(self, attempt: int, over: bool) -> dict[str, Any]:
        facts = {"attempt": attempt, "attempt_over": over} if self._rules.is_trial else {}
        return facts | ({TASK + self._name: True} if isinstance(self._name, str) else {})


class Family(gymnasium.Wrapper):
    """Named environments with the same spaces. Each task is one of them, drawn uniformly, and a task of that one."""

    def __init__(self, members: dict[str, gymnasium.Env]) -> None:
        if not members:
            raise InputError("A family of environments needs at least one member.")
        (first_name, first), *_ = members.items()
        for name, env in members.items():
            if (env.observation_space, env.action_space) != (first.observation_space, first.action_space):
                raise InputError(f"The environments of a family need the same spaces; {name} and {first_name} differ.")
        super().__init__(first)
        self.members = members
        self._seed: int | None = None

    def draw_task(self, rng: np.random.Generator) -> str:
        name = list(self.members)[rng.integers(len(self.members))]
        self.env = self.members[name]
        self._seed = None
        if self.env.has_wrapper_attr("draw_task"):
            self.env.get_wrapper_attr("draw_task")(rng)
        else:
            self._seed = int(rng.integers(2**31))
        return name

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        return self.env.reset(seed=seed if self._seed is None else self._seed, options=options)

    def close(self) -> None:
        for env in self.members.values():
            env.close()


def keeping_task(env: gymnasium.Env, task: int) -> GymTrials:
    """From its next reset on, `env` plays the task that `reset(seed=task)` or `draw_task(default_rng(task))` gives."""
    trials = env if isinstance(env, GymTrials) else GymTrials(env, attempts=1)
    trials.kept_task = task
    return trials


def layers_of(env: gymnasium.Env) -> Iterator[gymnasium.Env]:
    """The environment's wrappers, from the outside in, and then itself."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env
    yield env


def members_of(env: gymnasium.Env) -> list[gymnasium.Env]:
    """Those of its family, or else the environment alone."""
    family = next((layer for layer in layers_of(env) if isinstance(layer, Family)), None)
    return list(family.members.values()) if family else [env]
