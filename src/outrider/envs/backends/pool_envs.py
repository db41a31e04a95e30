"""EnvPool as a back end: simulators in C++, made to keep our episode contract."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from outrider.core.errors import InputError, suggest
from outrider.core.imports import require
from outrider.core.seeds import derive
from outrider.core.step import Arrays, Step, select
from outrider.envs.backends import atari
from outrider.envs.backends.replayed import ReplayedEnvs
from outrider.envs.settings import EnvSettings
from outrider.envs.spaces import Translator


class PoolEnvs(ReplayedEnvs):
    name = "EnvPool"

    def __init__(self, settings: EnvSettings, seed: int, like: Translator | None = None) -> None:
        self._game = atari.game_of(settings.id)
        super().__init__(settings, seed)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # about the precision of its own spaces
            # Its MiniGrid's mission is text too, as an array of bytes.
            reading = replace(settings, mission="drop")
            self.observation_space = self._pool.observation_space
            own = Translator.of(self.observation_space, self._pool.action_space, settings=reading)
        self.use(own, like)

    def render(self) -> None:
        return None

    def close(self) -> None:
        self._pool.close()

    def _reset(self) -> Step:
        observation, info = self._pool.reset()
        return Step.start(self._translate(observation), _arrays(info))

    def _step(self, actions: np.ndarray) -> Step:
        self._check(actions)
        observation, reward, terminal, truncated, info = self._pool.step(self.translator.actions(actions))
        obs = self._translate(observation)
        info = _arrays(info)
        last = terminal | truncated
        final_obs: Arrays = {}
        facts: Arrays = {}
        # EnvPool calls every end on the last allowed step a truncation. These two families tell us more.
        if self._game:
            terminal = last & info["terminated"].astype(bool)
            facts = atari.facts(self._game, info["ram"])
        elif self._settings.id.startswith(("MiniGrid-", "BabyAI-")):
            info["success"] = last & (reward > 0)
            terminal = terminal | info["success"]
        if last.any():
            final_obs = select(obs, last)
            # Resetting now removes the filler step that the pool would insert.
            fresh = self._translate(self._pool.reset(np.flatnonzero(last).astype(np.int32))[0])
            for key, array in obs.items():
                array[last] = fresh[key]
        return Step(obs, reward.astype(np.float32), last, last, terminal, info, final_obs, facts)

    def _create(self) -> None:
        seeds = [derive(self._seed, slot, self._generation) >> 32 for slot in range(self.count)]
        self._pool = _make_pool(self._settings, self._game, seeds)

    def _translate(self, observation: Any) -> Arrays:
        return self.translator.observations(self.translator.pick(observation))

    def _check(self, actions: np.ndarray) -> None:
        """EnvPool casts and reads whatever it is given."""
        spec = self.spec.action
        if actions.shape != (self.count, *spec.shape):
            raise InputError(f"Actions must have shape {(self.count, *spec.shape)}, not {actions.shape}.")
        if spec.sizes and (actions.dtype.kind == "f" or actions.min() < 0 or (actions >= spec.sizes).any()):
            raise InputError(f"Actions must be whole numbers from 0 and below {spec.sizes}.")


def _arrays(info: dict[str, Any]) -> Arrays:
    return {key: value for key, value in info.items() if isinstance(value, np.ndarray)}


def _make_pool(settings: EnvSettings, game: str | None, seeds: list[int]) -> Any:
    envpool = require("envpool", "envpool")
    name, options = atari.pool_task(game, settings.atari) if game else (settings.id, {})
    if name not in (known := envpool.list_all_envs()):
        raise InputError(f"EnvPool has no {name!r}; --env.backend gymnasium may. {suggest(name, known)}")
    if name.startswith("MiniGrid-MultiRoom-"):
        # Measured on EnvPool 1.2.5 by benchmarks/checks/envpool_multiroom.py. A run would silently stall.
        raise InputError(f"EnvPool walls the goal off in most layouts of {name}. Add --env.backend gymnasium.")
    if settings.max_episode_steps:
        options["max_episode_steps"] = settings.max_episode_steps
    options |= settings.kwargs
    try:
        return envpool.make_gymnasium(
            name, num_envs=len(seeds), num_threads=max(settings.workers, 1), seed=seeds, **options
        )
    except TypeError as error:
        raise InputError(f"EnvPool refuses env.kwargs for {name}: {error}.") from error
