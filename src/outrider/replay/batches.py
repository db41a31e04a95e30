"""From drawn indices to what a learner reads: n-step transitions, each alone or with the steps that led to it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from outrider.core.step import Arrays
from outrider.replay.store import Store

Rewards = Callable[[np.ndarray], np.ndarray]
"""From indices [N] to rewards [N], where they are not simply the stored ones."""


class Histories(NamedTuple):
    """N observations for a network with a memory, which needs the steps before each of them too."""

    obs: dict[str, Any]
    """B sequences laid end to end, without padding: [R, ...]."""
    lengths: np.ndarray
    """[B]: the rows of each sequence."""
    starts: np.ndarray
    """[B]: the step of its episode at which each begins."""
    rows: Any
    """[N]: which of the R rows are meant."""


Observations = dict[str, Any] | Histories


class NStepTarget(NamedTuple):
    """A value's target is reward + discount * V(obs). The fields are arrays, or tensors once on a device."""

    reward: Any
    discount: Any
    obs: Observations


class Batch(NamedTuple):
    obs: Observations
    action: Any
    n_step_targets: list[NStepTarget]
    weight: Any = None
    """Of each transition in the loss, if the draw was not uniform."""

    def converted(self, convert: Callable[[Any], Any]) -> "Batch":
        """With `convert` applied to every array."""
        batch = self.with_observations(lambda obs: {key: convert(value) for key, value in obs.items()})

        def with_rows(obs: Observations) -> Observations:
            return obs._replace(rows=convert(obs.rows)) if isinstance(obs, Histories) else obs

        targets = [
            NStepTarget(convert(target.reward), convert(target.discount), with_rows(target.obs))
            for target in batch.n_step_targets
        ]
        weight = None if self.weight is None else convert(self.weight)
        return Batch(with_rows(batch.obs), convert(self.action), targets, weight)

    def with_observations(self, change: Callable[[Any], dict[str, Any]]) -> "Batch":
        """With `change` applied to every dict of observations. The histories of a batch all share one."""
        every = [self.obs, *(target.obs for target in self.n_step_targets)]
        changed: list[Any]
        if isinstance(self.obs, Histories):
            shared = change(self.obs.obs)
            changed = [Histories(shared, *histories[1:]) for histories in every]  # type: ignore[index]
        else:
            changed = [change(obs) for obs in every]
        targets = [
            NStepTarget(target.reward, target.discount, obs)
            for target, obs in zip(self.n_step_targets, changed[1:], strict=True)
        ]
        return Batch(changed[0], self.action, targets, self.weight)


class Sequences(NamedTuple):
    """[T, B, ...], padded at the end. Padding repeats the last real step, and `real` is False there."""

    obs: Arrays
    action: np.ndarray
    reward: np.ndarray
    terminal: np.ndarray
    real: np.ndarray
    final_obs: Arrays
    """[B, ...]: where each sequence's last real step led."""


class DrawnWindows(NamedTuple):
    """The N steps of B windows, one window after another."""

    batch: Batch
    steps: np.ndarray
    """[N]: each step's index in the store."""
    sizes: np.ndarray
    """[B]: the steps in each window."""


class NStepSum(NamedTuple):
    reward: np.ndarray
    discount: np.ndarray
    newest: np.ndarray
    """The index of the last step that was summed."""


def n_step_batch(
    store: Store, index: np.ndarray, gamma: float, horizons: Sequence[int] = (1,), rewards: Rewards | None = None
) -> Batch:
    """One target for each horizon. A sum stops early at a termination, an episode's end or the newest step."""
    return batch_of(store, index, n_step_sums(store, index, gamma, horizons, rewards))


def batch_of(store: Store, index: np.ndarray, sums: list[NStepSum]) -> Batch:
    targets = [NStepTarget(reward, discount, store.next_observations(newest)) for reward, discount, newest in sums]
    return Batch(store.observations(index), store.actions(index), targets)


