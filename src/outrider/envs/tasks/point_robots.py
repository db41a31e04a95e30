"""A point on a plane, whose goal, wind or way out is hidden (Dorfman et al. 2021, arXiv 2008.02598)."""

import numpy as np

from outrider.envs.tasks import grids
from outrider.envs.tasks.family import TaskFamily

SPEED = 0.1
GOAL_RADIUS = 0.2
HALF_DOOR = np.pi / 16
_WALL_INSIDE = 0.999


def on_circle(angle: np.ndarray) -> np.ndarray:
    return np.stack([np.cos(angle), np.sin(angle)], axis=-1)


def is_near(place: np.ndarray, goal: np.ndarray) -> np.ndarray:
    offset = place[..., :2] - goal
    return np.hypot(offset[..., 0], offset[..., 1]) <= GOAL_RADIUS


def box_starts(count: int, rng: np.random.Generator, off_ring: bool) -> np.ndarray:
    """Anywhere around the upper semicircle; with `off_ring`, not where a goal could be."""
    places = np.zeros((count, 2))
    redraw = np.ones(count, bool)
    while redraw.any():
        places[redraw] = rng.uniform((-1.5, -0.5), (1.5, 1.5), (redraw.sum(), 2))
        redraw = off_ring & (np.abs(np.hypot(*places.T) - 1) <= GOAL_RADIUS)
    return places


class _Point(TaskFamily):
    horizon = 60
    axes = 2
    has_goal = True
    fps = 15

    def start(self, tasks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.zeros((len(tasks), 2))

    def move(self, state: np.ndarray, action: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        return state + SPEED * action

    def reward(self, obs: np.ndarray, action: np.ndarray, next_obs: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        return self.at_goal(next_obs, tasks).astype(np.float64)

    def at_goal(self, obs: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        return is_near(obs, tasks)

    def walls(self, places: np.ndarray, task: np.ndarray) -> np.ndarray:
        """Which of the places [N, 2] a picture shows as wall."""
        return np.zeros(len(places), bool)

    def render(self) -> np.ndarray:
        side = np.linspace(-1.6, 1.6, 192)
        task = self.tasks[self.index[0]]
        places = np.stack(np.meshgrid(side, side[::-1]), axis=-1).reshape(-1, 2)
        pixels = np.where(self.at_goal(places, task[None])[:, None], grids.GOAL, grids.FLOOR).astype(np.uint8)
        pixels[self.walls(places, task)] = grids.WALL
        pixels[np.hypot(*(places - self.state[0]).T) < 0.05] = grids.AGENT
        return pixels.reshape(len(side), len(side), 3)


class PointRobot(_Point):
    """The start and the goal are anywhere in a square, and a step costs the distance between them."""

    has_goal = False

    def sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.uniform(-1, 1, (count, 2))

    def start(self, tasks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.uniform(-1, 1, (len(tasks), 2))

    def reward(self, obs: np.ndarray, action: np.ndarray, next_obs: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        return -np.hypot(*(next_obs - tasks).T)


class SparsePointRobot(_Point):
    """The goal is somewhere on the upper unit semicircle."""

    def sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return on_circle(rng.uniform(0, np.pi, count))

    def spread_start(self, tasks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return box_starts(len(tasks), rng, self.options.starts == "off_ring")


class WindPointRobot(_Point):
    """The goal is known, and the task is a steady wind."""

    horizon = 25
    list_sizes = (40, 10)
    goal = np.array([0.0, 1.0])

    def sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.uniform(-0.05, 0.05, (count, 2))

    def move(self, state: np.ndarray, action: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        return state + SPEED * action + tasks

    def at_goal(self, obs: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        return is_near(obs, self.goal)


class EscapeRoom(_Point):
    """The unit circle is a wall, the task is the angle of its door, and every step outside pays."""

    list_sizes = (60, 5)

    def sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.uniform(0, np.pi, (count, 1))

    def spread_start(self, tasks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.random((len(tasks), 1)) * on_circle(rng.uniform(-np.pi, np.pi, len(tasks)))

    def move(self, state: np.ndarray, action: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        """As in the benchmark, the wall puts the robot inside, even if it came from outside."""
        stride = SPEED * action
        aim = state + stride
        reach = np.hypot(*aim.T)
        # The shares of the stride at which it meets the circle solve a quadratic.
        a = np.square(stride).sum(1).clip(1e-300)
        b = (state * stride).sum(1)
        c = np.square(state).sum(1) - 1
        root = np.sqrt((b * b - a * c).clip(0))
        share = (np.where(c > 0, -root, root) - b) / a
        crosses = (b * b > a * c) & stride.any(axis=1) & (share >= 0) & (share <= 1)
        meeting = state + np.where(crosses, share, 1)[:, None] * stride
        is_stopped = (crosses | ((reach >= _WALL_INSIDE) & (reach <= 1))) & ~_is_door(meeting, tasks[:, 0])
        return np.where(is_stopped[:, None], 0.99 * aim / reach.clip(1e-12)[:, None], aim)

    def at_goal(self, obs: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        return np.hypot(*obs.T) > 1

    def walls(self, places: np.ndarray, task: np.ndarray) -> np.ndarray:
        return (np.abs(np.hypot(*places.T) - 1) < 0.025) & ~_is_door(places, task[0])


def _is_door(places: np.ndarray, angle: np.ndarray) -> np.ndarray:
    return np.abs(np.arctan2(places[:, 1], places[:, 0]) - angle) <= HALF_DOOR
