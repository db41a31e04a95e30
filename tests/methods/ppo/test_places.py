"""Counting the places that training visits."""

import gymnasium
import numpy as np
import pytest

import outrider

SMALL = {"ppo": {"rollout_steps": 4, "minibatches": 1, "epochs": 1}, "env.count": 2, "eval.episodes": 1, "quiet": True}


class Ring(gymnasium.Env):
    """Each step leads on to the next of six places, whatever the action."""

    observation_space = gymnasium.spaces.Discrete(6)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return 0, {"place": np.zeros(2)}

    def step(self, action):
        self.steps += 1
        place = self.steps % 6
        return place, 0.0, False, self.steps == 50, {"place": np.array(divmod(place, 3), float)}


def test_places_are_counted_once_and_survive_a_resume(tmp_path):
    settings = {"env": f"{__file__}:Ring", "count_places": True, "out": tmp_path / "run"} | SMALL
    assert [outrider.train("ppo", steps=steps, **settings)["places"] for steps in (8, 16)] == [4, 6]


def test_an_environment_without_places_is_refused():
    with pytest.raises(outrider.InputError, match="info\\['place'\\]"):
        outrider.train("ppo", env="CartPole-v1", steps=8, count_places=True, **SMALL)


@pytest.mark.parametrize("backend", ["gymnasium", "envpool"])
def test_a_place_in_montezuma_is_the_room_and_the_players_position(backend):
    envs = outrider.make_envs("ALE/MontezumaRevenge-v5", 1, backend=backend, atari={"sticky": 0})
    envs.reset()
    still, _, moved = (envs.step(np.array([action])).facts["place"][0].tolist() for action in (0, 3, 3))
    envs.close()
    assert still == [1, 77, 235] and moved[::2] == [1, 235] and moved[1] > 77


def test_without_a_place_the_positions_are_counted():
    sea = {"env": "DeepSea", "env.kwargs.size": 2, "count_places": True}
    assert outrider.train("ppo", steps=128, **sea, **SMALL)["places"] == 4  # two columns after each of two steps
