"""One counting environment holds every back end to the episode contract."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import outrider
from outrider.collection.collector import Collector, RandomPolicy
from outrider.core import archive
from outrider.core.errors import InexactResume
from outrider.envs.backends import pool_envs
from tests.support import world
from tests.worlds import Counter

BACK_ENDS = {
    "in process": {"env": world("Counter")},
    "reusing its array": {"env": world("Counter"), "kwargs": {"reuse": True}},
    "in workers": {"env": world("Counter"), "workers": 2},
    "envpool": {"env": "Counter-v0", "backend": "envpool"},
}


class CounterPool:
    """EnvPool cannot host our counter, so this behaves as it does: a filler step follows an end unless the slot
    is reset first, and a reset of some slots returns only those. The real one is tested on CartPole below."""

    observation_space, action_space = Counter.observation_space, Counter.action_space

    def __init__(self, settings, game, seeds):
        self.envs, self.ended = [Counter() for _ in seeds], [False] * len(seeds)
        for env, seed in zip(self.envs, seeds, strict=True):
            env.reset(seed=seed)

    def reset(self, ids=None):
        ids = range(len(self.envs)) if ids is None else ids
        for slot in ids:
            self.ended[slot] = False
        return np.array([self.envs[slot].reset()[0] for slot in ids]), {}

    def step(self, actions):
        results = [
            (env.reset()[0], 0, False, False, {"half": 0}) if ended else env.step(action)
            for env, ended, action in zip(self.envs, self.ended, actions, strict=True)
        ]
        obs, reward, terminated, truncated, infos = map(np.array, zip(*results, strict=True))
        self.ended = list(terminated | truncated)
        return obs, reward, terminated, truncated, {"half": np.array([info["half"] for info in infos])}

    def close(self):
        pass


@pytest.fixture(params=BACK_ENDS)
def make(request, monkeypatch):
    monkeypatch.setattr(pool_envs, "_make_pool", CounterPool)
    made = []

    def collector(seed=0, **settings):
        made.append(outrider.make_envs(count=3, seed=seed, **BACK_ENDS[request.param] | settings))
        return Collector(made[-1], RandomPolicy(made[-1].spec.action), np.random.default_rng(0))

    yield collector
    for envs in made:
        envs.close()


def names(rollout):
    return set(rollout.obs["obs"][..., 0].ravel().tolist())


def restore(collector, into):
    archive.write(Path("state"), collector.state_dict())
    into.load_state_dict(archive.read(Path("state")))


def test_every_step_is_a_real_transition_of_one_episode(make):
    rollout = make().collect(60)
    (name, t), (next_name, next_t) = (
        np.moveaxis(o["obs"], -1, 0).astype(int) for o in (rollout.acted_obs, rollout.next_obs)
    )
    assert np.array_equal(name, next_name) and np.array_equal(t + 1, next_t)
    assert np.array_equal(rollout.reward, next_t)
    assert np.array_equal(rollout.last, next_t == Counter.length(name))
    assert np.array_equal(rollout.terminal, rollout.last & Counter.terminates(name))
    assert np.array_equal(rollout.first, rollout.obs["obs"][..., 1] == 0)
    assert np.array_equal([info["half"] for info in rollout.infos], name % 2 / 2)
    assert 0 < rollout.terminal.sum() < rollout.last.sum() == len(rollout.episodes)
    assert len(names(rollout)) == rollout.first.sum()


def test_a_restored_batch_continues_exactly(make):
    original, restored = make(), make()
    original.collect(17)
    restore(original, restored)
    assert np.array_equal(original.collect(20).obs["obs"], restored.collect(20).obs["obs"])


def test_a_replay_beyond_its_stated_cost_starts_episodes_never_played_before(make):
    original, restored = make(resume_seconds=0), make(resume_seconds=0)
    before = original.collect(18)
    with pytest.raises(InexactResume, match=r"env\.resume_seconds"):
        restore(original, restored)
    after = restored.collect(20)
    assert after.first[0].all() and not names(before) & names(after)


def test_workers_give_the_same_data_as_one_process():
    rollouts = []
    for workers in (0, 2):
        with closing(outrider.make_envs("CartPole-v1", 3, workers=workers)) as envs:
            rollouts.append(Collector(envs, RandomPolicy(envs.spec.action), np.random.default_rng(0)).collect(50))
    assert np.array_equal(rollouts[0].next_obs["obs"], rollouts[1].next_obs["obs"])


@pytest.mark.parametrize("backend", ["gymnasium", "envpool"])
def test_seeds_slots_and_splits_share_no_episode(backend):
    def openings(seed, split):
        with closing(outrider.make_envs("CartPole-v1", 8, seed=seed, split=split, backend=backend)) as envs:
            return [row.tobytes() for row in envs.reset().obs["obs"]]

    every = [row for seed in (0, 1) for split in ("train", "validation", "test") for row in openings(seed, split)]
    assert len(set(every)) == 48 and openings(0, "train") == every[:8]


def test_the_real_envpool_keeps_the_contract_and_resumes():
    def collector():
        envs = outrider.make_envs("CartPole-v1", 4, backend="envpool", max_episode_steps=20)
        return Collector(envs, RandomPolicy(envs.spec.action), None)

    original, restored = collector(), collector()
    rollout = original.collect(200)
    state, reached = rollout.acted_obs["obs"], rollout.next_obs["obs"]
    assert np.allclose(reached[..., 0], state[..., 0] + 0.02 * state[..., 1], atol=1e-6)  # CartPole's own law
    assert (rollout.reward == 1).all() and 0 < rollout.terminal.sum() < rollout.last.sum()
    restore(original, restored)
    actions = np.zeros(4, np.int64)
    assert np.array_equal(original.envs.step(actions).obs["obs"], restored.envs.step(actions).obs["obs"])
    with pytest.raises(outrider.InputError, match="whole numbers from 0"):
        original.envs.step(actions + 2)


def test_an_environment_that_ignores_its_seed_resumes_inexactly():
    original, restored = (
        Collector(e := outrider.make_envs(world("Unseeded"), 3), RandomPolicy(e.spec.action), None) for _ in "ab"
    )
    original.collect(7)
    with pytest.raises(InexactResume, match="does not repeat"):
        restore(original, restored)
    assert restored.collect(3).first[0].all()
