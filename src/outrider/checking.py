"""`outrider check`: what a few seconds of random play tell of an environment, and what to try on it first."""

import json
import re
import shlex
import time
import warnings
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium.utils.env_checker import check_env

from outrider.config import TrainConfig
from outrider.core import notes, secrets, seeds
from outrider.core.errors import InputError, NonFiniteError
from outrider.core.goals import ACHIEVED, DESIRED, goal_of
from outrider.core.protocols import Envs
from outrider.core.settings import checked, overlay
from outrider.core.step import Step
from outrider.envs.backends.catalogue import gymnasium_factory
from outrider.envs.backends.gym_envs import GymEnvs
from outrider.envs.make import time_limit, translator_of, trial_rules
from outrider.envs.profile import one_env
from outrider.envs.settings import EnvSettings
from outrider.envs.spaces import gymnasium_spaces
from outrider.envs.symptoms import NO_REWARD, Fault, Symptoms, declared_space
from outrider.envs.wrappers.common import Wrapper, innermost
from outrider.runtime import caller, process

_SECONDS = 2.0
_MOST_STEPS = 20_000
_RARE = 0.05  # of the episodes
_SLOW = 500  # steps a second
_NEEDLESS = re.compile("infinity|normalized|unwrapped|render|precision|determinis|equivalent|not within", re.IGNORECASE)


@caller.undisturbed()
def check(env: Any, **settings: Any) -> dict[str, Any]:
    """Describe an environment, list its `faults`, and say what to train first. `settings` are those of `env`."""
    given = checked(TrainConfig(), {"env": {"id": env}}) | checked(TrainConfig(), {"env": settings})
    chosen = replace(overlay(TrainConfig(), given).env, workers=0)
    with (
        secrets.kept_from_errors(),
        process.isolated(0, torch.device("cpu")),
        notes.listening(lambda text: None) as heard,
    ):
        with closing(one_env(chosen)) as envs:
            report, faults = _played(envs, chosen)
            is_single = isinstance(innermost(envs), GymEnvs)
        remarks = sorted(heard.told) + (_of_gymnasium(chosen) if is_single else [])
    if advice := report.get("advice"):
        advice["command"] = _command(advice["method"], given | advice.pop("settings"))
    return {"env": chosen.id, **report, "remarks": remarks, "faults": [fault._asdict() for fault in faults]}


def _played(envs: Envs, settings: EnvSettings) -> tuple[dict[str, Any], list[Fault]]:
    simulator = innermost(envs)
    observations, actions = gymnasium_spaces(translator_of(envs).spec)
    report: dict[str, Any] = {
        "observation_space": str(observations if declared_space(envs) is None else declared_space(envs)),
        "action_space": str(simulator.offered("action_space") if isinstance(simulator, GymEnvs) else actions),
    }
    timed = _Timed(envs)
    try:
        symptoms = Symptoms(timed, seeds.stream(0, "check"))
        deadline = time.monotonic() + _SECONDS
        while len(symptoms.rewards) < _MOST_STEPS and time.monotonic() < deadline:
            symptoms.play()
        speed = len(symptoms.rewards) / timed.seconds
        faults = symptoms.faults()
    except (InputError, NonFiniteError) as error:
        return report, [Fault("cannot be played", str(error), "Training would stop there.")]
    if declared_space(envs) is None:  # our own tasks end and show what they mean to
        faults = [fault for fault in faults if fault.kind == NO_REWARD]
    rewards = np.array(symptoms.rewards)
    lengths = symptoms.lengths[:-1]
    report |= {
        "steps": len(rewards),
        "steps_per_second": round(speed),
        "episodes": len(lengths),
        "time_limit": time_limit(envs, settings),
        "length": _spread(lengths),
        "return": _spread(symptoms.returns[:-1]),
        "reward": _spread(rewards) | {"share_paid": float(np.mean(rewards != 0))},
        "scales": {key: _scale(symptoms.extremes(key)) for key in translator_of(envs).sources},
    }
    return report | {"advice": _advice(envs, settings, symptoms, speed)}, faults


