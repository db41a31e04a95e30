"""Goal environments as people write them, and as they miswrite them."""

import gymnasium as gym
import numpy as np


class Line(gym.Env):
    """A point is pushed along a line. Its functions take one pair of goals, and pushing has a cost in the info."""

    action_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, fault="", cost=0.0):
        self.fault = fault
        self.cost = cost
        place = gym.spaces.Box(-5, 5, (1,), np.float64)
        wider = gym.spaces.Box(-5, 5, (2,), np.float64)
        self.observation_space = gym.spaces.Dict(achieved_goal=place, desired_goal=wider if fault == "wide" else place)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = np.zeros(1)
        self.goal = self.np_random.uniform(-3, 3, self.observation_space["desired_goal"].shape)
        self.steps = 0
        return {"achieved_goal": self.place, "desired_goal": self.goal}, {}

    def step(self, action):
        self.place = (self.place + action).clip(-5, 5)
        self.steps += 1
        info = {"push": abs(float(action[0]))}
        reward = self.paid(self.place, self.goal, info) + (self.fault == "tip")
        return {"achieved_goal": self.place, "desired_goal": self.goal}, reward, False, self.steps == 8, info

    def paid(self, achieved, desired, info):
        return float(abs(achieved[0] - desired[0]) < 0.5) - (self.cost and self.cost * info["push"])

    def compute_reward(self, achieved_goal, desired_goal, info):
        return None if self.fault == "silent" else self.paid(achieved_goal, desired_goal, info)

    def compute_terminated(self, achieved_goal, desired_goal, info):
        """As PointMaze's, it gives one answer for a whole batch."""
        return bool(np.linalg.norm(achieved_goal - desired_goal) == 0)


class Unpaid(Line):
    compute_reward = None


class Curt(Line):
    def compute_reward(self, achieved_goal, desired_goal):
        return 0.0
