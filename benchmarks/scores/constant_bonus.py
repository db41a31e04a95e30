"""The control for RND behind the episodic gate: the gate alone, with a bonus that is the same everywhere.

outrider train rnd --preset keycorridor --bonus benchmarks/scores/constant_bonus.py:Constant
"""

import numpy as np


class Constant:
    def __init__(self, spec, device):
        pass

    def observe(self, obs):
        pass

    def novelty(self, batch):
        return np.ones(len(batch.action), np.float32)

    def update(self, batch):
        return {}

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass
