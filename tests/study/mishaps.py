"""An environment that goes wrong in ways that only another process can survive."""

import os
import signal
from pathlib import Path

from gymnasium.envs.classic_control import CartPoleEnv


class Mishap(CartPoleEnv):
    def __init__(self, kind):
        super().__init__()
        self.kind, self.steps = kind, 0

    def step(self, action):
        self.steps += 1
        if self.steps == 40 and not Path(self.kind).exists():
            Path(self.kind).touch()  # each happens once
            print("about to go wrong")
            if self.kind == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise RuntimeError("the simulator fell over")
        return super().step(action)
