"""A combination lock with sub-goals, as a user would write them."""

import gymnasium as gym
import numpy as np

from outrider import SubGoal, SymbolicMove

CODE = [1, 0, 0, 1, 1, 1, 0, 1, 0, 0, 1, 0, 1, 1, 0]


class Lock(gym.Env):
    """A wrong digit costs a life and starts over. A third action waits."""

    action_space = gym.spaces.Discrete(3)

    def __init__(self, length=15, pictures=False):
        self.length, self.pictures = length, pictures
        self.observation_space = (
            gym.spaces.Box(0, 255, (4, 4), np.uint8) if pictures else gym.spaces.Box(0, 1, (16,), np.float32)
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.lives = options["state"].tolist() if options else (0, 3)
        return self.observe()

    def step(self, action):
        if action != 2:
            is_right = action == CODE[self.place]
            self.place, self.lives = (self.place + 1) * is_right, self.lives - (not is_right)
        observation, info = self.observe()
        is_open = self.place == self.length
        return observation, float(is_open), is_open or not self.lives, False, info | {"success": is_open}

    def observe(self):
        row = np.eye(16, dtype=np.float32)[self.place]
        shown = (255 * row).astype(np.uint8).reshape(4, 4) if self.pictures else row
        return shown, {"place": self.place, "lives": self.lives, "cell": self.place}

    def save_state(self):
        return np.array([self.place, self.lives])


class Dial(Lock):
    """The same with a Box: the dial's two sides are the digits, and its middle waits."""

    action_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def step(self, action):
        return super().step(int(action[0] > 0) if abs(action[0]) > 0.2 else 2)


def at(place):
    return SubGoal(f"place {place}", lambda step: step.info["place"] == place)


EVERY_THIRD = [at(place) for place in range(3, 16, 3)]
SHORT = [at(2), at(4), at(6)]
THE_END = [at(15)]

SHORTCUT = [SymbolicMove("start", "end"), SymbolicMove("start", "a", "place 2"), SymbolicMove("a", "b", "place 4")]
SHORTCUT += [SymbolicMove("b", "end", "place 6", reward=100)]

EMPTY, TWINS, WORDS = [], [at(1), at(1)], ["key", "door"]
ONE_VERDICT = [SubGoal("any", lambda step: True)]
MISREAD = [SubGoal("gold", lambda step: step.info["gold"] > 0)]
