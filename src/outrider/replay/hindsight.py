"""Hindsight replay (Andrychowicz et al. 2017, arXiv 1707.01495): learning from steps as if what they led to
had been the goal."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from outrider.core.goals import ACHIEVED, DESIRED, GoalFunctions, goal_of
from outrider.core.settings import setting
from outrider.core.step import Arrays, concatenate, select
from outrider.ops.reward_unit import RewardUnit
from outrider.replay.batches import Batch, Rewards, batch_of, discounted_sums, steps_back
from outrider.replay.goal_rule import GoalEvidence
from outrider.replay.store import Store

_INFO = "info."


@dataclass(frozen=True)
class HindsightSettings:
    kind: Literal["none", "future", "final", "episode"] = setting(
        "none", "the new goal is what a step from this one on achieved, or the episode's last, or any of its steps"
    )
    share: float = setting(0.8, "share of the drawn steps that get a new goal", least=0, most=1)
    info: tuple[str, ...] = setting((), "the entries of a step's info that compute_reward and compute_terminated read")


def info_column(name: str) -> str:
    """The column of the store that keeps this entry of the info."""
    return _INFO + name


def info_shapes(store: Store) -> dict[str, tuple[int, ...]]:
    """Of the entries that it keeps."""
    return {name.removeprefix(_INFO): rows.shape[1:] for name, rows in store.columns.items() if name.startswith(_INFO)}


def with_achieved_goals(obs: Arrays) -> Arrays:
    """The observations twice: with their own goals, and with what they achieved. A learner meets both kinds."""
    return concatenate([obs, obs | {DESIRED + part: goal for part, goal in goal_of(obs, ACHIEVED).items()}])


class Hindsight:
    """Goals are replaced when steps are drawn, so the store holds each step once, as it was played.

    The learner's `unit` hears of the relabelled rewards, since the real goals may never pay.
    """

    def __init__(
        self,
        store: Store,
        functions: GoalFunctions,
        settings: HindsightSettings,
        rng: np.random.Generator,
        unit: RewardUnit | None = None,
    ) -> None:
        self._store = store
        self._functions = functions
        self._settings = settings
        self._rng = rng
        self._unit = unit or RewardUnit(is_enabled=False)
        self.evidence = GoalEvidence()

    def batch(self, index: np.ndarray, gamma: float, horizons: Sequence[int], rewards: Rewards | None = None) -> Batch:
        """As `n_step_batch`. All the steps of one sum get the same goal, and keep what `rewards` adds to their own."""
        store = self._store
        chosen = np.flatnonzero(self._rng.random(len(index)) < self._settings.share)
        goals = goal_of(store.next_observations(self._goal_steps(index[chosen])), ACHIEVED)

        steps, real = store.windows(index, max(horizons))
        reward = store.columns["reward"][steps].astype(np.float32)
        terminal = store.columns["terminal"][steps]
        time, which = np.nonzero(real[:, chosen])
        if len(which):
            place = time, chosen[which]
            reward[place], terminal[place] = self._outcomes(steps[place], select(goals, which))
            self._unit.observe(reward[place])
        bonus = 0.0 if rewards is None else rewards(steps.ravel()).reshape(steps.shape) - store.columns["reward"][steps]

        batch = batch_of(store, index, discounted_sums(steps, real, reward + bonus, terminal, gamma, horizons))

        def with_new_goals(obs: Arrays) -> Arrays:
            for part, goal in goals.items():
                obs[DESIRED + part][chosen] = goal
            return obs

        return batch.with_observations(with_new_goals)

    def _goal_steps(self, index: np.ndarray) -> np.ndarray:
        """For each step, the one whose achievement becomes its goal. An episode counts as far as it is stored."""
        store = self._store
        if self._settings.kind == "episode":
            index, _ = steps_back(store, index, store.columns["age"][index])
        remaining = steps_remaining(store, index)
        ahead = remaining if self._settings.kind == "final" else self._rng.integers(remaining + 1)
        return store.index(store.rank(index) + ahead * store.stride)

    def _outcomes(self, steps: np.ndarray, goals: Arrays) -> tuple[np.ndarray, np.ndarray]:
        """The reward of each step under a new goal, and whether it is terminal.

        What the real goal does not explain, such as a crash and its penalty, would have come under any goal.
        """
        store = self._store
        achieved = goal_of(store.next_observations(steps), ACHIEVED)
        info = {name: store.columns[info_column(name)][steps] for name in self._settings.info}
        real, new = (
            (self._functions.reward(achieved, desired, info), self._functions.terminated(achieved, desired, info))
            for desired in (goal_of(store.observations(steps), DESIRED), goals)
        )
        paid, terminal = store.columns["reward"][steps], store.columns["terminal"][steps]
        played = {"index": steps, "action": store.actions(steps), "paid": paid, "terminal": terminal}
        former = self.evidence.rule
        self.evidence.add(played | {"computed": real[0], "terminated": real[1]})
        rule = self.evidence.rule
        if rule != former:
            smaller, larger = sorted(np.abs(one.pay(*new)).sum() for one in (former, rule))
            if larger > 2 * smaller:  # the rewards so far were relabelled in other units
                self._unit.sums[:] = 0
        reward = paid + (rule.pay(*new) - rule.pay(*real))
        return reward, rule.has_arrived(*new) | (terminal & ~rule.has_arrived(*real))


def steps_remaining(store: Store, index: np.ndarray) -> np.ndarray:
    """How many later steps of its episode the store holds, for each step.

    A binary search: the step k on belongs to the same episode just if it is k steps older.
    """
    ages = store.columns["age"]
    age = ages[index]
    rank = store.rank(index)
    stored = (store.size - 1 - rank) // store.stride
    remaining = np.zeros_like(rank)
    for power in reversed(range((store.size // store.stride).bit_length())):
        ahead = np.minimum(remaining + (1 << power), stored)
        is_same_episode = ages[store.index(rank + ahead * store.stride)] == age + ahead
        remaining = np.where(is_same_episode, ahead, remaining)
    return remaining
