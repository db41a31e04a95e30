"""From what the user names to one Gymnasium environment."""

import contextlib
import importlib
import inspect
import os
import sys
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from outrider.core import imports
from outrider.core.errors import InputError, missing_extra, suggest
from outrider.core.origins import made_of
from outrider.core.own_parts import located
from outrider.core.protocols import Split
from outrider.envs import tasks
from outrider.envs.backends import atari, meta_world
from outrider.envs.backends.minigrid import is_minigrid, with_minigrid_settings
from outrider.envs.backends.montezuma import MontezumaRoom
from outrider.envs.backends.named_wrappers import with_wrappers
from outrider.envs.backends.old_gym import OldGym, is_old
from outrider.envs.gym_trials import Family, GymTrials
from outrider.envs.settings import EnvSettings
from outrider.envs.trials import Rules, Task, check_task_names
from outrider.envs.worlds.task_env import with_task

_MINIGRID = ("MiniGrid-", "BabyAI-")
_PACKAGES = {
    _MINIGRID: ("minigrid", "minigrid"),
    ("popgym-",): ("popgym", "popgym"),
    ("PointMaze_", "AntMaze_", "Fetch", "HandReach", "HandManipulate", "Adroit", "Franka"): (
        "gymnasium_robotics",
        "robotics",
    ),
}
"""How the ids of a package begin, the module that registers them, and our extra that installs it."""


class Vectorised(Exception):
    """The factory has made `env`, which is a whole batch. `make` makes another."""

    def __init__(self, env: VectorEnv, make: Callable[[], VectorEnv]) -> None:
        super().__init__()
        self.env = env
        self.make = make


def gymnasium_factory(settings: EnvSettings, render: bool, split: Split = "train") -> Callable[[], gymnasium.Env]:
    """A function that makes one environment, here or in a worker."""
    factory = partial(_episodes_factory, render=render, split=split)
    make = with_task(factory, settings) if settings.task.spec else factory(settings)
    return partial(_with_trials, with_wrappers(make, settings.wrappers), settings)


def _episodes_factory(settings: EnvSettings, render: bool, split: Split) -> Callable[[], gymnasium.Env]:
    name = settings.id
    if render:
        _render_off_screen()
    if meta_world.is_benchmark(name):
        return partial(meta_world.make, settings, render, split)
    if name in atari.FIRST_ROOM:
        if unknown := sorted(settings.kwargs.keys() - {"view", "boxes"}):
            raise InputError(f"{name} takes view and boxes in env.kwargs, not {unknown[0]}. See also env.atari.")
        make: Callable = partial(MontezumaRoom, settings.atari, "rgb_array" if render else None, **settings.kwargs)
    elif game := atari.game_of(name):
        if settings.kwargs:
            raise InputError("An Atari game takes the env.atari settings, not env.kwargs.")
        make = partial(atari.AtariEnv, game, settings.atari, "rgb_array" if render else None)
    elif _names_factory(name):
        # A worker imports a file for itself; anything else travels to it whole.
        factory = imports.resolve(name)
        make = partial(_from_factory, name if ".py:" in name.lower() else factory, settings, render, split)
    else:
        return with_minigrid_settings(partial(_from_registry, registered(name), settings, render), settings, split)
    return with_minigrid_settings(partial(_limited, make, settings.max_episode_steps), settings, split)


def takes_split(name: str) -> bool:
    """Whether it is a factory that makes other environments for validation and test."""
    factory = imports.resolve(name) if _names_factory(name) else None
    is_task = isinstance(factory, type) and issubclass(factory, Task)
    return callable(factory) and not is_task and "split" in inspect.signature(factory).parameters


def gymnasium_ids() -> list[str]:
    """Every id that is installed here."""
    for module in ("ale_py", "minigrid", "popgym"):
        with contextlib.suppress(ImportError):
            importlib.import_module(module)
    with contextlib.suppress(InputError):
        return sorted([*meta_world.benchmark_ids(), *gymnasium.registry])
    return sorted(gymnasium.registry)


class MiniGridSuccess(gymnasium.Wrapper):
    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        position = np.array(self.unwrapped.agent_pos)  # type: ignore[attr-defined]
        added = {"success": terminated and float(reward) > 0, "position": position}
        return observation, reward, terminated, truncated, info | added


def _names_factory(name: str) -> bool:
    """Gymnasium's own `module:Id-v0` has a hyphen, which no function's name has."""
    return imports.names_code(name) and "-" not in name.rpartition(":")[2]


def registered(name: str) -> EnvSpec:
    source, _, env_id = name.rpartition(":")
    if source:
        imports.import_source(source)  # Gymnasium's `module:Id-v0`: importing registers it
    for beginnings, package in _PACKAGES.items():
        if env_id.startswith(beginnings) and env_id not in gymnasium.registry:
            imports.require(*package)
    if env_id not in gymnasium.registry:
        hint = suggest(env_id, [*tasks.TASKS, *gymnasium_ids()]) or "`outrider list envs` shows what is installed."
        if not source:
            hint += f" If a package registers it, name both: package:{env_id}."
        if env_id.lower().endswith(".py"):
            hint = f"Name the function that makes it too: {env_id}:make_env."
        raise InputError(f"There is no environment {env_id!r}. {hint}")
    return gymnasium.registry[env_id]


