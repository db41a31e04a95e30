"""Pendulum with its angular velocity hidden, which only a policy with a memory can make up for.

outrider train sac --env examples/hidden_velocity.py:pendulum --net.memory gru
"""

import gymnasium as gym
import numpy as np


def pendulum(render_mode=None):
    env = gym.make("Pendulum-v1", render_mode=render_mode)
    angle_only = gym.spaces.Box(-1, 1, (2,), np.float32)
    return gym.wrappers.TransformObservation(env, lambda obs: obs[:2], angle_only)
