"""The ring and its samplers, beside naive twins that keep every step in a list."""

from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import outrider
from outrider.collection.collector import Collector, RandomPolicy
from outrider.core import archive
from outrider.core.spec import ActionSpec, ObsSpec, Spec
from outrider.core.step import select
from outrider.replay.batches import history_batch, n_step_batch, sequence_batch
from outrider.replay.ring import Ring
from outrider.replay.samplers import Prioritised, ReplaySettings, Uniform
from outrider.replay.sum_tree import SumTree
from outrider.training.device_replay import DeviceReplay
from tests.worlds import NUMBERS, Counter

ATARI = Spec({"obs": ObsSpec("image", (84, 84, 4), frames=4)}, ActionSpec("discrete", (6,)))


class PaintedCounter(Counter):
    """The counter, with a picture that is different at every step."""

    observation_space = gym.spaces.Dict(count=NUMBERS, picture=gym.spaces.Box(0, 255, (2, 2, 2), np.uint8))

    def observe(self):
        return {"count": super().observe(), "picture": self.np_random.integers(1, 256, (2, 2, 2), np.uint8)}


class Filled:
    """A ring, and the list of all the moves that it was given."""

    def __init__(self, capacity, count=2, frames=3, padding="zeros", seed=0):
        envs = outrider.make_envs(PaintedCounter, count, seed=seed, frames=frames, padding=padding)
        self.collector = Collector(envs, RandomPolicy(envs.spec.action), None)
        self.ring, self.moves = Ring(envs.spec, count, capacity, padding), []

    def play(self, steps, sampler=None):
        for move in self.collector.moves(steps):
            self.ring.add(move.before, move.decision.action, move.after)
            self.moves.append(move)
            if sampler:
                sampler.admit(self.ring.stride)
        return self

    def naive_window(self, rank, length):
        time, slot = divmod(rank, self.ring.stride)
        window = []
        for move in self.moves[len(self.moves) - self.ring.size // self.ring.stride + time :][:length]:
            window.append(move)
            if move.after.last[slot]:
                break
        return window, slot

    def everything(self, horizons=(1, 3)):
        return n_step_batch(self.ring, self.ring.index(np.arange(self.ring.size)), 0.5, horizons)


def assert_same(ours, theirs):
    np.testing.assert_equal(ours, theirs)


rings = st.builds(
    Filled,
    st.integers(1, 24),
    st.integers(1, 3),
    st.integers(1, 4),
    st.sampled_from(["zeros", "repeat"]),
    st.integers(0, 9),
)


@given(rings, st.integers(1, 75), st.integers(1, 6))
def test_n_step_batches_equal_the_naive_twins(filled, steps, n):
    ring, batch = filled.play(steps).ring, filled.everything((1, n))
    for rank in range(ring.size):
        for horizon, n_step in zip((1, n), batch.n_step_targets, strict=True):
            window, slot = filled.naive_window(rank, horizon)
            assert_same(select(batch.obs, rank), select(window[0].before.obs, slot))
            assert_same(select(n_step.obs, rank), select(window[-1].after.next_obs(), slot))
            assert batch.action[rank] == window[0].decision.action[slot]
            assert n_step.reward[rank] == sum(0.5**k * move.after.reward[slot] for k, move in enumerate(window))
            assert n_step.discount[rank] == 0.5 ** len(window) * (not window[-1].after.terminal[slot])


@given(rings, st.integers(1, 75), st.integers(1, 6))
def test_no_sequence_crosses_an_episodes_end_or_the_write_position(filled, steps, length):
    ring = filled.play(steps).ring
    batch = sequence_batch(ring, ring.index(np.arange(ring.size)), length)
    for rank in range(ring.size):
        window, slot = filled.naive_window(rank, length)
        assert batch.real[:, rank].tolist() == [t < len(window) for t in range(len(batch.real))]
        for t, move in enumerate(window):
            assert_same(select(batch.obs, (t, rank)), select(move.before.obs, slot))
        assert_same(select(batch.final_obs, rank), select(window[-1].after.next_obs(), slot))


@given(rings, st.integers(1, 75), st.integers(1, 4), st.integers(0, 3), st.integers(1, 3))
def test_histories_hold_a_window_the_steps_before_it_and_its_n_step_transitions(filled, steps, window, burn_in, n):
    ring = filled.play(steps).ring
    drawn = ring.index(np.arange(ring.size))
    batch, index, sizes = history_batch(ring, drawn, window, burn_in, 0.5, (1, n))

    def picked(histories):
        return select(histories.obs, histories.rows)

    alone = n_step_batch(ring, index, 0.5, (1, n))
    assert_same((picked(batch.obs), batch.action), (alone.obs, alone.action))
    for ours, theirs in zip(batch.n_step_targets, alone.n_step_targets, strict=True):
        assert_same((ours.reward, ours.discount, picked(ours.obs)), tuple(theirs))

    counts = ring.observations(drawn)["count"]  # the episode's name, and its step
    sequences = np.split(batch.obs.obs["count"], batch.obs.lengths.cumsum()[:-1])
    windows = np.split(alone.obs["count"], sizes.cumsum()[:-1])
    for (name, step), start, sequence, learnt in zip(counts, batch.obs.starts, sequences, windows, strict=True):
        stored = counts[counts[:, 0] == name, 1]
        assert learnt.tolist() == [[name, t] for t in stored if t // window == step // window]
        assert start == max(learnt[0, 1] - burn_in, stored[0])
        assert sequence.tolist() == [[name, start + t] for t in range(len(sequence))]


def test_aligned_sequences_start_at_multiples_of_their_length():
    ring = Filled(400).play(100).ring
    batch = sequence_batch(ring, ring.index(np.arange(ring.size)), 3, aligned=True)
    assert set(batch.obs["count"][0, :, 1].tolist()) == {0, 3}


def test_a_termination_inside_an_episode_cuts_the_sum_too():
    filled = Filled(40, count=1, seed=3)
    for move in filled.collector.moves(30):
        filled.ring.add(move.before, move.decision.action, replace(move.after, terminal=np.ones(1, bool)))
    one, three = filled.everything().n_step_targets
    assert np.array_equal(one.reward, three.reward) and not three.discount.any()


def test_an_abandoned_episode_ends_in_a_time_limit():
    filled = Filled(100, count=3).play(7)
    assert not filled.moves[-1].after.last.all()
    filled.collector.restart()
    batch = filled.play(7).everything()
    for n_step in batch.n_step_targets:
        assert np.array_equal(n_step.obs["count"][:, 0], batch.obs["count"][:, 0])
    assert_same(select(batch.n_step_targets[0].obs, slice(18, 21)), filled.moves[6].after.next_obs())
    assert_same(select(batch.obs, slice(21, 24)), filled.moves[7].before.obs)


def test_a_save_writes_only_what_is_new_and_restores_everything():
    filled = Filled(640).play(400)
    archive.write(Path("one"), filled.ring.state_dict())
    chunks = set(Path("chunks").iterdir())
    archive.write(Path("two"), filled.play(5).ring.state_dict())
    assert len(chunks) >= 16 and 1 <= len(set(Path("chunks").iterdir()) - chunks) <= 2

    restored = Filled(640)
    restored.ring.load_state_dict(archive.read(Path("two")))
    assert archive.chunk_names(Path("two")) == {chunk.name for _, chunk in restored.ring.state_dict()["chunks"]}
    for move in filled.play(30).moves[-30:]:
        restored.ring.add(move.before, move.decision.action, move.after)
    assert_same(restored.everything(), filled.everything())


def test_frames_are_stored_once_and_an_impossible_size_is_refused_with_its_figure():
    assert Ring(ATARI, 1, 1000).obs["obs"].nbytes == 1004 * 84 * 84
    with pytest.raises(outrider.InputError, match=r"A replay of 1,000,000,000 steps needs 7,138\.0 GB"):
        Ring(ATARI, 1, 10**9)


@given(st.integers(1, 40), st.lists(st.tuples(st.integers(0, 39), st.integers(0, 9)), min_size=1))
def test_the_sum_tree_equals_a_running_sum(size, changes):
    tree, weights = SumTree(size), np.zeros(size)
    for index, weight in changes:
        tree.set(np.array([index % size]), np.array([weight]))
        weights[index % size] = weight
    assert tree.total == weights.sum() and tree.smallest == weights[weights > 0].min(initial=np.inf)
    points = np.arange(0, weights.sum(), 0.5)
    assert np.array_equal(tree.find(points), np.searchsorted(weights.cumsum(), points, side="right"))
    assert not weights.any() or weights[tree.find(np.array([tree.total]))] > 0


@given(rings, st.integers(1, 75))
def test_samplers_draw_every_step_that_is_held_and_no_other(filled, steps):
    ring, rng = filled.ring, np.random.default_rng(0)
    prioritised = Prioritised(ring, ReplaySettings(), rng)
    filled.play(steps, prioritised)
    for sampler in (prioritised, Uniform(ring, rng)):
        assert set(ring.rank(sampler.draw(2000)[0]).tolist()) == set(range(ring.size))


@pytest.mark.parametrize("alpha", [0.6, 0.0])
def test_frequencies_follow_the_priorities_and_weights_undo_them(alpha):
    filled = Filled(4, count=1).play(9)
    sampler = Prioritised(filled.ring, ReplaySettings(alpha=alpha, beta_steps=100), np.random.default_rng(0))
    errors, held = np.array([1.0, 2, 4, 8]), filled.ring.index(np.arange(4))
    sampler.update_priorities(held, errors)
    chances = errors**alpha / (errors**alpha).sum()
    for steps, beta in ((0, 0.4), (50, 0.7), (500, 1.0)):
        index, weight = sampler.draw(10_000, steps)
        assert np.bincount(filled.ring.rank(index)) / 10_000 == pytest.approx(chances, abs=0.005)
        assert weight == pytest.approx((chances / chances.min())[filled.ring.rank(index)] ** -beta, rel=1e-5)
    filled.play(1, sampler)
    newest = np.bincount(filled.ring.rank(sampler.draw(10_000)[0]))[2:]
    assert newest[1] == pytest.approx(newest[0], abs=5)  # a new step gets the top priority


@given(rings, st.lists(st.integers(1, 40), min_size=1, max_size=4))
def test_a_copy_on_a_device_gives_the_same_batches_however_far_it_has_fallen_behind(filled, stretches):
    ring = filled.ring
    copy = DeviceReplay(ring, torch.device("cpu"))
    for steps in stretches:
        expected = filled.play(steps).everything()
        batch = copy.batch(ring.index(np.arange(ring.size)), 0.5, (1, 3), None).converted(np.asarray)
        assert_same(batch, expected)
        assert [obs.dtype for obs in batch.obs.values()] == [obs.dtype for obs in expected.obs.values()]
