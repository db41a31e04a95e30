"""Which steps to learn from: drawn uniformly, or by priority."""

from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np

from outrider.core.errors import InexactResume, NonFiniteError
from outrider.core.protocols import Stateful
from outrider.core.settings import setting
from outrider.ops import schedules
from outrider.replay.sum_tree import SumTree


@dataclass(frozen=True)
class ReplaySettings:
    capacity: int = setting(100_000, "steps kept, over all environments", least=1)
    keep: bool = setting(True, "keep the replay in the last checkpoint, so that the run can be extended exactly")
    prioritised: bool = setting(False, "draw steps in proportion to their error")
    alpha: float = setting(0.6, "exponent of the priorities; 0 is uniform", least=0)
    epsilon: float = setting(1e-6, "added to every priority, so that each step can still be drawn", above=0)
    beta: float = setting(0.4, "exponent of the importance weights at the start", least=0, most=1)
    beta_steps: int = setting(500_000, "steps over which beta rises to 1; 0 keeps it constant", least=0)
    weight_scale: Literal["largest", "mean"] = setting(
        "largest", "divide importance weights by the largest possible one, or by their batch's mean"
    )


class Sampleable(Protocol):
    """What a sampler needs of a `Store`, or of anything else that fills its rows in a ring."""

    @property
    def rows(self) -> int: ...

    @property
    def size(self) -> int: ...

    def index(self, rank: np.ndarray) -> np.ndarray: ...


class Sampler(Stateful, Protocol):
    def draw(self, count: int, steps: int = 0) -> tuple[np.ndarray, np.ndarray | None]:
        """Indices, and their importance weights if there are any. `steps` is the place in the schedule."""

    def admit(self, count: int) -> None:
        """To be told that the store has gained `count` steps."""

    def update_priorities(self, index: np.ndarray, errors: np.ndarray) -> None: ...


def make_sampler(store: Sampleable, settings: ReplaySettings, rng: np.random.Generator) -> Sampler:
    return Prioritised(store, settings, rng) if settings.prioritised else Uniform(store, rng)


class Uniform:
    def __init__(self, store: Sampleable, rng: np.random.Generator) -> None:
        self._store = store
        self._rng = rng

    def draw(self, count: int, steps: int = 0) -> tuple[np.ndarray, None]:
        return self._store.index(self._rng.integers(self._store.size, size=count)), None

    def admit(self, count: int) -> None:
        pass

    def update_priorities(self, index: np.ndarray, errors: np.ndarray) -> None:
        pass

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


class Prioritised:
    """Proportional prioritised replay (Schaul et al. 2016, arXiv 1511.05952). A new step gets the top priority."""

    def __init__(self, store: Sampleable, settings: ReplaySettings, rng: np.random.Generator) -> None:
        self._store = store
        self._settings = settings
        self._rng = rng
        self._tree = SumTree(store.rows)
        self._top = 1.0
        self.admit(store.size)

    def draw(self, count: int, steps: int = 0) -> tuple[np.ndarray, np.ndarray]:
        settings = self._settings
        tree = self._tree
        index = tree.find((np.arange(count) + self._rng.random(count)) * (tree.total / count))
        beta = schedules.linear(settings.beta, 1.0, settings.beta_steps, steps)
        weight = (tree.weights[index] / tree.smallest) ** -beta
        return index, (weight / weight.mean() if settings.weight_scale == "mean" else weight).astype(np.float32)

    def admit(self, count: int) -> None:
        store = self._store
        # Ranks wrap round, so the steps that have just dropped out are those before the oldest.
        outside = np.arange(max(store.size, store.rows - count), store.rows)
        self._tree.set(store.index(outside), np.zeros(len(outside)))
        new = np.arange(max(store.size - count, 0), store.size)
        self._tree.set(store.index(new), np.full(len(new), self._top))

    def update_priorities(self, index: np.ndarray, errors: np.ndarray) -> None:
        if not np.isfinite(errors).all():  # it would spread through the tree, and surface as a bad index
            raise NonFiniteError("A value's error is not finite. The last checkpoint is from before that.")
        priorities = (errors.astype(np.float64) + self._settings.epsilon) ** self._settings.alpha
        self._top = max(self._top, float(priorities.max()))
        self._tree.set(index, priorities)

    def state_dict(self) -> dict[str, Any]:
        return {"priorities": self._tree.weights, "top": self._top}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if len(state["priorities"]) != self._store.rows:
            raise InexactResume("the priorities are those of other data")
        self._tree.set(np.arange(self._store.rows), state["priorities"])
        self._top = state["top"]
