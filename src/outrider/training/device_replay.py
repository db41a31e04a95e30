"""A copy of a replay's observations on a GPU, so that a batch of images need not cross to it for every update."""

import numpy as np
import torch
from torch import Tensor

from outrider.core.errors import InputError
from outrider.nets.layers import Tensors, on_device
from outrider.replay.batches import Batch, NStepTarget, Rewards, n_step_sums
from outrider.replay.ring import Ring

_ROWS_AT_ONCE = 4096  # keeps the pinned buffer of a first copy small


class DeviceReplay:
    """The ring stays whole on the host, which draws the indices and writes the checkpoints."""

    def __init__(self, ring: Ring, device: torch.device) -> None:
        self._ring = ring
        self._device = device
        self._copied = 0
        """Rows, ever, that will not change until the ring comes round to them."""
        try:
            self._obs = {key: self._sent(rows[:1]).new_zeros(rows.shape) for key, rows in ring.obs.items()}
        except torch.OutOfMemoryError:
            size = sum(rows.nbytes for rows in ring.obs.values()) / 1e9
            raise InputError(
                f"The replay's {size:.1f} GB do not fit on {device}. Lower replay.capacity, or drop replay_on_device."
            ) from None

    def batch(self, index: np.ndarray, gamma: float, horizons: tuple[int, ...], rewards: Rewards | None) -> Batch:
        """As `n_step_batch`, with the observations already on the device."""
        self._catch_up()
        targets = [
            NStepTarget(reward, discount, self._stacked(self._reached(newest), newest, skipped=0))
            for reward, discount, newest in n_step_sums(self._ring, index, gamma, horizons, rewards)
        ]
        return Batch(self._stacked(self._rows(index), index, skipped=1), self._ring.actions(index), targets)

    def _catch_up(self) -> None:
        ring = self._ring
        settled = ring.added * ring.stride
        written = settled + ring.stride  # where the newest step led, which a reset may yet replace
        start = max(self._copied, written - ring.rows)
        while start < written:
            first = start % ring.rows
            rows = slice(first, min(first + written - start, first + _ROWS_AT_ONCE, ring.rows))
            for key, copy in self._obs.items():
                copy[rows] = self._sent(ring.obs[key][rows])
            start += rows.stop - first
        self._copied = settled

    def _sent(self, values: np.ndarray) -> Tensor:
        return on_device(values, self._device)

    def _rows(self, index: np.ndarray) -> Tensors:
        rows = self._sent(index)
        return {key: copy[rows] for key, copy in self._obs.items()}

    def _reached(self, index: np.ndarray) -> Tensors:
        ring = self._ring
        reached = self._rows((index + ring.stride) % ring.rows)
        if len(ends := np.flatnonzero(ring.columns["last"][index])):
            places = self._sent(ends)
            for key, finals in ring.finals(index[ends]).items():
                reached[key][places] = self._sent(finals)
        return reached

    def _stacked(self, newest: Tensors, index: np.ndarray, skipped: int) -> Tensors:
        ring = self._ring
        for key, entry in ring.spec.obs.items():
            frames = []
            for rows, is_padding in ring.older_frames(index, entry.frames, skipped):
                frame = self._obs[key][self._sent(rows)]
                frames.append(frame * self._sent(~is_padding).view(-1, *[1] * len(entry.shape)))
            newest[key] = torch.cat([*frames, newest[key]], -1).to(getattr(torch, entry.dtype))
        return newest
