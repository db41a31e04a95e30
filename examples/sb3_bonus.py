"""Stable-Baselines3's PPO on a ladder, with one of our bonuses and without: python examples/sb3_bonus.py [SEED ...]"""

import sys

import gymnasium as gym
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import outrider

RUNGS = 12


class Ladder(gym.Env):
    """Only one of three actions climbs, and the others fall to the ground. The top pays."""

    observation_space = spaces.Discrete(RUNGS + 1)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.rung = self.steps = 0
        return 0, {}

    def step(self, action):
        self.rung = self.rung + 1 if action == self.rung % 3 else 0
        self.steps += 1
        return self.rung, 10.0 * (self.rung == RUNGS), self.rung == RUNGS, self.steps == 20, {}


def learnt_return(has_bonus, seed):
    envs = make_vec_env(Ladder, 16)
    if has_bonus:
        envs = outrider.with_bonus(envs, "rnd", seed=seed)
    model = PPO("MlpPolicy", envs, n_steps=20, batch_size=320, n_epochs=4, learning_rate=5e-3, ent_coef=0.02, seed=seed)
    return evaluate_policy(model.learn(16_000), make_vec_env(Ladder), 1)[0]


if __name__ == "__main__":
    torch.set_num_threads(1)
    for seed in map(int, sys.argv[1:] or [0]):
        print(f"seed {seed}: {learnt_return(True, seed):.0f} with the bonus, {learnt_return(False, seed):.0f} without")
