"""Putting a batch of environments together from its settings."""

from collections.abc import Sequence
from dataclasses import replace

import gymnasium

from outrider.core import secrets
from outrider.core.errors import InputError
from outrider.core.imports import names_code
from outrider.core.notes import note
from outrider.core.protocols import Envs, Split
from outrider.core.seeds import derive
from outrider.core.settings import flatten
from outrider.core.spec import Spec
from outrider.envs import tasks
from outrider.envs.backends import atari, procgen
from outrider.envs.backends.batched import backend_of, batched_envs
from outrider.envs.backends.catalogue import Vectorised, gymnasium_factory
from outrider.envs.backends.classic import ENDING_IN_SUCCESS
from outrider.envs.backends.compiled import CompiledEnvs, CompiledTask
from outrider.envs.backends.gym_envs import GymEnvs
from outrider.envs.backends.pool_envs import PoolEnvs
from outrider.envs.backends.vector_envs import VectorEnvs
from outrider.envs.backends.workers import WorkerEnvs
from outrider.envs.calibration import translator_of as translator_of
from outrider.envs.calibration import with_origins, with_statistics
from outrider.envs.settings import EnvSettings
from outrider.envs.spaces import Translator
from outrider.envs.trials import Rules, Task, Trials
from outrider.envs.wrappers.common import (
    EndIsSuccess,
    Finite,
    FrameStack,
    LifeEndsEpisode,
    ScaledReward,
    SignedReward,
    image_keys,
    innermost,
)
from outrider.envs.wrappers.history import AttemptMarks, Clock, Feedback
from outrider.envs.wrappers.logged_info import LoggedInfo
from outrider.envs.wrappers.watchdog import Watchdog


def make_envs(
    settings: EnvSettings,
    seed: int,
    split: Split = "train",
    render: bool = False,
    logged: Sequence[str] = (),
    like: Translator | None = None,
    learns: bool = False,
) -> Envs:
    """Each split is a random stream of its own. With `render`, they are simulated in this process.

    `logged` names the entries of their info that are added up for each episode. `like` is the translator of the policy
    that will play, and they are read as it reads. Without one, origins and statistics come from random play. Only with
    `learns` do the statistics of `NormalizeObservation` go on changing, and those of `like` then change with them.
    """
    if not settings.id:
        raise InputError("Name an environment with --env, or choose a --preset (`outrider list presets`).")
    secrets.require({"env": flatten(settings)})
    envs = _simulate(settings, derive(seed, "envs", split), split, render, like)
    try:
        envs = Finite(with_statistics(with_origins(envs, like), like, learns, settings.id))
    except BaseException:
        envs.close()
        raise
    if settings.id in ENDING_IN_SUCCESS and not learns:  # in training, a wrapper would keep rollouts from the kernels
        envs = EndIsSuccess(envs)
    if settings.atari.life_ends_episode and atari.game_of(settings.id):
        envs = LifeEndsEpisode(envs)
    return with_history(LoggedInfo(envs, logged) if logged else envs, settings)


def with_history(envs: Envs, settings: EnvSettings) -> Envs:
    """The wrappers that shape what a policy is shown. A loaded policy applies them for itself."""
    if settings.reward_scales:
        envs = ScaledReward(envs, settings.reward_scales)
    if settings.reward == "sign":
        envs = SignedReward(envs)
    if (frames := stacked_frames(settings)) > 1:
        envs = FrameStack(envs, frames, settings.padding, _stacked_keys(envs.spec, settings))
    task = tasks.find(settings.id)
    rules = _rules(task, settings)
    usual = rules.is_trial and not (task and task.shows_attempts)
    if usual if settings.trial.marks == "auto" else settings.trial.marks:
        envs = AttemptMarks(envs, rules.attempts)
    if settings.clock:
        envs = Clock(envs, settings.clock)
    return Feedback(envs) if settings.feedback else envs


def trial_rules(settings: EnvSettings) -> Rules:
    return _rules(tasks.find(settings.id) or tasks.own(settings.id), settings)


def time_limit(envs: Envs, settings: EnvSettings) -> int:
    """Steps after which an episode, or one attempt of a trial, is cut; 0 if the environment does not say."""
    registered = gymnasium.registry.get(settings.id)
    of_registry = (registered and registered.max_episode_steps) or 0
    return settings.max_episode_steps or getattr(innermost(envs), "time_limit", of_registry)


