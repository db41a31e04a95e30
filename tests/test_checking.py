"""`outrider check`: each fault alone, and an environment without one."""

import json
import shlex

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import outrider
from outrider import checking, registry
from outrider.cli.main import main
from outrider.core import notes

ENV = f"{__file__}:Walk"
FAULTS = ["seed", "outside its space", "time limit", "never changes", "no reward"]


class Walk(gym.Env):
    observation_space = spaces.Box(-30, 30, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, fault=""):
        self.fault = fault

    def reset(self, *, seed=None, options=None):
        super().reset(seed=None if self.fault == "seed" else seed)
        self.time, self.place = 0, self.np_random.uniform(-1, 1)
        return self.show(), {}

    def step(self, action):
        self.time += 1
        self.place += action - 0.5
        is_over = self.time == 20
        is_terminal = is_over and self.fault in ("time limit", "shown")
        reward = 0.0 if self.fault == "no reward" else self.place
        return self.show(), reward, is_terminal, is_over and not is_terminal, {}

    def show(self):
        other = {"outside its space": 31 + abs(self.place), "never changes": 3, "shown": self.time}
        return np.float32([self.place, other.get(self.fault, self.np_random.random())])


@pytest.fixture(autouse=True)
def _briefly(monkeypatch):
    monkeypatch.setattr(checking, "_MOST_STEPS", 1_000)
    monkeypatch.setattr(checking, "_SECONDS", 60)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_found_alone_and_train_tells_of_it_too(fault, capfd):
    assert main(["check", ENV, "--env.kwargs.fault", fault, "--json"]) == 1
    [found] = json.loads(capfd.readouterr().out)["faults"]
    assert found["kind"] == fault
    told = []
    with notes.listening(told.append):
        registry.configure("ppo", settings={"env": ENV, "env.kwargs.fault": fault})
    assert found["remedy"] in "".join(told)


@pytest.mark.parametrize("env", [[ENV], [ENV, "--env.kwargs.fault", "shown"], ["Taxi-v4"], ["Pendulum-v1"]])
def test_a_sound_environment_passes_and_the_command_that_it_gets_runs(env, capfd):
    assert main(["check", *env]) == 0
    command = shlex.split(capfd.readouterr().out.splitlines()[-1])
    assert main([*command[1:], "--steps=1", "--eval.episodes=1", "--compile=false"]) == 0
    assert "outrider check" not in capfd.readouterr().out


def test_it_reports_what_random_play_gets():
    report = outrider.check(Walk)
    assert (report["episodes"], report["length"]["mean"], report["reward"]["share_paid"]) == (50, 20, 1)
    assert (
        report["scales"]["obs"]["narrowest_range"] == pytest.approx(1, abs=0.02) and abs(report["return"]["mean"]) < 15
    )


@pytest.mark.parametrize(
    ("env", "settings", "expected"),
    [
        ("MountainCar-v0", {}, "rnd --env MountainCar-v0"),
        ("CartPole-v1", {}, "ppo --env CartPole-v1"),
        ("MiniGrid-DoorKey-16x16-v0", {}, "rnd"),
        ("CartPole-v1", {"trial.attempts": 3}, "amago --env CartPole-v1 --env.trial.attempts 3"),
        (f"{__file__.rpartition('tests')[0]}examples/bit_flipping.py:BitFlipping", {}, "--hindsight future"),
    ],
)
def test_the_advice_follows_the_task(env, settings, expected):
    assert expected in outrider.check(env, **settings)["advice"]["command"]
