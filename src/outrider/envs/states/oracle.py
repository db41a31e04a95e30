"""Exact answers about one context, for evaluation and named ablations. It ignores stochasticity and the step limit."""

import numpy as np

from outrider.core.jit import kernel
from outrider.envs.states.space import StateSpace


class Oracle:
    """With `canonical`, the states are those of `StateSpace.canonical`: any way to win leads to the goal."""

    def __init__(self, space: StateSpace, context: np.ndarray, canonical: bool = False) -> None:
        states = np.arange(space.states)
        before, actions = np.divmod(np.arange(space.states * space.actions), space.actions)
        contexts = np.broadcast_to(context, (len(before), context.size))
        self.is_terminal = space.is_terminal(contexts[: space.states], states)
        after, reward = space.move(contexts, before, actions)
        after = space.canonical(contexts, after) if canonical else after
        ended = self.is_terminal[:, None]
        self.next_state = np.where(ended, states[:, None], after.reshape(space.states, -1))
        self.reward = np.where(ended, 0.0, reward.reshape(space.states, -1)).astype(np.float64)

    def paths(self, sources: np.ndarray, gamma: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """From each source to every state: the distance, infinite if there is no way, and the best discounted
        reward of a shortest way."""
        return _breadth_first(self.next_state, self.reward, sources.astype(np.int64), float(gamma))

    def reachable(self, state: int) -> np.ndarray:
        return np.isfinite(self.paths(np.array([state]))[0][0])

    def steps_by_action(self, state: int, target: int) -> np.ndarray:
        """The distance to `target` if each action is the first."""
        return 1 + self.paths(self.next_state[state])[0][:, target]

    def action_values(self, gamma: float) -> np.ndarray:
        """Q* of the task's own reward, [states, actions]."""
        values = np.zeros(len(self.next_state))
        for _ in range(len(values)):
            q = self.reward + gamma * values[self.next_state]
            if np.array_equal(values, best := q.max(-1)):
                break
            values = best
        return q


@kernel()
def _breadth_first(
    next_state: np.ndarray, reward: np.ndarray, sources: np.ndarray, gamma: float
) -> tuple[np.ndarray, np.ndarray]:
    distances = np.full((len(sources), len(next_state)), np.inf)
    gains = np.zeros((len(sources), len(next_state)))
    queue = np.empty(len(next_state), np.int64)
    for row in range(len(sources)):
        distance = distances[row]
        gain = gains[row]
        queue[0] = sources[row]
        head = 0
        tail = 1
        distance[sources[row]] = 0
        while head < tail:
            state = queue[head]
            head += 1
            for action in range(next_state.shape[1]):
                after = next_state[state, action]
                if distance[after] == np.inf:
                    distance[after] = distance[state] + 1
                    queue[tail] = after
                    tail += 1
                if distance[after] == distance[state] + 1:
                    paid = reward[state, action]
                    gain[after] = max(gain[after], gain[state] + (paid * gamma ** distance[state] if paid else 0.0))
    return distances, gains
