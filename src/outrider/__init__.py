"""Outrider: reinforcement learning for rare rewards, unseen tasks and long horizons.

The names here are the public API (docs/api.md). They load on first use, so that the command line starts fast.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from outrider.api import evaluate, export, load, make_envs, resume, train
    from outrider.collection.rollout import Transitions
    from outrider.config import Method, TrainConfig
    from outrider.core.errors import InputError, Interrupted, OutriderError
    from outrider.core.protocols import Decision, Envs, Policy
    from outrider.core.spec import ActionSpec, ObsSpec, Spec
    from outrider.core.step import Step
    from outrider.envs.backends.compiled import CompiledTask
    from outrider.envs.gym_trials import GymTrials
    from outrider.envs.states.space import StateSpace
    from outrider.envs.tasks.family import TaskFamily
    from outrider.envs.worlds.world import World
    from outrider.exploration.intrinsic import Bonus
    from outrider.methods.subgoals.goals import SubGoal, SymbolicMove
    from outrider.policies.agent import Agent
    from outrider.runtime.run import Run
    from outrider.study.report.long_form import curves
    from outrider.study.report.write import report
    from outrider.study.runner import run_study
    from outrider.study.search.runner import search
    from outrider.viz.mind import Mind

__all__ = [
    "ActionSpec",
    "Agent",
    "Bonus",
    "CompiledTask",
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
    "StateSpace",
    "Step",
    "SubGoal",
    "SymbolicMove",
    "TaskFamily",
    "TrainConfig",
    "Transitions",
    "World",
    "curves",
    "evaluate",
    "export",
    "load",
    "make_envs",
    "report",
    "resume",
    "run_study",
    "search",
    "train",
]

_HOMES = {
    "policies.agent": ["Agent"],
    "exploration.intrinsic": ["Bonus"],
    "collection.rollout": ["Transitions"],
    "config": ["Method", "TrainConfig"],
    "api": ["evaluate", "export", "load", "make_envs", "resume", "train"],
    "core.errors": ["InputError", "Interrupted", "OutriderError"],
    "viz.mind": ["Mind"],
    "core.protocols": ["Decision", "Envs", "Policy"],
    "core.spec": ["ActionSpec", "ObsSpec", "Spec"],
    "core.step": ["Step"],
    "envs.backends.compiled": ["CompiledTask"],
    "envs.gym_trials": ["GymTrials"],
    "envs.states.space": ["StateSpace"],
    "envs.tasks.family": ["TaskFamily"],
    "envs.worlds.world": ["World"],
    "methods.subgoals.goals": ["SubGoal", "SymbolicMove"],
    "runtime.run": ["Run"],
    "study.runner": ["run_study"],
    "study.report.long_form": ["curves"],
    "study.report.write": ["report"],
    "study.search.runner": ["search"],
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"outrider.{module}"), name)
    raise AttributeError(f"module 'outrider' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
