"""Feeding a learner from a ring or a dataset."""

from collections import defaultdict
from collections.abc import Callable
from operator import itemgetter

import numpy as np
import torch

from outrider.core.protocols import Metrics
from outrider.learners.value_learning import Learner, ValueSettings
from outrider.nets.encoders import Normaliser
from outrider.nets.layers import array
from outrider.replay.batches import Batch, NStepTarget, n_step_batch
from outrider.replay.samplers import Sampler
from outrider.replay.store import Store

_NUMBERS_AT_ONCE = 1 << 18  # of observations; beyond this they would no longer be in the cache when their turn came


class ReplayTrainer:
    def __init__(
        self,
        learner: Learner,
        settings: ValueSettings,
        store: Store,
        sampler: Sampler,
        normaliser: Normaliser,
        device: torch.device,
        rewards: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        self._learner, self._settings, self._store, self._sampler = learner, settings, store, sampler
        self._normaliser, self._rewards = normaliser, rewards
        self._figures: defaultdict[str, list[torch.Tensor]] = defaultdict(list)
        self._tensor = torch.from_numpy if device.type == "cpu" else lambda values: torch.from_numpy(values).to(device)
        numbers = settings.batch_size * sum(entry.size for entry in store.spec.obs.values())
        self._gathered_together = max(_NUMBERS_AT_ONCE // numbers, 1)

    def update(self, steps: int) -> np.ndarray:
        """One draw and one gradient step, at this place in the sampler's schedule. Returns the indices drawn."""
        return self.updates(1, steps)[0]

    def updates(self, count: int, steps: int) -> list[np.ndarray]:
        """Several, with the indices of each. Draws that no update can affect are gathered together."""
        size = self._settings.batch_size
        drawn: list[np.ndarray] = []
        while len(drawn) < count:
            index, weight = self._sampler.draw(size, steps)
            more = 0 if weight is not None else min(count - len(drawn), self._gathered_together) - 1
            indices = [index, *(self._sampler.draw(size, steps)[0] for _ in range(more))]
            for batch in self._batches(indices, weight):
                metrics, errors = self._learner.update(batch)
                for name, value in metrics.items():
                    self._figures[name].append(value)
            if weight is not None:
                self._sampler.update_priorities(index, array(errors))
            drawn += indices
        return drawn

    def take_metrics(self) -> Metrics:
        """The means since the last call."""
        figures, self._figures = self._figures, defaultdict(list)
        return {name: torch.stack(values).mean().item() for name, values in figures.items()}

    def _batches(self, indices: list[np.ndarray], weight: np.ndarray | None) -> list[Batch]:
        settings, normalise = self._settings, self._normaliser.forward
        batch = n_step_batch(self._store, np.concatenate(indices), settings.gamma, settings.n_step, self._rewards)
        obs, action, ahead, weight = Batch(batch.obs, batch.action, batch.n_step_targets, weight).converted(
            self._tensor
        )
        batch = Batch(
            normalise(obs), action, [NStepTarget(r, d, normalise(reached)) for r, d, reached in ahead], weight
        )
        if len(indices) == 1:
            return [batch]
        size = len(indices[0])
        return [batch.converted(itemgetter(slice(at, at + size))) for at in range(0, len(action), size)]
