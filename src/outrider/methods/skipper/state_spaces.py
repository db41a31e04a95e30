"""Finding a run's state space, and checking it against the environment before training."""

import math
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from outrider.core import seeds
from outrider.core.errors import InputError
from outrider.core.imports import resolve
from outrider.core.spec import Spec
from outrider.core.step import Arrays
from outrider.envs import tasks
from outrider.envs.make import make_envs
from outrider.envs.spaces import PLAIN
from outrider.envs.states.navigation import MiniGridStates, ProcgenMazeStates
from outrider.envs.states.space import StateSpace, cells_apart
from outrider.envs.tasks.lava.board import Board
from outrider.envs.tasks.procgen_maze import ProcgenMaze
from outrider.methods.skipper.settings import HindsightConfig

_MOST_STATES = 2**16
_MOST_ACTIONS = 2**8
_CHECKED_SLOTS = 2
_CHECKED_STEPS = 100


def state_space(config: HindsightConfig, spec: Spec) -> StateSpace:
    space = _built_in(config, spec) if config.state_space == "auto" else _own(config.state_space, spec)
    if spec.action.kind != "discrete" or spec.action.width > _MOST_ACTIONS:
        raise InputError(f"Skipper and LEAP need Discrete actions, {_MOST_ACTIONS} at most.")
    if spec.masked:
        raise InputError("Skipper and LEAP cannot obey an action mask. Add --env.action_masks false.")
    if space.states > _MOST_STATES:
        raise InputError(f"Skipper and LEAP take {_MOST_STATES:,} states at most, not {space.states:,}.")
    return space


def check_in_play(config: HindsightConfig, steps: int = _CHECKED_STEPS) -> int:
    """Plays at random, and refuses a state space that breaks its contract. Returns the longest step, in cells."""
    name = "The state space" if config.state_space == "auto" else config.state_space
    rng = seeds.stream(0, "state space")
    count = min(_CHECKED_SLOTS, config.env.count)
    with closing(make_envs(replace(config.env, count=count, workers=0), config.seed)) as envs:
        space = state_space(config, envs.spec)
        step = envs.reset()
        opening = np.zeros((count, space.context_size), np.uint8)
        before = np.zeros(count, np.int64)
        stride = 0
        for _ in range(steps):
            contexts, states = _checked_split(space, step.obs, name)
            stride = cells_apart(space, before, states)[~step.first].max(initial=stride)
            before = states
            opening[step.first] = contexts[step.first]
            if not np.array_equal(space.draw(opening, states), space.draw(contexts, states)):
                raise InputError(f"{name} gave a context that changed within an episode. What changes is state.")
            step = envs.step(rng.integers(space.actions, size=count))
    return int(stride)


def _built_in(config: HindsightConfig, spec: Spec) -> StateSpace:
    env = config.env
    if board := Board.of(spec):
        return board
    if env.minigrid.navigation and MiniGridStates.fits(spec):
        return MiniGridStates(spec)
    if tasks.find(env.id) is ProcgenMaze and list(spec.obs) == [PLAIN] and env.frames == 1:
        return ProcgenMazeStates(spec)
    raise InputError(
        f"Skipper and LEAP imagine states, so they need a state space for {env.id}: a way to split an observation "
        "into a context and a state, to draw any state, and to name the goal. Give yours as --state_space "
        "file.py:Class (docs/methods/skipper.md). RandDistShift, ProcgenMaze and MiniGrid's navigation tasks have "
        "one, if nothing is added to their observations (no env.frames, feedback, clock, trial or mission)."
    )


def _own(name: str, spec: Spec) -> StateSpace:
    found = resolve(name)
    if not (isinstance(found, type) and issubclass(found, StateSpace)):
        raise InputError(f"{name} must be a subclass of outrider.StateSpace.")
    space = found(spec)
    methods = ["split", "draw", "goal", *["is_terminal"] * space.has_oracle]
    missing = [member for member in ("shape", "classes", "states") if not hasattr(space, member)]
    missing += [method for method in methods if getattr(found, method) is getattr(StateSpace, method)]
    if missing:
        raise InputError(f"{name} lacks {', '.join(missing)}. See docs/methods/skipper.md.")
    if len(space.shape) != 2:
        raise InputError(f"{name}: shape must be (rows, columns), not {space.shape}.")
    cells = math.prod(space.shape)
    if space.states < cells or space.states % cells:
        raise InputError(f"{name}: its {space.states} states must be the same number for each of its {cells} cells.")
    return space


def _checked_split(space: StateSpace, obs: Arrays, name: str) -> tuple[np.ndarray, np.ndarray]:
    count = len(next(iter(obs.values())))
    contexts, states = space.split(obs)
    _check(contexts, "uint8", (count, space.context_size), 256, f"{name}: the contexts from split")
    _check(states, "int64", (count,), space.states, f"{name}: the states from split")
    goals = space.goal(contexts)
    _check(goals, "int64", (count,), space.states, f"{name}: the states from goal")
    for drawn in (states, goals):
        _check(space.draw(contexts, drawn), "uint8", (count, *space.entry.shape), space.classes, f"{name}: the grids")
    return contexts, states


def _check(values: Any, dtype: str, shape: tuple[int, ...], limit: int | tuple[int, ...], what: str) -> None:
    found = f"{values.dtype} {values.shape}" if isinstance(values, np.ndarray) else type(values).__name__
    if found != f"{dtype} {shape}":
        raise InputError(f"{what} must be {dtype} {shape} for {shape[0]} observations, not {found}.")
    if values.min() < 0 or (values >= np.array(limit)).any():
        raise InputError(f"{what} must be from 0 and below {limit}, but run from {values.min()} to {values.max()}.")