def ignored_env_settings(settings: EnvSettings) -> dict[str, str]:
    """The settings and groups that are for another kind of environment, each with the reason."""
    if not settings.id:
        return {}
    if atari.game_of(settings.id):
        ignored = {"frames": "an Atari game has env.atari.frames"}
    else:
        ignored = {"atari": f"{settings.id} is no Atari game"}
    if not (procgen.is_game(settings.id) or "Procgen" in settings.id):
        ignored["procgen"] = f"{settings.id} is no Procgen game"
    if tasks.find(settings.id) or procgen.is_game(settings.id) or backend_of(settings) != "gymnasium":
        ignored["minigrid"] = f"{settings.id} is no MiniGrid environment on the gymnasium back end"
    if tasks.find(settings.id) and "Procgen" not in settings.id:
        ignored |= dict.fromkeys(("backend", "workers"), f"{settings.id} steps as one batch in this process")
    return ignored


def task_names(envs: Envs) -> list[str]:
    """Of the tasks that the environments draw from, if those have names. Call it before their `reset`."""
    simulator = innermost(envs)
    return simulator.task_names() if hasattr(simulator, "task_names") else []


def action_names(envs: Envs) -> list[str]:
    """One for each choice, or for each axis of a box: the simulator's own, or else numbers."""
    spec = envs.spec.action
    if spec.kind == "discrete":
        names = getattr(innermost(envs), "action_names", [])
        return list(names) if len(names) >= spec.width else [str(choice) for choice in range(spec.width)]
    choices = [f"{part}:{choice}" for part, size in enumerate(spec.sizes) for choice in range(size)]
    return choices + [f"axis {axis}" for axis in range(len(spec.low))]


def stacked_frames(settings: EnvSettings) -> int:
    return settings.atari.frames if atari.game_of(settings.id) else settings.frames


def frames_per_step(settings: EnvSettings) -> int:
    """Simulator frames for each of the agent's steps."""
    return settings.atari.repeat if atari.game_of(settings.id) else 1


def _rules(task: type[Task] | None, settings: EnvSettings) -> Rules:
    return (task.rules if task else Rules()).changed(settings.trial)


def _stacked_keys(spec: Spec, settings: EnvSettings) -> list[str]:
    images = image_keys(spec)
    if settings.stack == "all" or (settings.stack == "auto" and not images):
        return list(spec.obs)
    if not images:
        note("env.frames does nothing here: env.stack is images, and the observation holds no image.")
    return images


def _simulate(settings: EnvSettings, seed: int, split: Split, render: bool, like: Translator | None) -> Envs:
    settings = replace(settings, backend=backend_of(settings))
    is_batched = tasks.find(settings.id) or procgen.is_game(settings.id) or settings.backend != "gymnasium"
    if settings.task.spec and is_batched:
        raise InputError("env.task needs a world of items, such as outrider/Crafter-v0, on the gymnasium back end.")
    task = tasks.find(settings.id) or tasks.own(settings.id)
    compiled = tasks.own(settings.id, CompiledTask)
    if task or compiled or is_batched:
        _check_batched(settings, has_no_twin=bool(task or compiled) or procgen.is_game(settings.id))
    if compiled:
        if Rules().changed(settings.trial).is_trial or settings.task.spec:
            raise InputError(f"{settings.id} is a CompiledTask, which takes neither env.trial nor env.task.")
        return CompiledEnvs(compiled, settings, seed)
    if task:
        return Trials.of(task, settings, seed, split, render)
    if procgen.is_game(settings.id):
        return procgen.single_game(settings, seed, split)
    if render:
        settings = replace(settings, backend="gymnasium", workers=0)
    if settings.backend != "gymnasium" and Rules().changed(settings.trial).is_trial:
        raise InputError("This back end cannot repeat a task, which a trial needs. Add --env.backend gymnasium.")
    if settings.backend == "batched":
        return batched_envs(settings, seed, split)
    if settings.backend == "envpool":
        if names_code(settings.id) or settings.id in atari.FIRST_ROOM:
            raise InputError("EnvPool runs only its own environments. Add --env.backend gymnasium.")
        return PoolEnvs(settings, seed, like)
    make = gymnasium_factory(settings, render, split)
    if settings.workers:
        return WorkerEnvs(make, settings, seed, like)
    try:
        return Watchdog(GymEnvs(make, settings, seed, range(settings.count), like), settings.timeout)
    except Vectorised as found:
        first, make_vector = found.env, found.make
    return Watchdog(VectorEnvs(first, make_vector, settings, seed, like), settings.timeout)


def _check_batched(settings: EnvSettings, has_no_twin: bool) -> None:
    """A batch that is stepped as a whole has no Gymnasium environment to wrap."""
    can_drop = settings.backend == "envpool" and not has_no_twin
    if asked := "env.wrappers" if settings.wrappers else "env.drop" if settings.drop and not can_drop else "":
        remedy = f"{settings.id} is stepped as one batch." if has_no_twin else "Add --env.backend gymnasium."
        raise InputError(f"{asked} needs a Gymnasium environment. {remedy}")
