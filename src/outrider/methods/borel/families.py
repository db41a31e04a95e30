"""Opening the family of tasks that a run names."""

from dataclasses import replace
from typing import Any, TypeVar, cast

import numpy as np

from outrider.collection.collector import Collector
from outrider.core.errors import InputError
from outrider.core.notes import note
from outrider.core.protocols import Envs, Split
from outrider.envs import tasks
from outrider.envs.make import make_envs, trial_rules
from outrider.envs.settings import EnvSettings
from outrider.envs.tasks.family import TaskFamily
from outrider.envs.trials import Trials
from outrider.envs.wrappers.common import innermost
from outrider.methods.borel.seeded import SeededFamily
from outrider.methods.borel.settings import BeliefConfig, BorelConfig
from outrider.methods.borel.trial_logs import TrialLogs

Family = TaskFamily | SeededFamily
Config = TypeVar("Config", bound=BeliefConfig)


def family_class(env: EnvSettings) -> type[TaskFamily] | None:
    """None for any other environment."""
    kind = tasks.find(env.id) or tasks.own(env.id)
    return kind if kind and issubclass(kind, TaskFamily) else None


def with_boundary(config: Config) -> Config:
    """Between a Gymnasium environment's attempts, `auto` is `idle`, which shows both the end and the next start."""
    env = config.env
    if env.trial.boundary != "auto" or tasks.find(env.id) or tasks.own(env.id) or trial_rules(env).attempts == 1:
        return config
    return replace(config, env=replace(env, trial=replace(env.trial, boundary="idle")))


def family_of(envs: Envs) -> TaskFamily:
    return cast(TaskFamily, cast(Trials, innermost(envs)).task)


def open_family(env: EnvSettings, split: Split = "train") -> TaskFamily:
    """One slot of it, for its tasks and its functions."""
    if env.id and not family_class(env):
        raise InputError(f"{env.id} is no subclass of outrider.TaskFamily.")
    envs = make_envs(replace(env, count=1), 0, split)
    family = family_of(envs)
    if envs.spec != family.spec or env.reward != "raw" or family.rules.changed(env.trial).boundary != "stale":
        raise InputError(
            "A belief is learnt from the task's own observations and rewards. Leave env.feedback, env.clock, "
            "env.reward and env.trial.boundary as they are, and set env.trial.marks to false."
        )
    return family


def checked_family(config: BeliefConfig) -> Family:
    family: Family
    if family_class(config.env):
        family = open_family(config.env)
    else:
        family = SeededFamily(config.env, config.train_tasks)
        if config.model.task_decoder == "vector":
            raise InputError(f"A task of {config.env.id} is a seed, and no vector. Use --model.task_decoder id.")
    _note_idle_settings(config, family)
    if config.belief_reward.source == "oracle" and not hasattr(family, "expected_rewards"):
        raise InputError(f"{config.env.id} has no exact belief. Use --belief_reward decoder.")
    if config.model.reward_decoder == "cells" and not family.cells:
        raise InputError(f"{config.env.id} has no cells. Use --model.reward_decoder squared.")
    trial_length(family, config.env)
    return family


def trial_length(family: Family, env: EnvSettings) -> int:
    """Of the longest trial."""
    if isinstance(family, SeededFamily):
        return family.length
    rules = family.rules.changed(env.trial)
    if rules.attempts and type(family).has_failed is not TaskFamily.has_failed:
        raise InputError(
            f"Trials must be equally long, and attempts at {env.id} can end early. "
            "Set env.trial.attempts to 0 and env.trial.steps to their length."
        )
    return min(length for length in (rules.steps, rules.attempts * family.limit) if length)


def with_terminals(logs: TrialLogs, family: Family, task_list: np.ndarray, goals: bool) -> TrialLogs:
    """Other environments keep their own."""
    if isinstance(family, SeededFamily):
        return logs
    return replace(logs, terminal=family.logged_terminals(logs.obs, task_list[logs.task], goals))


def assign(envs: Envs, family: Family, numbers: np.ndarray) -> None:
    """From the next reset on, each slot plays the task at its number in the family's list."""
    if isinstance(family, SeededFamily):
        cast(Any, innermost(envs)).keep_tasks(numbers)
    else:
        family_of(envs).assigned = numbers


def start_tasks(collector: Collector, family: Family, numbers: np.ndarray) -> None:
    """Abandons the open trials for new ones of the tasks with these numbers."""
    assign(collector.envs, family, numbers)
    collector.restart()


def _note_idle_settings(config: BeliefConfig, family: Family) -> None:
    """Which they are depends on the user's class, and settings must not import that."""
    usual = type(config)()
    if isinstance(family, TaskFamily):
        if config.train_tasks != usual.train_tasks:
            note("train_tasks has no effect, since a TaskFamily lists its tasks. Set env.kwargs.train_tasks.")
    elif isinstance(config, BorelConfig) and config.collect.starts == "off_ring":
        note("collect.starts has no effect, since only a TaskFamily can start elsewhere.")
