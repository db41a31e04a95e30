"""The batched classic-control tasks are Gymnasium's, step for step."""

import gymnasium
import numpy as np
import pytest

import outrider
from outrider.collection.collector import Collector, RandomPolicy
from outrider.envs.backends.classic import PROBLEMS
from outrider.envs.wrappers.common import innermost


def pumping(name, state, rng):
    """Mostly pushes with the swing, so that goals, walls and speed limits are reached."""
    push = np.sign(state[3 if name == "Acrobot-v1" else 1]) if rng.random() < 0.8 else rng.integers(-1, 2)
    if name == "CartPole-v1":
        return int(push > 0)
    return np.array([2.5 * push * rng.random()], np.float32) if "Pend" in name or "Contin" in name else int(push + 1)


@pytest.mark.parametrize("name", PROBLEMS)
def test_every_step_equals_gymnasiums(name):
    envs, theirs = outrider.make_envs(name, 1, backend="batched"), gymnasium.make(name)
    ours, rng, ends = innermost(envs), np.random.default_rng(0), []
    step = envs.reset()
    for _ in range(1200):
        if step.first[0]:
            theirs.reset(seed=0)
        theirs.unwrapped.state = ours.states[0].copy()
        action = pumping(name, ours.states[0], rng)
        step = envs.step(np.array([action]))
        legal = action.clip(theirs.action_space.low, theirs.action_space.high) if np.ndim(action) else action
        obs, reward, terminated, truncated, _ = theirs.step(legal)
        np.testing.assert_allclose(step.next_obs()["obs"][0], obs, atol=1e-5)
        assert step.reward[0] == pytest.approx(reward, abs=1e-5)
        assert (step.terminal[0], step.last[0]) == (terminated, terminated or truncated)
        ends += [terminated] * int(step.last[0])
    assert ends and any(ends) == (name != "Pendulum-v1")


@pytest.mark.parametrize("name", PROBLEMS)
def test_starts_cover_gymnasiums_range(name):
    ours, env = outrider.make_envs(name, 1000, backend="batched").reset().obs["obs"], gymnasium.make(name)
    theirs = np.array([env.reset(seed=seed)[0] for seed in range(1000)])
    for quantile in (0, 0.5, 1):
        gap = np.abs(np.quantile(ours, quantile, axis=0) - np.quantile(theirs, quantile, axis=0))
        assert (gap <= 0.1 * np.ptp(theirs, axis=0)).all()


def test_a_restored_batch_goes_on_alike_and_seeds_differ():
    def collector(seed):
        envs = outrider.make_envs("CartPole-v1", 3, seed=seed, backend="batched", max_episode_steps=7)
        return Collector(envs, RandomPolicy(envs.spec.action), None)

    first, second = collector(0), collector(1)
    assert not np.array_equal(first.collect(10).obs["obs"], second.collect(10).obs["obs"])
    second.load_state_dict(first.state_dict())
    assert np.array_equal(first.collect(20).obs["obs"], second.collect(20).obs["obs"])


@pytest.mark.parametrize("name, settings", [("LunarLander-v3", {}), ("Pendulum-v1", {"kwargs": {"g": 1}})])
def test_what_it_has_no_copy_of_is_refused(name, settings):
    with pytest.raises(outrider.InputError, match=r"env\.backend gymnasium"):
        outrider.make_envs(name, backend="batched", **settings)