def _from_registry(spec: EnvSpec, settings: EnvSettings, render: bool) -> gymnasium.Env:
    if imports.names_code(settings.id):
        imports.import_source(settings.id.rpartition(":")[0])
    kwargs: dict[str, Any] = located(settings.kwargs) | ({"render_mode": "rgb_array"} if render else {})
    if spec.entry_point is None:
        make = partial(gymnasium.make_vec, spec, settings.count, "vector_entry_point", **kwargs)
        raise _vectorised(make(), make, settings)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # an old version may be asked for on purpose
            env = gymnasium.make(spec, settings.max_episode_steps or None, disable_env_checker=True, **kwargs)
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        if "mujoco" in str(error).lower() and "mujoco" not in sys.modules and spec.version not in (2, 3):
            raise missing_extra("mujoco", "mujoco") from error
        raise InputError(f"Cannot make {spec.id}: {error}") from error
    except TypeError as error:
        if "unexpected keyword argument" not in str(error) and "multiple values" not in str(error):
            raise
        if render and "'render_mode'" in str(error):
            return _from_registry(spec, settings, render=False)
        raise InputError(f"{spec.id} refuses env.kwargs: {str(error).partition(' was raised')[0]}.") from error
    if spec.id.startswith(_MINIGRID) and settings.max_episode_steps:
        env.unwrapped.max_steps = settings.max_episode_steps  # type: ignore[attr-defined]
    made_of(env.unwrapped)
    return _with_success(env)


def _from_factory(factory: Any, settings: EnvSettings, render: bool, split: Split) -> gymnasium.Env:
    factory = imports.resolve(factory) if isinstance(factory, str) else factory
    if not callable(factory):
        raise InputError(f"{settings.id} must be a function or class that makes a Gymnasium environment.")
    signature = inspect.signature(factory)
    kwargs = located(settings.kwargs)
    parameters = signature.parameters
    if render and ("render_mode" in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())):
        kwargs["render_mode"] = "rgb_array"
    if "split" in parameters:
        kwargs.setdefault("split", split)
    if "num_envs" in parameters:
        kwargs.setdefault("num_envs", settings.count)
    try:
        signature.bind(**kwargs)
    except TypeError as error:
        raise InputError(f"Cannot call {settings.id}: {error}. Its arguments come from env.kwargs.") from error
    made = factory(**kwargs)
    if isinstance(made, VectorEnv):
        raise _vectorised(made, partial(factory, **kwargs), settings)
    if not isinstance(made, Mapping):
        return _checked(made, settings, render)
    family = Family({str(name): _checked(env, settings, render) for name, env in made.items()})
    check_task_names(settings, list(family.members))
    return family


def _vectorised(env: VectorEnv, make: Callable[[], VectorEnv], settings: EnvSettings) -> Exception:
    made_of(env.unwrapped)
    for_single_ones = {
        "env.workers": settings.workers,
        "env.wrappers": settings.wrappers,
        "env.max_episode_steps": settings.max_episode_steps,
        "env.task": settings.task.spec,
        "env.trial": Rules().changed(settings.trial).is_trial,
    }
    for name in filter(for_single_ones.get, for_single_ones):
        env.close()
        return InputError(f"{name} is for single environments, and {settings.id} makes a VectorEnv. Leave it out.")
    return Vectorised(env, make)


def _checked(env: Any, settings: EnvSettings, render: bool) -> gymnasium.Env:
    made_of(getattr(env, "unwrapped", env))
    if is_old(env):
        return OldGym(env, render)
    if not isinstance(env, gymnasium.Env):
        raise InputError(f"{settings.id} returned a {type(env).__name__}, not a gymnasium.Env.")
    for space in ("observation_space", "action_space"):
        if not isinstance(getattr(env, space, None), gymnasium.Space):
            raise InputError(f"The environment from {settings.id} has no Gymnasium {space}.")
    return _with_success(env)


def _with_success(env: gymnasium.Env) -> gymnasium.Env:
    return MiniGridSuccess(env) if is_minigrid(env) else env


def _with_trials(make: Callable[[], gymnasium.Env], settings: EnvSettings) -> gymnasium.Env:
    env = make()
    rules = Rules().changed(settings.trial)
    if env.has_wrapper_attr("draw_task"):
        return GymTrials(env, *rules)
    check_task_names(settings, [])
    return GymTrials(env, *rules) if rules.is_trial else env


def _limited(make: Callable[[], gymnasium.Env], max_episode_steps: int) -> gymnasium.Env:
    return gymnasium.wrappers.TimeLimit(make(), max_episode_steps) if max_episode_steps else make()


def _render_off_screen() -> None:
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("MUJOCO_GL", "osmesa")
