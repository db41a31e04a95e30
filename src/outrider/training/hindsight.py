"""Giving a run's replay the goal functions of its environment."""

from dataclasses import replace
from typing import cast

from outrider.core.errors import InputError
from outrider.core.goals import DESIRED, goal_of
from outrider.core.protocols import Envs
from outrider.data.dataset import Dataset
from outrider.envs.backends.gym_envs import GymEnvs
from outrider.envs.goal_functions import EnvGoalFunctions, check_goal_entries, play_at_random
from outrider.envs.make import make_envs, translator_of
from outrider.envs.settings import EnvSettings
from outrider.envs.trials import Rules
from outrider.envs.wrappers.common import innermost
from outrider.ops.reward_unit import RewardUnit
from outrider.replay.hindsight import Hindsight, HindsightSettings, info_column
from outrider.replay.ring import Ring
from outrider.replay.store import Store
from outrider.runtime.run import Run


def _check_settings(env: EnvSettings) -> None:
    if env.feedback:
        raise InputError(
            "env.feedback shows rewards for the real goal, which hindsight replaces. Leave one of them off."
        )
    if env.reward_scales:
        raise InputError(
            "Hindsight does not know a step's named task, so it cannot apply env.reward_scales. Drop them."
        )
    if Rules().changed(env.trial).is_trial:
        raise InputError("Hindsight takes its goals from plain episodes. Leave env.trial as it is.")


def make_hindsight(
    settings: HindsightSettings,
    env: EnvSettings,
    run: Run,
    store: Store,
    envs: Envs | None = None,
    unit: RewardUnit | None = None,
) -> Hindsight | None:
    """It plays a few steps of `envs`, so call it before their reset. Unless they are in this process, it makes one."""
    if settings.kind == "none":
        return None
    if not env.id:
        raise InputError("Hindsight needs the compute_reward of the dataset's environment. Name that with --env.")
    _check_settings(env)
    check_goal_entries(store.spec, env.id)
    local = envs
    if local is None or env.workers:
        like = translator_of(envs) if envs else cast(Dataset, store).translator()
        local = run.closing_after_training(make_envs(replace(env, count=1, workers=0), run.config.seed, like=like))
    simulator = innermost(local)
    if not isinstance(simulator, GymEnvs):
        raise InputError("Hindsight needs a single gymnasium.Env with compute_reward, on the gymnasium back end.")
    if goal_of(store.spec.obs, DESIRED) != goal_of(simulator.spec.obs, DESIRED):
        raise InputError("Hindsight cannot replace a goal that is stacked with earlier ones. Use --env.frames 1.")
    played = play_at_random(innermost(envs or local), settings.info)
    for name, values in played.info.items():
        cast(Ring, store).add_column(info_column(name), values.shape[1:])
    hindsight = Hindsight(store, EnvGoalFunctions(simulator, env, played), settings, run.rng("hindsight"), unit)
    run.track(goal_rule=hindsight.evidence)
    return hindsight
