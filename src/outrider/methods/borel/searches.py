"""Searches that the logs lack. This is ours.

No collector sweeps the world, so the logs never show its last unvisited places, and a policy walks in circles there.
"""

import numpy as np
import torch
from torch import Tensor

from outrider.methods.borel.trial_logs import TrialLogs
from outrider.methods.borel.vae import VAE
from outrider.nets.layers import array, on_device

_TRIALS_AT_ONCE = 512
_EMPTY = 0.25  # of the range of rewards


class EarlierSearches:
    """A trial might as well have begun by visiting any places that never paid in its task."""

    @torch.no_grad()
    def __init__(self, logs: TrialLogs, vae: VAE, share: float, rng: np.random.Generator) -> None:
        encoder = vae.encoder
        assert encoder.places is not None
        self._share = share
        self._rng = rng
        self._nearness = encoder.places(encoder.places.centres, encoder.obs_range)
        best = np.zeros((logs.task.max() + 1, 2 * vae.settings.places), np.float32)
        for start in range(0, len(logs), _TRIALS_AT_ONCE):
            part = logs[start : start + _TRIALS_AT_ONCE]
            steps = vae.steps(part)
            visits = array(encoder.visits(steps.next_obs, steps.reward)) * part.is_real.T[..., None]
            np.maximum.at(best, part.task, visits.max(0))
        visited, paid = np.split(best, 2, axis=1)
        self._is_empty = (visited > 0.5) & (paid < _EMPTY)

    def draw(self, tasks: np.ndarray) -> Tensor:
        """The places visited, [B, places]. Every extent of a search is as likely as any other."""
        is_empty = self._is_empty[tasks]
        extent = self._rng.random((len(tasks), 1)) * (self._rng.random((len(tasks), 1)) < self._share)
        is_visited = on_device(is_empty & (self._rng.random(is_empty.shape) < extent), self._nearness.device)
        return (is_visited[..., None] * self._nearness).amax(1)
