"""However an environment writes its goals and its compute_reward, hindsight learns the same."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import outrider
from tests.methods.offpolicy.test_hindsight_runs import QUIET, SHORT
from tests.support import rows

PLACE = spaces.Box(0, 9, (2,))


def progress(before, achieved, desired, axis=-1):
    return np.abs(before - desired).sum(axis) - np.abs(achieved - desired).sum(axis)


REWARDS = {
    "pairs": lambda achieved, desired, info: float(progress(info["before"], achieved, desired, None)),
    "batches": lambda achieved, desired, info: progress(info["before"], achieved, desired, 1),
    "as for SB3": lambda achieved, desired, infos: progress([one["before"] for one in infos], achieved, desired, 1),
    "dicts": lambda achieved, desired, info: float(progress(info["before"], achieved["at"], desired["at"], None)),
    "batches of dicts": lambda achieved, desired, info: progress(info["before"], achieved["at"], desired["at"], 1),
}


class Field(gym.Env):
    action_space = spaces.Discrete(2)

    def __init__(self, form):
        self.compute_reward = REWARDS[form]
        self.wrap = (lambda goal: {"at": goal}) if "dicts" in form else lambda goal: goal
        goal = spaces.Dict(at=PLACE) if "dicts" in form else PLACE
        self.observation_space = spaces.Dict(achieved_goal=goal, desired_goal=goal)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = np.float32(self.np_random.integers(4, size=(2, 2)))
        return self.show(), {}

    def step(self, action):
        before, self.place = self.place, self.place + np.eye(2, dtype=np.float32)[action]
        return self.show(), progress(before, self.place, self.goal), False, self.place.max() == 9, {"before": before}

    def show(self):
        return {"achieved_goal": self.wrap(self.place), "desired_goal": self.wrap(self.goal)}


def learnt(form, **settings):
    env = {"id": Field, "kwargs": {"form": form}}
    return rows(outrider.train("dqn", env=env, **QUIET | SHORT | {"hindsight.info": "before"} | settings)["folder"])


@pytest.mark.parametrize("form", list(REWARDS)[1:])
def test_it_learns_as_from_pairs_of_arrays(form):
    assert learnt(form) == learnt("pairs") != learnt("pairs", **{"hindsight.share": 0})
