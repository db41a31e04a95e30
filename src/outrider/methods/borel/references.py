"""What scripted policies score on a list of tasks. They are told the true state, and the first of them the task."""

from collections.abc import Callable
from functools import partial

import numpy as np

from outrider.core import seeds
from outrider.envs.tasks import grid_navi, point_robots
from outrider.envs.tasks.family import TaskFamily
from outrider.envs.tasks.point_robots import SPEED, is_near, on_circle

Script = Callable[[np.ndarray, np.ndarray, int, int], np.ndarray]
"""From the states, the last rewards, the attempt and its step, to actions."""
_THOMPSON_TRIALS = 4_000
_GRID_PLAN = ("UUUURRRDDDLUULD", "RRRRUUUU")
"""The Bayes-optimal search, for the benchmark's four attempts of fifteen steps."""


def references(family: TaskFamily) -> dict[str, float]:
    """Mean returns over the family's list. There are none for a robot that no script can steer."""
    scripts: dict[str, Callable[..., Script]] = {}
    if type(family) is grid_navi.GridNavi:
        scripts = {"knows the task": lambda tasks, rng: lambda state, *_: _grid_step(state, tasks)}
        if family.limit == family.horizon and family.attempts == family.rules.attempts:
            scripts["Bayes-optimal"] = _grid_search
        scripts["Thompson, redrawing"] = partial(_grid_thompson, redraws=True)
        scripts["Thompson"] = partial(_grid_thompson, redraws=False)
    elif type(family) in (point_robots.PointRobot, point_robots.SparsePointRobot):
        scripts = {"knows the task": lambda tasks, rng: lambda state, *_: _toward(state, tasks)}
        if type(family) is point_robots.SparsePointRobot:
            scripts |= {"scripted sweep": _sweep, "Thompson": _point_thompson}
    elif type(family) is point_robots.WindPointRobot:
        goal = family.goal
        scripts = {"knows the task": lambda tasks, rng: lambda state, *_: ((goal - state - tasks) / SPEED).clip(-1, 1)}
    elif type(family) is point_robots.EscapeRoom:
        scripts = {"knows the task": lambda tasks, rng: lambda state, *_: _toward(state, 2 * on_circle(tasks[:, 0]))}
    if not family.attempts or family.options.starts != "fixed":
        return {}
    many = np.tile(family.tasks, (-(-_THOMPSON_TRIALS // len(family.tasks)), 1))
    return {name: round(_mean_return(family, many, script), 3) for name, script in scripts.items()}


def _mean_return(family: TaskFamily, tasks: np.ndarray, make: Callable[..., Script]) -> float:
    rng = seeds.stream(0, "references")
    total = 0.0
    reward = np.zeros(len(tasks))
    script = make(tasks, rng)
    for attempt in range(family.attempts):
        state = family.start(tasks, rng)
        for step in range(family.limit):
            action = script(state, reward, attempt, step)
            before = state
            state = family.move(state, action, tasks)
            reward = family.reward(before, action, state, tasks)
            total += float(reward.mean())
    return total


def _grid_step(state: np.ndarray, target: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
    """Along a shortest path: with `rng` any, and otherwise across first."""
    across, up = (target - state).T
    goes_across = (across != 0) & ((up == 0) | (True if rng is None else rng.random(len(state)) < 0.5))
    return np.select([goes_across & (across > 0), goes_across, up > 0, up < 0], [2, 4, 1, 3], 0)


def _grid_search(tasks: np.ndarray, rng: np.random.Generator) -> Script:
    found = np.zeros(len(tasks), bool)

    def act(state: np.ndarray, reward: np.ndarray, attempt: int, step: int) -> np.ndarray:
        found[reward == 1] = True
        plan = _GRID_PLAN[attempt] if attempt < len(_GRID_PLAN) else ""
        return np.where(found, _grid_step(state, tasks), ".URDL".index(plan[step : step + 1] or "."))

    return act


def _grid_thompson(tasks: np.ndarray, rng: np.random.Generator, redraws: bool) -> Script:
    """Heads for a goal drawn from the exact posterior: at each attempt's start, or as soon as it is ruled out."""
    goals = grid_navi.GOALS
    slots = np.arange(len(tasks))
    possible = np.ones((len(tasks), len(goals)), bool)
    target = np.zeros(len(tasks), int)
    reached = np.zeros_like(tasks)

    def act(state: np.ndarray, reward: np.ndarray, attempt: int, step: int) -> np.ndarray:
        possible[:] &= (reached[:, None] == goals).all(axis=2) == (reward == 1)[:, None]
        replayed_rewards = (step == 0) | (redraws & ~possible[slots, target])
        target[replayed_rewards] = _drawn(possible[replayed_rewards], rng)
        action = _grid_step(state, goals[target], rng)
        reached[:] = state + grid_navi.MOVES[action]
        return action

    return act


def _drawn(possible: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return (possible * rng.random(possible.shape)).argmax(axis=1)


def _toward(state: np.ndarray, target: np.ndarray) -> np.ndarray:
    """In a straight line, as fast as the faster axis allows."""
    strides = (target - state) / SPEED
    return strides / np.abs(strides).max(axis=1, keepdims=True).clip(1)


def _sweep(tasks: np.ndarray, rng: np.random.Generator) -> Script:
    """Follows an arc just inside the goals until it is paid, and then returns to that spot."""
    radius = 0.88
    first_angle = 0.05
    spot = np.zeros_like(tasks)
    found = np.zeros(len(tasks), bool)
    angle = np.full(len(tasks), first_angle)

    def act(state: np.ndarray, reward: np.ndarray, attempt: int, step: int) -> np.ndarray:
        spot[(reward == 1) & ~found] = state[(reward == 1) & ~found]
        found[reward == 1] = True
        on_arc = np.hypot(*state.T) > radius - 0.02
        angle[on_arc] = np.arctan2(state[on_arc, 1], state[on_arc, 0]) + 0.17
        return _toward(state, np.where(found[:, None], spot, radius * on_circle(angle)))

    return act


def _point_thompson(tasks: np.ndarray, rng: np.random.Generator) -> Script:
    """Goes back to a point that paid, or else to a goal drawn from the posterior, which only end points update."""
    goals = on_circle(np.linspace(0, np.pi, 361))
    possible = np.ones((len(tasks), len(goals)), bool)
    target = np.zeros_like(tasks)

    def act(state: np.ndarray, reward: np.ndarray, attempt: int, step: int) -> np.ndarray:
        if step == 0:
            possible[:] &= (attempt == 0) | (is_near(target[:, None], goals) == (reward == 1)[:, None])
            target[reward != 1] = goals[_drawn(possible[reward != 1], rng)]
        return _toward(state, target)

    return act
