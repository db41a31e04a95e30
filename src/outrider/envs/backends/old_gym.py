"""Environments that were written for the `gym` package, or to its API, as Gymnasium's."""

import inspect
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from outrider.core.errors import InputError

_PARTS = ("reset", "step", "observation_space", "action_space")


def is_old(env: Any) -> bool:
    """Whether it has all the parts of an environment, but is none of Gymnasium's or takes no seed in its reset."""
    if not all(hasattr(env, part) for part in _PARTS) or isinstance(env, gymnasium.vector.VectorEnv | type):
        return False
    return not (isinstance(env, gymnasium.Env) and _takes_seed(env))


class OldGym(gymnasium.Env):
    """A reset may take no seed and return no info, and a step may return one `done` for both kinds of end."""

    def __init__(self, env: Any, render: bool) -> None:
        self.old = env
        self.observation_space = _converted(env.observation_space)
        self.action_space = _converted(env.action_space)
        self.render_mode = "rgb_array" if render and hasattr(env, "render") else None
        self._takes_seed = _takes_seed(getattr(env, "unwrapped", env))

    def __getattr__(self, name: str) -> Any:
        """Such as `action_masks` and `draw_task`."""
        if name == "old" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.old, name)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if self._takes_seed:
            result = self.old.reset(seed=seed, **({"options": options} if options else {}))
        else:
            self._seed(seed)
            result = self.old.reset()
        is_pair = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)
        return result if is_pair and not self._is_observation(result) else (result, {})

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        result = self.old.step(action)
        return with_two_ends(*result) if len(result) == 4 else result

    def render(self) -> Any:
        has_modes = "mode" in inspect.signature(getattr(self.old, "unwrapped", self.old).render).parameters
        return self.old.render(mode="rgb_array") if has_modes else self.old.render()

    def close(self) -> None:
        if hasattr(self.old, "close"):
            self.old.close()

    def _seed(self, seed: int | None) -> None:
        if seed is not None and hasattr(self.old, "seed"):
            self.old.seed(seed)
        elif seed is not None and hasattr(self.old, "np_random"):
            self.old.np_random = np.random.default_rng(seed)

    def _is_observation(self, pair: tuple) -> bool:
        space = self.observation_space
        return isinstance(space, spaces.Tuple) and len(space) == 2 and not isinstance(pair[0], tuple | list)


def with_two_ends(observation: Any, reward: Any, done: Any, info: Any) -> tuple[Any, Any, bool, bool, Any]:
    """An end is a termination, unless gym's TimeLimit says that it made it."""
    is_cut = bool(done and isinstance(info, Mapping) and info.get("TimeLimit.truncated"))
    return observation, reward, bool(done) and not is_cut, is_cut, info


def _takes_seed(env: Any) -> bool:
    parameters = inspect.signature(env.reset).parameters
    return "seed" in parameters or any(one.kind is one.VAR_KEYWORD for one in parameters.values())


def _converted(space: Any) -> spaces.Space:
    """By the name of its class, so that `gym` itself is never imported."""
    if isinstance(space, spaces.Space):
        return space
    names = {base.__name__ for base in type(space).__mro__}
    if "Box" in names:
        return spaces.Box(space.low, space.high, space.shape, space.dtype)
    if "Discrete" in names:
        return spaces.Discrete(space.n, start=getattr(space, "start", 0))
    if "MultiDiscrete" in names:
        return spaces.MultiDiscrete(space.nvec)
    if "MultiBinary" in names:
        return spaces.MultiBinary(space.n)
    if "Text" in names:
        return spaces.Text(space.max_length)
    if "Dict" in names:
        return spaces.Dict({key: _converted(member) for key, member in space.spaces.items()})
    if "Tuple" in names:
        return spaces.Tuple(map(_converted, space.spaces))
    raise InputError(f"The environment's space {space} is none of gym's or Gymnasium's.")
