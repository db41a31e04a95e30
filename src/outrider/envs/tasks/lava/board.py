"""The rules, as functions of whole batches.

A layout is `cells`, uint8 [N * N], x-major. A state is a number: ((key taken) * N * N + cell) * headings + heading.
An observation shows both, so `read` and `draw` pass from one form to the other.
"""

from typing import Literal

import numpy as np

from outrider.core.spec import ActionSpec, Spec
from outrider.core.step import Arrays
from outrider.envs.spaces import PLAIN
from outrider.envs.states.space import StateSpace

Version = Literal["v1", "v2", "v3", "key"]
FLOOR, LAVA, GOAL, AGENT, KEY = range(5)
HEADINGS = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])
_UNDERFOOT = np.array([0, 2, 1, 0, 0], np.uint8)  # the second channel swaps lava and goal, so this is its own inverse


class Board(StateSpace):
    def __init__(self, size: int, version: Version) -> None:
        self.size = size
        self.version = version
        self.has_key = version == "key"
        self.headings = 1 if version == "v2" else 4
        self.shape = (size, size)
        self.poses = size * size * self.headings
        self.states = self.poses * (1 + self.has_key)
        self.classes = (4 + self.has_key, 3, 4)[: 2 if version == "v2" else 3]
        super().__init__(Spec({PLAIN: self.entry}, ActionSpec("discrete", (3 if version == "v1" else 4,))))
        self._moves = self._pose_after_each_action()

    @staticmethod
    def of(spec: Spec) -> "Board | None":
        """The board that has these spaces, if there is one."""
        entry = spec.obs.get(PLAIN)
        if entry is None or entry.kind != "categories" or len(entry.shape) != 3:
            return None
        boards = (Board(entry.shape[0], version) for version in ("v1", "v2", "v3", "key"))
        return next((board for board in boards if board.spec == spec), None)

    def cell(self, states: np.ndarray) -> np.ndarray:
        return states % self.poses // self.headings

    def centres(self, states: np.ndarray) -> np.ndarray:
        """In the picture, x runs to the right and y upwards."""
        x, y = super().centres(states).T
        return np.column_stack([1 - y, x])

    def under(self, cells: np.ndarray, states: np.ndarray) -> np.ndarray:
        """What each of `states`, [B] or [B, V], stands on in its row of `cells` [B, N * N]."""
        return cells[np.arange(len(cells)).reshape(-1, *(1,) * (states.ndim - 1)), self.cell(states)]

    def has_won(self, cells: np.ndarray, states: np.ndarray) -> np.ndarray:
        return (self.under(cells, states) == GOAL) & (states >= self.states - self.poses)

    def is_terminal(self, cells: np.ndarray, states: np.ndarray) -> np.ndarray:
        return (self.under(cells, states) == LAVA) | self.has_won(cells, states)

    def goal(self, cells: np.ndarray) -> np.ndarray:
        """The state that the task asks for: on the goal, with heading 0, and with the key if there is one."""
        return (cells == GOAL).argmax(-1) * self.headings + self.states - self.poses

    def canonical(self, cells: np.ndarray, states: np.ndarray) -> np.ndarray:
        """One number for states that mean the same. Every win is `goal`, and a key stood on or gone has been taken."""
        if self.headings == 1:
            return states
        if self.has_key:
            is_gone = ~(cells == KEY).any(-1).reshape(-1, *(1,) * (states.ndim - 1))
            states = np.where(is_gone | (self.under(cells, states) == KEY), states % self.poses + self.poses, states)
        return np.where(self.has_won(cells, states), states - states % self.headings, states)

    def move(self, cells: np.ndarray, states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The states that follow, and the rewards."""
        pose = states % self.poses
        after = states - pose + self._moves[pose, actions]
        if not self.has_key:
            return after, self.has_won(cells, after).astype(np.float32)
        takes = (self.under(cells, after) == KEY) & (after < self.poses)
        after = after + takes * self.poses
        return after, (takes | self.has_won(cells, after)) * np.float32(0.5)

    def draw(self, cells: np.ndarray, states: np.ndarray) -> np.ndarray:
        """Observations [B, N, N, channels]."""
        obs = np.zeros((*cells.shape, len(self.entry.classes)), np.uint8)
        obs[..., 0] = (
            np.where((cells == KEY) & (states >= self.poses)[:, None], FLOOR, cells) if self.has_key else cells
        )
        rows = np.arange(len(cells))
        cell = self.cell(states)
        obs[rows, cell, 0] = AGENT
        obs[rows, cell, 1] = _UNDERFOOT[cells[rows, cell]]
        if self.headings > 1:
            obs[rows, cell, 2] = states % self.headings
        return obs.reshape(len(cells), *self.entry.shape)

    def split(self, obs: Arrays) -> tuple[np.ndarray, np.ndarray]:
        return self.read(obs[PLAIN])

    def read(self, obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cells and states of observations. A key that has been taken has left no trace."""
        flat = obs.reshape(len(obs), self.size**2, len(self.entry.classes))
        cells = flat[..., 0].copy()
        rows = np.arange(len(obs))
        cell = (cells == AGENT).argmax(-1)
        cells[rows, cell] = _UNDERFOOT[flat[rows, cell, 1]]
        states = cell * self.headings + (flat[rows, cell, 2] if self.headings > 1 else 0)
        return cells, states + self.poses * ~(cells == KEY).any(-1) if self.has_key else states

    def _pose_after_each_action(self) -> np.ndarray:
        cell, heading = np.divmod(np.arange(self.poses)[:, None], self.headings)
        action = np.arange(self.actions)
        if self.version == "v2":
            facing = action + 0 * heading
            strides = np.ones(4, int)
        elif self.version == "v1":
            facing = (heading + np.array([-1, 1, 0])) % 4
            strides = np.array([0, 0, 1])
        else:
            facing = (heading + action - 1) % 4
            strides = np.ones(4, int)
        place = np.stack(np.divmod(cell, self.size), -1) + HEADINGS[facing] * strides[:, None]
        x, y = np.moveaxis(place.clip(0, self.size - 1), -1, 0)
        return (x * self.size + y) * self.headings + facing % self.headings
