"""Feeding a learner from a ring or a dataset."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from outrider.agents.value_learning import Learner, ValueSettings
from outrider.core.protocols import Metrics
from outrider.nets.encoders import Normaliser
from outrider.nets.layers import array
from outrider.replay.batches import Batch, n_step_batch
from outrider.replay.samplers import Sampler
from outrider.replay.store import Store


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
        self._normaliser, self._device, self._rewards = normaliser, device, rewards
        self._figures: defaultdict[str, list[torch.Tensor]] = defaultdict(list)

    def update(self, steps: int) -> np.ndarray:
        """One draw and one gradient step, at this place in the sampler's schedule. Returns the indices drawn."""
        settings = self._settings
        index, weight = self._sampler.draw(settings.batch_size, steps)
        batch = n_step_batch(self._store, index, settings.gamma, settings.n_step, self._rewards)
        metrics, errors = self._learner.update(self._prepared(batch._replace(weight=weight)))
        if weight is not None:
            self._sampler.reweigh(index, array(errors))
        for name, value in metrics.items():
            self._figures[name].append(value)
        return index

    def take_metrics(self) -> Metrics:
        """The means since the last call."""
        figures, self._figures = self._figures, defaultdict(list)
        return {name: torch.stack(values).mean().item() for name, values in figures.items()}

    def _prepared(self, batch: Batch) -> Batch:
        def tensor(values: Any) -> torch.Tensor:
            return torch.from_numpy(values).to(self._device)

        batch, normalise = batch.converted(tensor), self._normaliser.forward
        lookaheads = [lookahead._replace(obs=normalise(lookahead.obs)) for lookahead in batch.lookaheads]
        return batch._replace(obs=normalise(batch.obs), lookaheads=lookaheads)
