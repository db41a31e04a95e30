"""Many steps of a compiled task in one call, with all the books that a `Collector` keeps step by step."""

from typing import Any, cast

import numpy as np

from outrider.collection.collector import Collector
from outrider.collection.episodes import Episode
from outrider.core.errors import NonFiniteError
from outrider.core.protocols import Envs
from outrider.envs.backends.compiled import CompiledEnvs, Outcomes
from outrider.envs.spaces import PLAIN
from outrider.envs.wrappers.common import Finite
from outrider.native.jit import entry


def is_compiled(envs: Envs) -> bool:
    """Whether they are those of a compiled task, with no wrapper that has to see each of their steps."""
    return isinstance(envs, Finite) and isinstance(envs.envs, CompiledEnvs)


class WholeSteps:
    """`kernel` takes the task's rules and slots, the outcomes to fill in, and then arguments of its own."""

    def __init__(self, collector: Collector, kernel: Any) -> None:
        self._collector = collector
        self._checked = cast(Any, collector.envs)
        self._envs: CompiledEnvs = self._checked.envs
        self._kernel = kernel

    def play(self, steps: int, *own: Any) -> tuple[Outcomes, list[tuple[int, Episode]]]:
        """Also gives the episodes that ended, each with its last step."""
        envs = self._envs
        collector = self._collector
        outcomes = Outcomes.empty(steps, envs.count, envs.spec.obs[PLAIN].size)
        self._kernel(envs.rules, envs.slots, outcomes, *own)
        self._check(outcomes)
        collector.step = outcomes.step(-1)
        totals = collector.tally.state_dict()
        ended = _add_up(outcomes.reward, outcomes.last, totals["return"], totals["discounted_return"], totals["length"])
        episodes = []
        for time, slot, score, length in ended.tolist():
            episode = {"slot": int(slot), "return": score, "discounted_return": score, "length": length}
            collector.scores.add(episode)
            episodes.append((int(time), episode))
        return outcomes, episodes

    def _check(self, outcomes: Outcomes) -> None:
        arrays = {"reward": outcomes.reward, "observation": outcomes.reached, "first observation": outcomes.obs}
        for name, array in arrays.items():
            if not np.isfinite(array).all():
                place = tuple(np.argwhere(~np.isfinite(array))[0])
                step = self._checked.steps + place[0] + 1
                raise NonFiniteError(f"The {name} of environment {place[1]} is {array[place]} at its step {step}.")
        self._checked.steps += len(outcomes.reward)


@entry
def _add_up(
    reward: np.ndarray, last: np.ndarray, returns: np.ndarray, discounted: np.ndarray, lengths: np.ndarray
) -> np.ndarray:
    """Moves the open episodes on, undiscounted as in training. Each that ends is a row: step, slot, return, length."""
    ended = np.empty((last.size, 4))
    count = 0
    for time in range(len(last)):
        for slot in range(last.shape[1]):
            returns[slot] += reward[time, slot]
            lengths[slot] += 1
            if last[time, slot]:
                ended[count, 0] = time
                ended[count, 1] = slot
                ended[count, 2] = returns[slot]
                ended[count, 3] = lengths[slot]
                count += 1
                returns[slot] = lengths[slot] = 0
            discounted[slot] = returns[slot]
    return ended[:count]
