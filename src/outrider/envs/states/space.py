"""What Skipper and LEAP must be told of an environment."""

import functools
import math

import numpy as np

from outrider.core.spec import ObsSpec, Spec
from outrider.core.step import Arrays


class StateSpace:
    """Parts an observation into a context, which lasts for the episode, and a state, which the agent changes.

    A subclass sets `shape`, `classes` and `states`, and defines `split`, `draw` and `goal`. If it defines `move` and
    `is_terminal` too, there is an oracle. Every method takes a batch: contexts are uint8 [B, context_size], and
    states are int64 [B].
    """

    shape: tuple[int, int]
    """Rows and columns of the grids that `draw` makes."""
    classes: tuple[int, ...]
    """How many values each of their channels has."""
    states: int
    """How many there are, reachable or not: the same number for each cell."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec

    def split(self, obs: Arrays) -> tuple[np.ndarray, np.ndarray]:
        """The contexts and states of observations. Of an episode's final observation, only the state is used."""
        raise NotImplementedError

    def draw(self, contexts: np.ndarray, states: np.ndarray) -> np.ndarray:
        """Puts any state into a context: uint8 [B, rows, columns, channels]. The networks see only this."""
        raise NotImplementedError

    def goal(self, contexts: np.ndarray) -> np.ndarray:
        """The state that each context asks for."""
        raise NotImplementedError

    def canonical(self, contexts: np.ndarray, states: np.ndarray) -> np.ndarray:
        """One number for states that mean the same, such as the goal under any heading."""
        return states

    def cell(self, states: np.ndarray) -> np.ndarray:
        """Where the agent stands, counted row by row. `states` has any shape."""
        return states // (self.states // math.prod(self.shape))

    def centres(self, states: np.ndarray) -> np.ndarray:
        """Where states lie in the environment's picture, [B, 2], as shares of its height and width."""
        return (np.column_stack(np.divmod(self.cell(states), self.shape[1])) + 0.5) / self.shape

    def move(self, contexts: np.ndarray, states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For the oracle: the states that follow, and the rewards."""
        raise NotImplementedError

    def is_terminal(self, contexts: np.ndarray, states: np.ndarray) -> np.ndarray:
        """For the oracle: whether the episode ends there."""
        raise NotImplementedError

    @property
    def has_oracle(self) -> bool:
        return type(self).move is not StateSpace.move

    @property
    def actions(self) -> int:
        return self.spec.action.width

    @functools.cached_property
    def context_size(self) -> int:
        """One number for each cell, unless a subclass sets another size."""
        return math.prod(self.shape)

    @functools.cached_property
    def entry(self) -> ObsSpec:
        """Of the grids."""
        return ObsSpec("categories", (*self.shape, len(self.classes)), tuple(self.classes))


@functools.lru_cache(8)
def states_by_cell(space: StateSpace) -> np.ndarray:
    """[cells, layers]. The kth state of a cell is in the kth layer."""
    return space.cell(np.arange(space.states)).argsort(stable=True).reshape(math.prod(space.shape), -1)


def cells_apart(space: StateSpace, states: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Rows plus columns."""
    (row, column), (other_row, other_column) = (np.divmod(space.cell(end), space.shape[1]) for end in (states, others))
    return np.abs(row - other_row) + np.abs(column - other_column)


def canonical_rows(space: StateSpace, contexts: np.ndarray, states: np.ndarray) -> np.ndarray:
    """`canonical` for several states in each context, [B, V]. A negative state is absent, and stays so."""
    present = states >= 0
    same = states.copy()
    same[present] = space.canonical(contexts[present.nonzero()[0]], states[present])
    return same