class _Timed(Wrapper):
    seconds = 1e-9

    def step(self, actions: np.ndarray) -> Step:
        started = time.perf_counter()
        step = self.envs.step(actions)
        self.seconds += time.perf_counter() - started
        return step


def _spread(values: Any) -> dict[str, float]:
    figures: dict[str, Any] = {"mean": np.mean, "std": np.std, "min": np.min, "max": np.max}
    return {name: float(figure(values)) for name, figure in figures.items()} if len(values) else {}


def _scale(extremes: np.ndarray) -> dict[str, float]:
    widths = np.ptp(extremes.astype(float), axis=0)
    ranges = {"narrowest_range": float(widths.min()), "widest_range": float(widths.max())}
    return {"min": float(extremes.min()), "max": float(extremes.max())} | ranges


def _advice(envs: Envs, settings: EnvSettings, symptoms: Symptoms, speed: float) -> dict[str, Any]:
    simulator = innermost(envs)
    off_policy = {"discrete": "dqn", "box": "sac"}.get(envs.spec.action.kind)
    has_goals = all(goal_of(envs.spec.obs, name) for name in (ACHIEVED, DESIRED))
    rewards = np.array(symptoms.rewards)
    changes: dict[str, Any] = {}
    if trial_rules(settings).is_trial:
        method, why = "amago", "A trial has several attempts at one hidden task, and AMAGO learns to adapt within it."
    elif has_goals and off_policy and isinstance(simulator, GymEnvs) and simulator.offered("compute_reward"):
        method, why = off_policy, "It has goals and a compute_reward, so hindsight can learn from every failure."
        changes["hindsight"] = "future"
    elif _is_reward_rare(symptoms):
        method, why = (
            "rnd",
            "Random play seldom earns anything, so a bonus for novelty must lead the way.",
        )
    elif speed < _SLOW and off_policy:
        method, why = off_policy, "Its steps are slow, and a replay learns from each of them many times."
    else:
        method, why = (
            "ppo",
            f"Random play meets rewards in {np.mean(rewards != 0):.1%} of its steps, and steps are cheap.",
        )
    if method in ("ppo", "rnd"):
        why += " If the observation hides a part of the state, add --net.memory linear."
    return {"method": method, "why": why, "settings": changes}


def _is_reward_rare(symptoms: Symptoms) -> bool:
    """Or it is the same charge for every step, in episodes that all last equally long."""
    rewards = np.array(symptoms.rewards)
    lengths = np.array(symptoms.lengths[:-1] or symptoms.lengths)
    if rewards.max() < 0 and not np.ptp(rewards):
        return bool(np.mean(lengths < lengths.max()) < _RARE)
    return bool(np.mean(rewards != 0) < 0.25 and np.sum(rewards > 0) < max(_RARE * len(lengths), 1))


def _of_gymnasium(settings: EnvSettings) -> list[str]:
    """What its checker says, less what does not matter here and what a fault says better."""
    with closing(gymnasium_factory(settings, render=False)()) as env, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            check_env(env, skip_render_check=True, skip_close_check=True)
        except Exception as error:  # it stops at its first complaint, of whatever type
            warnings.warn(str(error).partition("\n")[0], stacklevel=1)
    texts = dict.fromkeys(re.sub(r"\x1b\[\d+m|WARN: ", "", str(warning.message)) for warning in caught)
    return [f"Gymnasium's checker: {text}" for text in texts if not _NEEDLESS.search(text)]


def _command(method: str, settings: dict[str, Any]) -> str:
    words = ["outrider", "train", method]
    for name, value in secrets.concealed(settings).items():
        texts = value if isinstance(value, tuple) else [value if isinstance(value, str) else json.dumps(value)]
        words += [f"--{name.removesuffix('.id')}", *map(str, texts)]
    return shlex.join(words)
