"""Relabelling, on a ring whose goals say which step achieved them."""

import numpy as np
import pytest

from outrider.core.goals import ACHIEVED, DESIRED
from outrider.core.spec import ActionSpec, ObsSpec, Spec
from outrider.core.step import Step, select
from outrider.ops.reward_unit import RewardUnit
from outrider.replay.batches import n_step_batch
from outrider.replay.hindsight import Hindsight, HindsightSettings, steps_remaining
from outrider.replay.ring import Ring

GOAL = ObsSpec("vector", (3,))
SPEC = Spec({ACHIEVED: GOAL, DESIRED: GOAL}, ActionSpec("discrete", (2,)))
REAL_GOAL = -1


class Equality:
    def reward(self, achieved, desired, info):
        return self.terminated(achieved, desired, info) - np.float32(1)

    def terminated(self, achieved, desired, info):
        return (achieved[""] == desired[""]).all(1)


def filled(steps=61, count=3, capacity=120):
    """What is achieved is (environment, episode, steps taken). Half the episodes end in a fall."""
    ring = Ring(SPEC, count, capacity)
    rng = np.random.default_rng(0)
    place = np.zeros((count, 3), np.float32)
    place[:, 0] = np.arange(count)

    def shown():
        return {ACHIEVED: place.copy(), DESIRED: np.full_like(place, REAL_GOAL)}

    step = Step.start(shown())
    for _ in range(steps):
        place[:, 2] += 1
        last = rng.random(count) < 0.15
        finals = select(shown(), last) if last.any() else {}
        place[last, 1] += 1
        place[last, 2] = 0
        fell = last & (rng.random(count) < 0.5)
        before, step = step, Step(shown(), -np.ones(count, np.float32), last, last, fell, {}, finals)
        ring.add(before, np.zeros(count, int), step)
    return ring, ring.index(np.arange(ring.size))


def hindsight(ring, **settings):
    return Hindsight(ring, Equality(), HindsightSettings(**settings), np.random.default_rng(0))


def stored_times(ring, index):
    """For each step, the times that the stored steps of its episode led to."""
    reached = ring.next_observations(index)[ACHIEVED]
    return [reached[(reached[:, :2] == row[:2]).all(1), 2].tolist() for row in reached]


@pytest.mark.parametrize("steps", [1, 2, 17, 40, 61, 200])
def test_the_search_finds_each_episodes_last_stored_step(steps):
    ring, index = filled(steps)
    reached = ring.next_observations(index)[ACHIEVED][:, 2]
    assert (reached + steps_remaining(ring, index)).tolist() == list(map(max, stored_times(ring, index)))


@pytest.mark.parametrize("kind", ["future", "final", "episode"])
def test_each_kind_draws_all_of_its_goals_and_no_others(kind):
    ring, index = filled()
    batch = hindsight(ring, kind=kind, share=1).batch(index.repeat(300), 0.9, (1,))
    achieved, goals = (batch.obs[key].reshape(len(index), 300, 3) for key in (ACHIEVED, DESIRED))
    assert (achieved[..., :2] == goals[..., :2]).all()
    for now, drawn, times in zip(achieved[:, 0, 2], goals[..., 2], stored_times(ring, index), strict=True):
        allowed = {"future": [time for time in times if time > now], "final": [max(times)], "episode": times}
        assert set(drawn) == set(allowed[kind])


def test_a_sum_is_paid_and_ended_by_its_new_goal_and_keeps_its_bonus_and_its_fall():
    ring, index = filled()
    index = index.repeat(20)
    batch = hindsight(ring, kind="episode").batch(index, 0.5, (1, 3), lambda at: ring.columns["reward"][at] + 10)
    goals = batch.obs[DESIRED]
    assert np.mean(goals[:, 0] != REAL_GOAL) == pytest.approx(0.8, abs=0.03)
    assert (ring.obs[DESIRED][index] == REAL_GOAL).all()
    for horizon, target in zip((1, 3), batch.n_step_targets, strict=True):
        assert np.array_equal(target.obs[DESIRED], goals)
        for row, at in enumerate(index):
            total, discount = 0, 1
            for _ in range(horizon):
                is_met = (ring.next_observations(np.array([at]))[ACHIEVED] == goals[row]).all()
                total += discount * (9 + is_met)
                discount *= 0.5 * (not is_met and not ring.columns["terminal"][at])
                if ring.columns["last"][at] or ring.rank(at) + ring.stride >= ring.size:
                    break
                at = (at + ring.stride) % ring.rows
            assert (target.reward[row], target.discount[row]) == (total, discount)


def test_the_unit_hears_of_relabelled_rewards_and_forgets_those_of_a_wrong_scale():
    ring, index = filled()
    ring.columns["reward"] *= 2.0**-10  # as a wrapper would
    unit = RewardUnit()
    unit.observe(np.ones(9))
    Hindsight(ring, Equality(), HindsightSettings("future"), np.random.default_rng(0), unit).batch(index, 0.9, (1,))
    assert unit.size == 2.0**-10


def test_with_no_share_the_batch_is_the_plain_one():
    ring, index = filled()
    ours = hindsight(ring, kind="future", share=0).batch(index, 0.9, (1, 4))
    np.testing.assert_equal(ours, n_step_batch(ring, index, 0.9, (1, 4)))
