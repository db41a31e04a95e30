"""MiniGrid's full view and its held-out layouts."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest

import outrider
from outrider.envs.backends.minigrid import Navigating

wrappers = pytest.importorskip("minigrid.wrappers")
CROSSING = "MiniGrid-LavaCrossingS9N2-v0"


def layouts(split, seed=0, episodes=60, **minigrid):
    settings = {"minigrid": {"navigation": True} | minigrid, "max_episode_steps": 1}
    with closing(outrider.make_envs(CROSSING, 2, seed=seed, split=split, **settings)) as envs:
        envs.reset()
        return {image.tobytes() for _ in range(episodes // 2) for image in envs.step(np.zeros(2, int)).obs["image"]}


@pytest.mark.parametrize("name", [CROSSING, "MiniGrid-FourRooms-v0", "MiniGrid-DistShift1-v0"])
def test_navigating_shows_and_pays_what_minigrids_own_wrapper_does(name):
    ours = Navigating(gymnasium.make(name), name)
    theirs = wrappers.FullyObsWrapper(gymnasium.make(name))
    rng = np.random.default_rng(0)
    for seed in range(3):
        np.testing.assert_equal(ours.reset(seed=seed), theirs.reset(seed=seed))
        for action in rng.choice(3, 40, p=[0.2, 0.2, 0.6]):
            outcome = ours.step(action)
            np.testing.assert_equal(outcome, theirs.step(action))
            if outcome[2]:
                break


def test_training_has_its_few_layouts_whatever_the_seed_and_no_split_sees_anothers():
    train, validation, test = (layouts(split, layouts=5) for split in ("train", "validation", "test"))
    assert len(train) == 5 and train == layouts("train", seed=1, layouts=5)
    assert train != layouts("train", layouts=5, layout_seed=1)
    assert min(len(validation), len(test)) > 20 and not (train & test or train & validation or validation & test)
    assert layouts("train") & layouts("test")  # seeds alone do not keep them apart


@pytest.mark.parametrize(
    ("name", "minigrid", "message"),
    [
        ("MiniGrid-Empty-5x5-v0", {"layouts": 1}, "too few layouts"),
        ("MiniGrid-DoorKey-5x5-v0", {"navigation": True}, "has a door and a key"),
        ("CartPole-v1", {"layouts": 5}, "needs a MiniGrid environment"),
    ],
)
def test_an_environment_that_does_not_fit_is_refused(name, minigrid, message):
    with pytest.raises(outrider.InputError, match=message):
        outrider.make_envs(name, 1, minigrid=minigrid)
