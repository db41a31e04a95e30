"""A plain Gymnasium environment whose episodes differ in length."""

import gymnasium as gym
from gymnasium import spaces


class Corridor(gym.Env):
    """One end of five cells pays 1, and the other nothing. Reaching either ends the episode, and so do six steps."""

    observation_space = spaces.Dict(cell=spaces.Discrete(5, start=-2))
    action_space = spaces.Discrete(2)
    max_steps = 6

    def draw_task(self, rng):
        self.goal = int(rng.choice([-2, 2]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 0
        self.steps = 0
        return {"cell": 0}, {}

    def step(self, action):
        self.cell += 2 * action - 1
        self.steps += 1
        return {"cell": self.cell}, float(self.cell == self.goal), abs(self.cell) == 2, self.steps == 6, {}


class PayingCorridor(Corridor):
    def __init__(self, wage=1.0):
        self.wage = wage

    def task_reward(self, observation, action, next_observation):
        assert next_observation["cell"] == observation["cell"] + 2 * action - 1, "no real step"
        return self.wage * (next_observation["cell"] == self.goal)
