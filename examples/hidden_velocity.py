"""Pendulum with its angular velocity hidden, which only a policy with a memory can make up for.

outrider train sac --preset pendulum --env examples/hidden_velocity.py:pendulum --steps 16000 \
    --sac.anneal_updates 20000 --net.memory gru --net.memory.width 32 --net.memory.window 4 --net.memory.burn_in 3
"""

import gymnasium as gym
import numpy as np


def pendulum(render_mode=None):
    env = gym.make("Pendulum-v1", render_mode=render_mode)
    angle_only = gym.spaces.Box(-1, 1, (2,), np.float32)
    return gym.wrappers.TransformObservation(env, lambda obs: obs[:2], angle_only)
