"""Opening the family of tasks that a run names."""

from dataclasses import replace
from typing import cast

import numpy as np

from outrider.core.errors import InputError
from outrider.core.protocols import Envs, Split
from outrider.envs import tasks
from outrider.envs.make import make_envs
from outrider.envs.settings import EnvSettings
from outrider.envs.tasks.family import TaskFamily
from outrider.envs.trials import Trials
from outrider.envs.wrappers.common import innermost
from outrider.methods.borel.settings import BeliefConfig
from outrider.methods.borel.trial_logs import TrialLogs


def family_of(envs: Envs) -> TaskFamily:
    return cast(TaskFamily, cast(Trials, innermost(envs)).task)


def open_family(env: EnvSettings, split: Split = "train") -> TaskFamily:
    """One slot of it, for its tasks and its functions."""
    kind = tasks.find(env.id) or tasks.own(env.id)
    if env.id and not (kind and issubclass(kind, TaskFamily)):
        raise InputError(
            f"{env.id} is no family of tasks. Name a built-in one, such as GridNavi or SparsePointRobot, "
            "or your own subclass of outrider.TaskFamily as file.py:Class."
        )
    envs = make_envs(replace(env, count=1), 0, split)
    family = family_of(envs)
    if envs.spec != family.spec or env.reward != "raw" or family.rules.changed(env.trial).boundary != "stale":
        raise InputError(
            "A belief is learnt from the task's own observations and rewards. Leave env.feedback, env.clock, "
            "env.reward and env.trial.boundary as they are, and set env.trial.marks to false."
        )
    return family


def checked_family(config: BeliefConfig) -> TaskFamily:
    family = open_family(config.env)
    if config.belief_reward.source == "oracle" and not hasattr(family, "expected_rewards"):
        raise InputError(f"{config.env.id} has no exact belief. Use --belief_reward decoder.")
    if config.model.reward_decoder == "cells" and not family.cells:
        raise InputError(f"{config.env.id} has no cells. Use --model.reward_decoder squared.")
    trial_length(family, config.env)
    return family


def trial_length(family: TaskFamily, env: EnvSettings) -> int:
    rules = family.rules.changed(env.trial)
    if rules.attempts and type(family).has_failed is not TaskFamily.has_failed:
        raise InputError(
            f"Trials must be equally long, and attempts at {env.id} can end early. "
            "Set env.trial.attempts to 0 and env.trial.steps to their length."
        )
    return min(length for length in (rules.steps, rules.attempts * family.limit) if length)


def with_terminals(logs: TrialLogs, family: TaskFamily, task_list: np.ndarray, goals: bool) -> TrialLogs:
    return replace(logs, terminal=family.logged_terminals(logs.obs, task_list[logs.task], goals))
