"""A wrapper that needs an array."""

import gymnasium as gym
import numpy as np
import pytest

import outrider


class Weighted(gym.RewardWrapper):
    def __init__(self, env, weight: np.ndarray | None = None, plain=None):
        super().__init__(env)
        self.weight = weight if plain is None else plain

    def reward(self, reward):
        return self.weight.sum() * reward


@pytest.mark.parametrize("arguments", ["[1, 2.5]", "weight=(1, 2.5)", "plain=array([1, 2.5])"])
def test_a_list_becomes_one_where_it_is_annotated_or_written_so(arguments):
    envs = outrider.make_envs("CartPole-v1", 1, wrappers=f"{__file__}:Weighted({arguments})")
    envs.reset()
    assert envs.step(np.zeros(1, int)).reward == 3.5


def test_no_other_call_is_made():
    with pytest.raises(outrider.InputError, match="plain values"):
        outrider.make_envs("CartPole-v1", 1, wrappers=f"{__file__}:Weighted(array(print(1)))")
