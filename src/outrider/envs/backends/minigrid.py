"""MiniGrid as a test of generalisation: few layouts to train on, and the whole grid in view."""

import functools
from collections.abc import Callable, Container
from typing import Any, cast

import gymnasium
import numpy as np

from outrider.core import seeds
from outrider.core.errors import InputError
from outrider.core.notes import note
from outrider.core.protocols import Split
from outrider.envs.settings import EnvSettings
from outrider.envs.tasks.layouts import split_of

_TERRAIN = {"empty", "floor", "wall", "lava", "goal"}
_HIGHEST = (10, 5, 3)  # object, colour, and a state, which for the agent is its heading
_MOST_MISSES = 1_000
_SEEDS = 2**31


def is_minigrid(env: gymnasium.Env) -> bool:
    return any(base.__name__ == "MiniGridEnv" for base in type(env.unwrapped).__mro__)


def with_minigrid_settings(
    make: Callable[[], gymnasium.Env], settings: EnvSettings, split: Split
) -> Callable[[], gymnasium.Env]:
    """The environments that it makes share one list of training seeds, which the first to need it fills."""
    return functools.partial(_wrapped, make, settings, split, [])


def _wrapped(
    make: Callable[[], gymnasium.Env], settings: EnvSettings, split: Split, training_seeds: list[int]
) -> gymnasium.Env:
    env = make()
    wanted = settings.minigrid
    if not is_minigrid(env):
        if wanted.layouts:
            raise InputError(f"env.minigrid.layouts needs a MiniGrid environment, and {settings.id} is none.")
        return env
    if wanted.layouts:
        env = HeldOutLayouts(env, settings, split, training_seeds)
    return Navigating(env, settings.id) if wanted.navigation else env


class Navigating(gymnasium.ObservationWrapper):
    """Shows what MiniGrid's `FullyObsWrapper` does, and keeps the three actions that move the agent.

    The grid cannot change, so it is encoded once in an episode.
    """

    def __init__(self, env: gymnasium.Env, name: str) -> None:
        from minigrid.core import constants

        super().__init__(env)
        self._name = name
        self._objects = constants.IDX_TO_OBJECT
        self._agent = (constants.OBJECT_TO_IDX["agent"], constants.COLOR_TO_IDX["red"])
        self._world = cast(Any, env.unwrapped)
        if env.observation_space is not self._world.observation_space:
            note(f"env.minigrid.navigation shows the whole grid in place of what {name}'s own wrappers show.")
        self._world.gen_obs = self._blank_view
        highest = np.full((self._world.width, self._world.height, 3), _HIGHEST, np.uint8)
        image = gymnasium.spaces.Box(0, highest, dtype=np.uint8)
        self.observation_space = gymnasium.spaces.Dict({**self._world.observation_space.spaces, "image": image})
        self.action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        _, info = self.env.reset(seed=seed, options=options)
        self._grid = self._world.grid.encode()
        self._check()
        return self.observation(None), info

    def observation(self, observation: Any) -> dict[str, Any]:
        world = self._world
        image = self._grid.copy()
        image[tuple(world.agent_pos)] = (*self._agent, world.agent_dir)
        return {"image": image, "direction": world.agent_dir, "mission": world.mission}

    def _blank_view(self) -> dict[str, Any]:
        """In place of the partial view, which is not shown and is most of a step's cost."""
        world = self._world
        image = np.zeros(world.observation_space["image"].shape, np.uint8)
        return {"image": image, "direction": world.agent_dir, "mission": world.mission}

    def _check(self) -> None:
        counts = np.bincount(self._grid[..., 0].ravel())
        found = {self._objects[number]: counts[number] for number in np.flatnonzero(counts).tolist()}
        others = sorted(found.keys() - _TERRAIN)
        if others or found.get("goal") != 1:
            fault = " and ".join(f"a {name}" for name in others) or f"{found.get('goal', 0)} goals"
            raise InputError(
                f"env.minigrid.navigation needs a grid of walls, lava and one goal, but {self._name} has {fault}. "
                "Add --env.minigrid.navigation false; skipper and leap then need a --state_space of your own."
            )


class HeldOutLayouts(gymnasium.Wrapper):
    """Training plays a fixed few layouts. Validation and test play any of their own, as a grid's digest decides."""

    def __init__(self, env: gymnasium.Env, settings: EnvSettings, split: Split, training_seeds: list[int]) -> None:
        super().__init__(env)
        self._training_seeds = training_seeds
        self._settings = settings
        self._split = split
        self._rng = np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        if self._split == "train":
            if not self._training_seeds:
                self._training_seeds.extend(self._find_training_seeds())
            chosen = self._training_seeds[self._rng.integers(len(self._training_seeds))]
        else:
            chosen = self._find(self._rng, self._split)
        return self.env.reset(seed=chosen, options=options)

    def _find_training_seeds(self) -> list[int]:
        """Of distinct layouts. The other splits are tried too, so that an empty one is known before training."""
        rng = seeds.stream(self._settings.minigrid.layout_seed, "layouts")
        found: dict[bytes, int] = {}
        while len(found) < self._settings.minigrid.layouts:
            seed = self._find(rng, "train", found)
            found[self._layout().tobytes()] = seed
        for split in ("validation", "test"):
            self._find(rng, split)
        return list(found.values())

    def _find(self, rng: np.random.Generator, split: Split, taken: Container[bytes] = ()) -> int:
        for _ in range(_MOST_MISSES):
            seed = int(rng.integers(_SEEDS))
            self.env.reset(seed=seed)
            layout = self._layout()
            if split_of(layout) == split and layout.tobytes() not in taken:
                return seed
        raise InputError(
            f"{self._settings.id} has too few layouts to train on {self._settings.minigrid.layouts} and hold others "
            "out. Lower env.minigrid.layouts; with 0, every split plays all of them."
        )

    def _layout(self) -> np.ndarray:
        return self.env.unwrapped.grid.encode()  # type: ignore[attr-defined]
