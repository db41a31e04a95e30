"""Stable-Baselines3's PPO on MountainCar, with one of our bonuses and without: python examples/sb3_bonus.py [SEED]"""

import sys

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

import outrider

STEPS = 100_000


def cars(count, seed):
    """With the usual 999 steps, PPO's own noise finds the flag. With 300, it learns to stand still."""
    return make_vec_env("MountainCarContinuous-v0", count, seed, env_kwargs={"max_episode_steps": 300})


def mean_return(has_bonus, seed):
    envs = cars(16, seed)
    if has_bonus:
        envs = outrider.with_bonus(envs, "rnd", seed=seed, anneal_steps=STEPS)
    envs = VecNormalize(envs, norm_reward=False)
    model = PPO("MlpPolicy", envs, n_steps=128, batch_size=256, seed=seed).learn(STEPS)
    test = VecNormalize(cars(10, seed + 1_000), training=False)
    test.obs_rms = envs.obs_rms
    return evaluate_policy(model, test, 20)[0]


if __name__ == "__main__":
    torch.set_num_threads(1)
    seed = int(sys.argv[1]) if len(sys.argv) > 1 else 0
    print(f"with the bonus {mean_return(True, seed):.1f}, without {mean_return(False, seed):.1f}")
