"""The user's own `VectorEnv`, in each mode of autoreset."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, vector

import outrider
from outrider.cli.main import main
from tests.envs.quizzes import Quiz
from tests.support import assert_same_run, record, tiny

MODES = ["NextStep", "SameStep", "Disabled", "opaque"]


class Counter(gym.Env):
    """It shows its step and its episode's length, and pays the step. An odd length ends in a time limit."""

    observation_space = spaces.Box(0, 9, (2,))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.float32([0, self.np_random.integers(2, 6)])
        return self.state, {"action_mask": self.mask()}

    def step(self, action):
        assert self.mask()[action]
        self.state[0] += 1
        time, length = self.state
        is_over = time == length
        info = {"action_mask": self.mask(), "success": is_over and length == 4}
        return self.state, time, is_over and not length % 2, is_over and length % 2 == 1, info

    def mask(self):
        return np.arange(3) != self.state[0] % 3


class Opaque(vector.VectorEnv):
    """As a simulator that steps all its slots in one call: it cannot reset one alone."""

    def __init__(self, inner):
        vars(self).update({name: getattr(inner, name) for name in ("num_envs", "metadata", "action_space", "step")})
        self.single_observation_space, self.single_action_space = Counter.observation_space, Counter.action_space
        self.inner = inner

    def reset(self, *, seed=None, options=None):
        return self.inner.reset(seed=seed)


def counters(mode="NextStep", size=3):
    envs = vector.SyncVectorEnv([Counter] * size, copy=False, autoreset_mode="NextStep" if mode == "opaque" else mode)
    return Opaque(envs) if mode == "opaque" else envs


def quizzes():
    return vector.SyncVectorEnv([Quiz] * 8)


def cartpoles(num_envs):
    return gym.make_vec("CartPole-v1", num_envs, "vector_entry_point")


@pytest.mark.parametrize("count", [1, 3, 7])
@pytest.mark.parametrize("mode", MODES)
def test_every_step_is_where_it_belongs(mode, count):
    envs = outrider.make_envs(counters, count, kwargs={"mode": mode})
    before, ends = envs.reset(), 0
    for _ in range(30):
        step = envs.step(before.obs["action_mask"].argmax(1))
        (time, length), reached = before.obs["obs"].T, step.next_obs()["obs"]
        waits = time == length
        assert not waits.any() or mode == "opaque"
        assert np.array_equal(reached, np.stack([time + ~waits, length], 1))
        assert np.array_equal(step.reward, np.where(waits, 0, time + 1))
        assert np.array_equal(step.last, waits if mode == "opaque" else time + 1 == length)
        assert np.array_equal(step.terminal, step.last & (length % 2 == 0))
        assert not step.obs["obs"][step.first, 0].any()
        before, ends = step, ends + step.last.sum()
    assert ends >= 5 * count


@pytest.mark.parametrize("mode", MODES)
def test_scores_are_those_of_the_episodes_themselves(mode):
    def first_legal(observation):
        return int(observation[0] % 3 == 0)

    score = outrider.evaluate(first_legal, env=counters, episodes=400, **{"env.kwargs.mode": mode})["eval"]["test"]
    assert score["length_mean"] == pytest.approx(3.5, abs=0.2) and score["return_mean"] == pytest.approx(8.5, abs=0.7)
    assert score["success_rate"] == pytest.approx(0.25, abs=0.07)


@pytest.mark.parametrize("env", [counters, cartpoles])
def test_a_resume_is_exact_until_it_would_take_too_long(env):
    for out, steps in (("whole", 64), ("parts", 32), ("parts", 64)):
        tiny(env=env, out=out, steps=steps, **{"log.every": 32})
    assert_same_run("whole", "parts")
    for steps in (32, 64):
        tiny(env=env, out="late", steps=steps, **{"env.resume_seconds": 0})
    assert "env.resume_seconds" in record("late")["resumes"][-1]["reason"]


def test_a_fixed_batch_of_bandits_is_learnt_and_the_run_says_how_it_resumes(capfd):
    command = ["train", "ppo", "--env", f"{__file__}:quizzes", "--steps=6144", "--env.count=12", "--eval.greedy"]
    assert main([*command, "--compile=false"]) == 0
    said = capfd.readouterr().out
    assert "test: return 4.00" in said and "A resume replays" in said and "4 of its slots idle" in said


def test_what_cannot_be_done_with_one_is_refused():
    with pytest.raises(outrider.InputError, match=r"env\.wrappers is for single environments"):
        outrider.make_envs(counters, wrappers=["TimeAwareObservation"])
    with pytest.raises(outrider.InputError, match="NormalizeObservation cannot be kept"):
        outrider.make_envs(lambda: gym.wrappers.vector.NormalizeObservation(cartpoles(2)))
