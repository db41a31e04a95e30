"""From drawn indices to what a learner reads: n-step transitions, or sequences."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from outrider.core.step import Arrays
from outrider.replay.store import Store


class NStepTarget(NamedTuple):
    """A value's target is reward + discount * V(obs). The fields are arrays, or tensors once on a device."""

    reward: Any
    discount: Any
    obs: dict[str, Any]


class Batch(NamedTuple):
    obs: dict[str, Any]
    action: Any
    n_step_targets: list[NStepTarget]
    weight: Any = None
    """Importance weights, if the draw was not uniform."""

    def converted(self, convert: Callable[[Any], Any]) -> "Batch":
        def each(obs: dict[str, Any]) -> dict[str, Any]:
            return {key: convert(value) for key, value in obs.items()}

        ahead = [
            NStepTarget(convert(reward), convert(discount), each(obs)) for reward, discount, obs in self.n_step_targets
        ]
        return Batch(each(self.obs), convert(self.action), ahead, None if self.weight is None else convert(self.weight))


class Sequences(NamedTuple):
    """[T, B, ...], padded at the end. Padding repeats the last real step, and `real` is False there."""

    obs: Arrays
    action: np.ndarray
    reward: np.ndarray
    terminal: np.ndarray
    real: np.ndarray
    final_obs: Arrays
    """[B, ...]: where each sequence's last real step led."""


def n_step_batch(
    store: Store,
    index: np.ndarray,
    gamma: float,
    horizons: Sequence[int] = (1,),
    rewards: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Batch:
    """One target for each horizon. A sum stops early at a termination, an episode's end or the newest step.

    `rewards` maps indices to rewards, where they are not simply the stored ones.
    """
    if tuple(horizons) == (1,):  # the same in a fifth of the calls
        reward = store.columns["reward"][index] if rewards is None else rewards(index)
        discount = np.float32(gamma) * ~store.columns["terminal"][index]
        ahead = NStepTarget(reward.astype(np.float32, copy=False), discount, store.next_observations(index))
        return Batch(store.observations(index), store.actions(index), [ahead])
    steps, real = store.windows(index, max(horizons))
    reward = store.columns["reward"][steps] if rewards is None else rewards(steps.ravel()).reshape(steps.shape)
    # A terminal step need not end its episode: it may only mark where values stop counting.
    discounts = np.cumprod(np.where(real, gamma * ~store.columns["terminal"][steps], 1.0), axis=0)
    terms = np.where(real, reward, 0.0)
    terms[1:] *= discounts[:-1]
    n_step_targets = [
        NStepTarget(
            terms[:n].sum(0).astype(np.float32),
            discounts[n - 1].astype(np.float32),
            store.next_observations(steps[n - 1]),
        )
        for n in horizons
    ]
    return Batch(store.observations(index), store.actions(index), n_step_targets)


def sequence_batch(store: Store, index: np.ndarray, length: int, aligned: bool = False) -> Sequences:
    """Windows that start at `index`; or with `aligned`, those that hold it when episodes are cut every `length`
    steps from their start, so that a memory sees an episode no longer than that from its first step."""
    if aligned:
        rank = store.rank(index)
        index = store.index(
            rank - np.minimum(store.columns["age"][index] % length, rank // store.stride) * store.stride
        )
    steps, real = store.windows(index, length)
    longest = real.sum(0).max()
    steps, real = steps[:longest], real[:longest]
    obs = {key: flat.reshape(*steps.shape, *flat.shape[1:]) for key, flat in store.observations(steps.ravel()).items()}
    reward, terminal = store.columns["reward"][steps].astype(np.float32), store.columns["terminal"][steps]
    return Sequences(obs, store.actions(steps), reward, terminal, real, store.next_observations(steps[-1]))
