import time
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest

import outrider
from outrider.core.errors import EnvError, InputError, NonFiniteError
from tests.support import world
from tests.worlds import NUMBERS, Constant


def play(env, **settings):
    with closing(outrider.make_envs(env, 2, **settings)) as envs:
        envs.reset()
        for _ in range(60):
            envs.step(np.zeros(2, np.int64))


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ("nan", NonFiniteError, "observation 'obs' of environment 0 is nan at its step 49"),
        ("nan_reward", NonFiniteError, "reward of environment 0 is nan at its step 49"),
        ("shape", InputError, r"'obs' is float64 of shape \(3,\), but its space declares shape \(2,\)"),
        ("three_values", InputError, "returned 3 values"),
        ("two_rewards", InputError, "reward must be one number"),
    ],
)
def test_a_broken_environment_is_stopped_where_it_breaks(fault, error, message):
    with pytest.raises(error, match=message):
        play(world("Faulty"), kwargs={"fault": fault, "at": 49})


def test_a_nan_in_a_final_observation_is_found_too():
    with pytest.raises(NonFiniteError, match="final observation 'obs' of environment 0 is nan at its step 50"):
        play(world("Faulty"), kwargs={"fault": "nan", "at": 50})


@pytest.mark.parametrize(
    ("fault", "message"),
    [("raise", r"(?s)worlds\.py.*the simulator fell over"), ("exit", "died with exit status 3"), ("hang", "no answer")],
)
def test_a_failing_worker_stops_the_run(fault, message):
    with pytest.raises(EnvError, match=message):
        play(world("Faulty"), kwargs={"fault": fault}, workers=1, timeout=2 if fault == "hang" else 60)


def test_a_hang_in_this_process_is_stopped_and_placed_but_an_idle_batch_is_not():
    with pytest.raises(EnvError, match=r"no answer.*worlds\.py, line"):
        play(world("Faulty"), kwargs={"fault": "hang"}, timeout=0.3)
    with closing(outrider.make_envs(world("Constant"), 1, timeout=0.3)) as envs:
        envs.reset()
        time.sleep(0.6)
        assert envs.step(np.zeros(1, np.int64)).reward == 1


class MissingKey(Constant):
    observation_space = gym.spaces.Dict(here=NUMBERS, gone=NUMBERS)

    def reset(self, **arguments):
        return {"here": np.zeros(2)}, {}


class OutOfRange(Constant):
    observation_space = gym.spaces.Discrete(3)

    def reset(self, **arguments):
        return 3, {}


class OldReset(Constant):
    def reset(self, **arguments):
        return np.zeros(2)


SHARED = Constant()


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (MissingKey, {}, "lacks 'gone'"),
        (OutOfRange, {}, "outside its declared space"),
        (OldReset, {}, "reset must return two values"),
        (lambda: SHARED, {}, "same environment every time"),
        (lambda: [SHARED], {}, "returned a list, not a gymnasium.Env"),
        ("CartPol-v1", {}, "Did you mean 'CartPole-v1'"),
        ("CartPole-v1", {"kwargs": {"colour": 1}}, "refuses env.kwargs"),
        ("ALE/Pongg-v5", {}, "Did you mean 'pong'"),
        ("nowhere.py:make", {}, "no Python file"),
        ("no_such_package:make", {}, "Cannot import no_such_package"),
        (world("Countr"), {}, "Did you mean 'Counter'"),
        (world("Faulty"), {}, "missing a required argument: 'fault'"),
        (world("Counter"), {"backend": "envpool"}, "only its own environments"),
        ("MiniGrid-MultiRoom-N4-S5-v0", {"backend": "envpool"}, "walls the goal off"),
        (world("Masked"), {"kwargs": {"legal": 0}}, "mask is empty"),
    ],
)
def test_a_bad_environment_is_refused_with_its_cause(env, settings, message):
    with pytest.raises(InputError, match=message):
        play(env, **settings)
