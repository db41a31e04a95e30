"""Against a stand-in, since the package needs an older MuJoCo. benchmarks/checks/meta_world.py tries the real one."""

import sys
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest

from outrider.core.errors import InputError
from outrider.envs.backends import meta_world
from outrider.envs.gym_trials import GymTrials
from outrider.envs.settings import EnvSettings

PROBLEMS = ("reach-v3", "push-v3", "door-open-v3", "shelf-place-v3")


class Sawyer:
    """Pays its placing. Like the package's, it ignores the seed of a reset, and every reset moves its model."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (4,))
    made = 0

    def __init__(self):
        Sawyer.made += 1
        self.model = SimpleNamespace(body_pos=np.zeros(1), site_pos=np.zeros(1))

    def seed(self, seed):
        self.np_random = np.random.default_rng(seed)

    def reset(self):
        if not self._freeze_rand_vec:
            self._last_rand_vec = self.np_random.random(1)
        self.model.site_pos += 1
        self.steps = 0
        return self.model.site_pos.copy(), {}

    def step(self, action):
        self.steps += 1
        assert self.steps <= self.max_path_length
        return self.model.site_pos.copy(), self._last_rand_vec[0], False, self.steps == self.max_path_length, {}

    def close(self):
        pass


@pytest.fixture(autouse=True)
def package(monkeypatch):
    classes = dict.fromkeys(PROBLEMS, Sawyer)
    table = {"train": dict.fromkeys(PROBLEMS[:3]), "test": dict.fromkeys(PROBLEMS[3:])}
    tables = SimpleNamespace(ALL_V3_ENVIRONMENTS=classes, ML10_V3=table, ML45_V3=table)
    monkeypatch.setitem(sys.modules, "metaworld", SimpleNamespace(ALL_V3_ENVIRONMENTS=classes, env_dict=tables))
    monkeypatch.setattr(meta_world, "_idle", {})
    monkeypatch.setattr(meta_world, "_placings", {})
    monkeypatch.setattr(Sawyer, "made", 0)


def trials(name, split="train", **settings):
    settings = EnvSettings(id=f"MetaWorld/{name}", **{"max_episode_steps": 2} | settings)
    return GymTrials(meta_world.make(settings, False, split), attempts=2)


def play(env, seed):
    """The observation and the reward of each step of a trial."""
    env.reset(seed=seed)
    rows = []
    last = False
    while not last:
        observation, reward, last, _, _ = env.step(np.zeros(4))
        rows.append((observation[0], reward))
    return rows


def test_each_split_has_goals_of_its_own_which_hold_for_a_trial():
    goals = []
    for split in ("train", "validation", "test"):
        env = trials("ML1-reach-v3", split, kwargs={"goals": 5})
        paid = [{reward for _, reward in play(env, seed)} for seed in range(60)]
        assert all(len(rewards) == 1 for rewards in paid)
        goals.append(set.union(*paid))
    assert [len(found) for found in goals] == [5, 5, 5]
    assert len(set.union(*goals)) == 15


def test_only_the_test_split_has_the_held_out_problems():
    assert trials("ML10", "test").named_tasks() == ["shelf-place-v3"]
    assert trials("ML10", "validation").named_tasks() == trials("ML10").named_tasks() == sorted(PROBLEMS[:3])


def test_a_trial_depends_on_its_seed_alone():
    used = trials("ML45")
    for seed in range(10):
        play(used, seed)
    meta_world._placings.clear()
    assert play(used, 3) == play(trials("ML45"), 3) != play(used, 4)


def test_copies_pass_simulators_on_and_never_share_one():
    copies = [trials("ML10") for _ in range(2)]
    for seed in range(50):
        for slot, env in enumerate(copies):
            env.reset(seed=2 * seed + slot)
        assert copies[0].unwrapped._simulator is not copies[1].unwrapped._simulator
    assert Sawyer.made < 30


def test_an_attempt_may_be_longer_than_the_package_allows():
    assert len(play(trials("ML10", max_episode_steps=0), 0)) == 1000
    assert len(play(trials("ML10", max_episode_steps=600), 0)) == 1200


@pytest.mark.parametrize(
    ("name", "settings", "advice"),
    [
        ("ML1-reach", {}, "Did you mean 'MetaWorld/ML1-reach-v3'"),
        ("ML10", {"kwargs": {"size": 3}}, "takes goals, camera"),
        ("ML10", {"reward_scales": {"push": 2}}, "Did you mean 'push-v3'"),
    ],
)
def test_mistakes_are_answered(name, settings, advice):
    with pytest.raises(InputError, match=advice):
        trials(name, **settings)


def test_a_missing_package_is_answered_with_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "metaworld", None)
    with pytest.raises(InputError, match=r"\[metaworld\]"):
        trials("ML10")
