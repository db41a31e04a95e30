"""A plain function as a teacher or a baseline."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import outrider
from outrider import datasets
from outrider.cli.main import main

BALANCE = "def act(obs):\n    return int(obs[2] + obs[3] > 0)\n"


class Errand(gym.Env):
    """Nothing in it has our own layout."""

    observation_space = spaces.Dict(word=spaces.Text(9), place=spaces.Tuple([spaces.Discrete(3, start=4)]))
    action_space = spaces.Dict(choice=spaces.Discrete(3, start=4), force=spaces.Box(0, 9, (1,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = {"word": "x" * self.np_random.integers(1, 9), "place": (self.np_random.integers(4, 7),)}
        return self.shown, {}

    def step(self, action):
        is_right = action["choice"] == self.shown["place"][0] and action["force"] == len(self.shown["word"])
        return self.shown, float(np.all(is_right)), True, False, {}


def test_a_script_is_scored_and_recorded_from_the_command_line(capfd):
    Path("script.py").write_text(BALANCE)
    assert main(["eval", "script.py:act", "--env", "CartPole-v1", "--episodes=4", "--env.max_episode_steps=99"]) == 0
    assert "test: return 99.00" in capfd.readouterr().out
    more = ["--env.max_episode_steps=99", "--env.frames=2", "--env.backend=batched"]
    assert main(["data", "record", "script.py:act", "data", "--env", "CartPole-v1", "--episodes=3", *more]) == 0
    assert datasets.info("data")["return_mean"] == 99


def test_it_sees_the_environments_own_observation_and_gives_its_own_action():
    def act(observation):
        return {"choice": observation["place"][0], "force": [len(observation["word"])]}

    assert outrider.evaluate(act, env=Errand)["eval"]["test"]["return_mean"] == 1
    assert datasets.record(act, "data", env=Errand, episodes=9)["return_mean"] == 1


@pytest.mark.parametrize(("answer", "said"), [(2, "not one of"), (0.5, "not one of"), ((1, None), "first part")])
def test_an_answer_that_is_no_action_is_refused(answer, said):
    with pytest.raises(outrider.InputError, match=said):
        outrider.evaluate(lambda observation: answer, env="CartPole-v1")


def test_it_needs_an_environment():
    with pytest.raises(outrider.InputError, match="--env"):
        outrider.evaluate(lambda observation: 0)
