"""The bonus for new symbols, against answers that are known beforehand."""

import numpy as np
import pytest

import outrider
from outrider.collection.rollout import Rollout
from outrider.core.spec import ActionSpec, ObsSpec, Spec
from outrider.exploration.gate import EpisodicGate
from outrider.exploration.symbols import NewSymbols
from outrider.replay.trajectories import Trajectory
from tests.support import same_weights, tiny

ACTION = ActionSpec("discrete", (2,))
SPEC = Spec({"turn": ObsSpec("categories", (1,), (4,)), "grid": ObsSpec("categories", (3, 2), (3, 2))}, ACTION)
SYMBOLS = {".": (0, 0), "k": (1, 0), "K": (1, 1), "b": (2, 0)}


def played(*episodes, goes_on=False):
    """One environment's rollout. Each word of an episode is a row of three cells."""
    trajectories = []
    for words in map(str.split, episodes):
        grid = np.uint8([[SYMBOLS[cell] for cell in word] for word in words])
        steps = {"action": np.zeros(len(grid) - 1, int), "reward": np.zeros(len(grid) - 1)}
        trajectories.append(Trajectory({"turn": np.zeros((len(grid), 1), np.uint8), "grid": grid}, steps))
    rollout = Rollout.in_line(trajectories, list(SPEC.obs))
    rollout.first[0] = not goes_on
    return rollout


def test_a_symbol_pays_less_in_each_further_cell_across_rollouts_and_afresh_in_each_episode():
    bonus = NewSymbols(SPEC)
    found = [bonus.episodic(played("... k.. .k.")), bonus.episodic(played(".k. k.. ..k K..", "k.. .kb", goes_on=True))]
    assert np.concatenate(found)[:, 0] == pytest.approx([1, 1 / 4, 0, 1 / 9, 1, 1])


@pytest.mark.parametrize(
    ("steps", "paid"),
    [
        ("kKb KKb kKb KKb", [1, 1, 0]),  # each way once
        ("Kbk bKk", [1]),  # two things change places
        ("k.. Kbb", [1]),  # what was hidden is no part of the change
        ("kKb Kbk", [0]),  # the whole view has shifted
        ("kKb k.b kKb", [0, 0]),  # a cell is hidden and shown again
    ],
)
def test_a_change_in_place_pays_once_in_each_episode_though_it_shows_nothing_new(steps, paid):
    all_seen = "... kkk ... KKK ... bbb ... "
    bonuses = NewSymbols(SPEC).episodic(played(all_seen + steps, all_seen + steps))
    assert bonuses.reshape(2, -1)[:, -len(paid) :].tolist() == [paid, paid]


def test_a_new_arrangement_of_what_each_cell_has_shown_pays_nothing_where_the_gate_pays():
    rollout = played("... kkk ... bbb ... k.b ... bk. ... .bk")
    assert NewSymbols(SPEC).episodic(rollout)[4::2, 0].tolist() == [0, 0, 0]
    assert EpisodicGate(SPEC)(rollout)[4::2, 0].all()


@pytest.mark.parametrize(
    ("entry", "message"),
    [(ObsSpec("vector", (4,)), "needs an observation of categories"), (ObsSpec("categories", (9,), (9,) * 9), "many")],
)
def test_an_observation_without_a_small_set_of_symbols_is_refused(entry, message):
    with pytest.raises(outrider.InputError, match=message):
        NewSymbols(Spec({"obs": entry}, ACTION))


def test_a_run_resumes_exactly_within_an_episode():
    settings = {"env": "MiniGrid-DoorKey-5x5-v0", "bonus.kind": "symbols", "ppo.anneal_steps": 0}
    for out, steps in [("extended", 128), ("extended", 256), ("unbroken", 256)]:
        tiny(out=out, steps=steps, **settings)
    assert same_weights("extended", "unbroken")
