import numpy as np
import pytest
import torch

from outrider.core.protocols import Decision
from outrider.core.spec import ActionSpec
from outrider.core.step import Step
from outrider.exploration.action_noise import ActionNoise, NoiseSettings
from outrider.exploration.epsilon_greedy import EpsilonGreedy, ExploreSettings

SPECS = [
    ActionSpec("discrete", (3,)),
    ActionSpec("multi_discrete", (2, 3)),
    ActionSpec("multi_binary", (2, 2)),
    ActionSpec("box", low=(-1.0,), high=(3.0,)),
]
COUNT = 200


class RemembersItsAction:
    def __init__(self, spec):
        self.spec = spec

    def initial(self, count):
        return {"action": torch.zeros(count)}

    def act(self, carry, step, rng):
        action = np.zeros((COUNT, *self.spec.shape), self.spec.dtype)
        return Decision(action, self.record_action(carry, action), {})

    def record_action(self, carry, action):
        return {"action": torch.tensor(action)}


@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec.kind)
def test_every_explorer_changes_actions_and_tells_the_policy(spec):
    policy = RemembersItsAction(spec)
    step = Step.start({"obs": np.zeros((COUNT, 1), np.float32)})
    for explorer in (
        ActionNoise(policy, spec, NoiseSettings(), horizon=10),
        EpsilonGreedy(policy, spec, COUNT, ExploreSettings(random_steps=0, epsilon=0.5), greedy=True),
    ):
        action, carry, _ = explorer.act(explorer.initial(COUNT), step, np.random.default_rng(0))
        assert action.any() and np.array_equal(carry["action"], action)
