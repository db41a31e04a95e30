"""State spaces in which an agent walks to a goal over a grid that never changes."""

import math

import numpy as np

from outrider.core.errors import InputError
from outrider.core.spec import Spec
from outrider.core.step import Arrays
from outrider.envs.spaces import PLAIN
from outrider.envs.states.space import StateSpace

FLOOR, WALL, GOAL, LAVA = range(4)


class Navigation(StateSpace):
    """A context is each cell's terrain, and a state is cell * headings + heading.

    The grid has a channel for the terrain and one for the agent, so that a state in a wall or in lava shows as such.
    """

    prize = 1.0
    """What the oracle says that the goal pays."""

    def __init__(self, spec: Spec, shape: tuple[int, int], headings: int) -> None:
        super().__init__(spec)
        self.shape = shape
        self.headings = headings
        self.classes = (4, 1 + headings)
        self.states = math.prod(shape) * headings

    def draw(self, contexts: np.ndarray, states: np.ndarray) -> np.ndarray:
        grids = np.zeros((*contexts.shape, 2), np.uint8)
        grids[..., 0] = contexts
        grids[np.arange(len(states)), self.cell(states), 1] = 1 + states % self.headings
        return grids.reshape(len(states), *self.entry.shape)

    def goal(self, contexts: np.ndarray) -> np.ndarray:
        return (contexts == GOAL).argmax(-1) * self.headings

    def canonical(self, contexts: np.ndarray, states: np.ndarray) -> np.ndarray:
        return np.where(self._under(contexts, states) == GOAL, self.goal(contexts), states)

    def is_terminal(self, contexts: np.ndarray, states: np.ndarray) -> np.ndarray:
        return np.isin(self._under(contexts, states), (GOAL, LAVA))

    def move(self, contexts: np.ndarray, states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        strides, headings = self.intention(states % self.headings, actions)
        here = self.cell(states)
        places = np.column_stack(np.divmod(here, self.shape[1])) + strides
        there = np.ravel_multi_index(tuple(places.T), self.shape, mode="clip")
        is_blocked = contexts[np.arange(len(states)), there] == WALL
        after = np.where(is_blocked, here, there) * self.headings + headings
        return after, self.prize * (self._under(contexts, after) == GOAL)

    def intention(self, headings: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows and columns [B, 2] by which the actions move the agent if nothing is in the way; its headings."""
        raise NotImplementedError

    def _under(self, contexts: np.ndarray, states: np.ndarray) -> np.ndarray:
        return contexts[np.arange(len(states)), self.cell(states)]


class MiniGridStates(Navigation):
    """Of the full view, whose image is indexed [x, y]."""

    _AGENT = 10
    _TERRAIN = np.array([FLOOR, FLOOR, WALL, FLOOR, WALL, WALL, WALL, WALL, GOAL, LAVA, FLOOR], np.uint8)
    _AHEAD = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])
    _TURNS = np.array([-1, 1, 0])
    _FORWARD = 2

    def __init__(self, spec: Spec) -> None:
        width, height, _ = spec.obs["image"].shape
        super().__init__(spec, (height, width), headings=4)

    @staticmethod
    def fits(spec: Spec) -> bool:
        """Only the full view has four values in the third channel, which there holds the agent's heading."""
        is_minigrid = spec.obs.keys() == {"image", "direction"} and spec.action.sizes == (3,)
        return is_minigrid and spec.obs["image"].classes == (11, 6, 4)

    def split(self, obs: Arrays) -> tuple[np.ndarray, np.ndarray]:
        objects = obs["image"][..., 0].swapaxes(1, 2).reshape(len(obs["image"]), -1)
        return self._TERRAIN[objects], (objects == self._AGENT).argmax(-1) * 4 + obs["direction"][:, 0]

    def intention(self, headings: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._AHEAD[headings] * (actions == self._FORWARD)[:, None], (headings + self._TURNS[actions]) % 4


class ProcgenMazeStates(Navigation):
    """Each cell is known by the colour of one pixel. The crop has one pixel for each."""

    prize = 10.0
    _SIDE = 15
    _FIRST_CROPPED = 3
    _COLOURS = np.array([(0, 0, 0), (191, 127, 63), (127, 127, 255), (127, 255, 127)])  # floor, wall, goal, agent
    _STRIDES = np.array([(0, -1), (1, 0), (-1, 0), (0, 1)])

    def __init__(self, spec: Spec) -> None:
        pixels = spec.obs[PLAIN].shape[0]
        side = min(pixels, self._SIDE)
        super().__init__(spec, (side, side), headings=1)
        self._pixels = ((np.arange(side) + 0.5) * pixels / side).astype(int)
        self._first = 0 if side == self._SIDE else self._FIRST_CROPPED

    def split(self, obs: Arrays) -> tuple[np.ndarray, np.ndarray]:
        colours = obs[PLAIN][:, self._pixels[:, None], self._pixels].reshape(-1, self.context_size, 1, 3)
        matches = (colours == self._COLOURS).all(-1)
        is_agent = matches[..., -1]
        if not is_agent.any(-1).all():
            raise InputError("This level's maze is larger than the crop. Add --env.kwargs.crop false.")
        return matches[..., :-1].argmax(-1).astype(np.uint8), is_agent.argmax(-1)

    def intention(self, headings: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._STRIDES[actions], headings

    def centres(self, states: np.ndarray) -> np.ndarray:
        """The picture is the whole frame."""
        return (super().centres(states) * self.shape + self._first) / self._SIDE