def history_batch(
    store: Store,
    index: np.ndarray,
    window: int,
    burn_in: int,
    gamma: float,
    horizons: Sequence[int] = (1,),
    rewards: Rewards | None = None,
) -> DrawnWindows:
    """The transitions of the windows that hold `index`, when episodes are cut every `window` steps from their start.

    A window's history begins `burn_in` steps before it, or with its episode (Kapturowski et al. 2019, "Recurrent
    experience replay in distributed reinforcement learning"). It goes on as far as the targets reach.
    """
    window_start, window_offset = steps_back(store, index, store.columns["age"][index] % window)
    history_start, burnt = steps_back(store, window_start, burn_in)
    window_sizes = window - (store.columns["age"][index] % window - window_offset)  # the ring may have lost its start

    # These are [B, T], so that a mask picks one sequence after another.
    steps, is_real = (part.T for part in store.windows(history_start, burn_in + window + max(horizons) - 1))
    time = np.arange(steps.shape[1]) - burnt[:, None]
    is_learnt = is_real & (time >= 0) & (time < window_sizes[:, None])
    is_read = is_real & (time < window_sizes[:, None] + max(horizons) - 1)

    # Each sequence has a further row, for where its last step led.
    read_steps = is_read.sum(1)
    lengths = read_steps + 1
    ends = lengths.cumsum()
    row_of = (ends - lengths)[:, None] + np.arange(steps.shape[1])
    row_steps = np.empty(ends[-1], np.int64)
    row_steps[row_of[is_read]] = steps[is_read]
    row_steps[ends - 1] = row_steps[ends - 2]
    obs = store.observations(row_steps)
    for key, reached in store.next_observations(row_steps[ends - 1]).items():
        obs[key][ends - 1] = reached

    learnt = steps[is_learnt]
    histories = Histories(obs, lengths, store.columns["age"][history_start].astype(np.int64), row_of[is_learnt])
    targets = []
    for reward, discount, newest in n_step_sums(store, learnt, gamma, horizons, rewards):
        summed = (store.rank(newest) - store.rank(learnt)) // store.stride + 1
        targets.append(NStepTarget(reward, discount, histories._replace(rows=histories.rows + summed)))
    return DrawnWindows(Batch(histories, store.actions(learnt), targets), learnt, is_learnt.sum(1))


def sequence_batch(store: Store, index: np.ndarray, length: int, aligned: bool = False) -> Sequences:
    """Windows that start at `index`; or with `aligned`, those that hold it when episodes are cut every `length`
    steps from their start, so that a memory sees an episode no longer than that from its first step."""
    if aligned:
        index, _ = steps_back(store, index, store.columns["age"][index] % length)
    steps, real = store.windows(index, length)
    longest = real.sum(0).max()
    steps = steps[:longest]
    flat_obs = store.observations(steps.ravel())
    return Sequences(
        obs={key: flat.reshape(*steps.shape, *flat.shape[1:]) for key, flat in flat_obs.items()},
        action=store.actions(steps),
        reward=store.columns["reward"][steps].astype(np.float32),
        terminal=store.columns["terminal"][steps],
        real=real[:longest],
        final_obs=store.next_observations(steps[-1]),
    )


def steps_back(store: Store, index: np.ndarray, steps: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
    """The indices so many steps earlier, and how far that was: it stops at an episode's start and the oldest step."""
    rank = store.rank(index)
    available = np.minimum(store.columns["age"][index], rank // store.stride)
    gone_back = np.minimum(steps, available)
    return store.index(rank - gone_back * store.stride), gone_back


def n_step_sums(
    store: Store, index: np.ndarray, gamma: float, horizons: Sequence[int], rewards: Rewards | None
) -> list[NStepSum]:
    if tuple(horizons) == (1,):  # the same in a fifth of the calls
        reward = store.columns["reward"][index] if rewards is None else rewards(index)
        discount = np.float32(gamma) * ~store.columns["terminal"][index]
        return [NStepSum(reward.astype(np.float32, copy=False), discount, index)]
    steps, real = store.windows(index, max(horizons))
    reward = store.columns["reward"][steps] if rewards is None else rewards(steps.ravel()).reshape(steps.shape)
    return discounted_sums(steps, real, reward, store.columns["terminal"][steps], gamma, horizons)


def discounted_sums(
    steps: np.ndarray, real: np.ndarray, reward: np.ndarray, terminal: np.ndarray, gamma: float, horizons: Sequence[int]
) -> list[NStepSum]:
    """One for each horizon, from the windows [T, N] that `Store.windows` gives and what was paid in them."""
    # A terminal step need not end its episode: it may only mark where values stop counting.
    discounts = np.cumprod(np.where(real, gamma * ~terminal, 1.0), axis=0)
    terms = np.where(real, reward, 0.0)
    terms[1:] *= discounts[:-1]
    return [
        NStepSum(terms[:n].sum(0).astype(np.float32), discounts[n - 1].astype(np.float32), steps[n - 1])
        for n in horizons
    ]
