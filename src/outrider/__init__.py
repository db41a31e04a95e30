"""Outrider: reinforcement learning for rare rewards, unseen tasks and long horizons.

The names here are the public API (docs/api.md). They load on first use, so that the command line starts fast.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from outrider.agents.agent import Agent
    from outrider.agents.bonuses.intrinsic import Bonus
    from outrider.agents.rollout import Transitions
    from outrider.agents.settings import Method, TrainConfig
    from outrider.api import evaluate, load, make_envs, resume, train
    from outrider.core.errors import InputError, Interrupted, OutriderError
    from outrider.core.mind import Mind
    from outrider.core.protocols import Decision, Envs, Policy
    from outrider.core.spec import ActionSpec, ObsSpec, Spec
    from outrider.core.step import Step
    from outrider.envs.gym_trials import GymTrials
    from outrider.envs.tasks.family import TaskFamily
    from outrider.envs.worlds.world import World
    from outrider.methods.subgoals.goals import SubGoal, SymbolicMove
    from outrider.runtime.run import Run
    from outrider.study.conduct import run_study
    from outrider.study.report.write import report

__all__ = [
    "ActionSpec",
    "Agent",
    "Bonus",
    "Decision",
    "Envs",
    "GymTrials",
    "InputError",
    "Interrupted",
    "Method",
    "Mind",
    "ObsSpec",
    "OutriderError",
    "Policy",
    "Run",
    "Spec",
    "Step",
    "SubGoal",
    "SymbolicMove",
    "TaskFamily",
    "TrainConfig",
    "Transitions",
    "World",
    "evaluate",
    "load",
    "make_envs",
    "report",
    "resume",
    "run_study",
    "train",
]

_HOMES = {
    "agents.agent": ["Agent"],
    "agents.bonuses.intrinsic": ["Bonus"],
    "agents.rollout": ["Transitions"],
    "agents.settings": ["Method", "TrainConfig"],
    "api": ["evaluate", "load", "make_envs", "resume", "train"],
    "core.errors": ["InputError", "Interrupted", "OutriderError"],
    "core.mind": ["Mind"],
    "core.protocols": ["Decision", "Envs", "Policy"],
    "core.spec": ["ActionSpec", "ObsSpec", "Spec"],
    "core.step": ["Step"],
    "envs.gym_trials": ["GymTrials"],
    "envs.tasks.family": ["TaskFamily"],
    "envs.worlds.world": ["World"],
    "methods.subgoals.goals": ["SubGoal", "SymbolicMove"],
    "runtime.run": ["Run"],
    "study.conduct": ["run_study"],
    "study.report.write": ["report"],
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"outrider.{module}"), name)
    raise AttributeError(f"module 'outrider' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
