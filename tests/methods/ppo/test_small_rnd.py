"""What the default of `rnd` makes of a task's rewards."""

import gymnasium
import pytest

from outrider import registry


class Toll(gymnasium.Env):
    """Every step costs, but for those of these numbers, which pay."""

    observation_space = gymnasium.spaces.Discrete(2)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, paid):
        self.paid = paid
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        self.steps += 1
        return 0, 9.0 if self.steps in self.paid else -1.0, False, self.steps % 10 == 0, {}


@pytest.mark.parametrize(("paid", "task_leads"), [([], False), ([500], False), ([500, 900], True), ([5], True)])
def test_the_bonus_leads_only_where_random_play_is_hardly_ever_paid(paid, task_leads):
    settings = {"env": {"id": f"{__file__}:Toll", "kwargs": {"paid": paid}}, "steps": 25_000}
    config = registry.configure("rnd", settings=settings)
    assert (config.ppo.reward_weight > config.bonus.weight) == task_leads
