"""The method `sac`."""

from dataclasses import dataclass

from outrider.config import Method
from outrider.core.settings import group
from outrider.core.spec import Spec
from outrider.exploration.epsilon_greedy import ExploreSettings
from outrider.learners.sac import SAC, SACSettings
from outrider.methods.offpolicy import loops
from outrider.methods.offpolicy.settings import OffPolicyConfig
from outrider.policies.sac_networks import Critics, SACNetworkSettings, SquashedPolicy
from outrider.runtime.run import Result, Run


@dataclass(frozen=True)
class SACConfig(OffPolicyConfig):
    explore: ExploreSettings = group(ExploreSettings(epsilon=0.0, final_epsilon=0.0), "random actions")
    net: SACNetworkSettings = group(SACNetworkSettings(hidden=(256, 256), activation="relu"), "actor and critics")
    sac: SACSettings = group(SACSettings(), "the update")


def make_policy(config: SACConfig, spec: Spec) -> SquashedPolicy:
    return SquashedPolicy(spec, config.net)


def train(config: SACConfig, run: Run) -> Result:
    def build(spec: Spec) -> loops.Parts:
        policy = make_policy(config, spec).to(run.device)
        learner = SAC(policy, Critics(spec, config.net).to(run.device), config.sac, loops.compiler(config, run, spec))
        return loops.Parts(policy, learner, config.sac, explores_greedily=False)

    return loops.train(config, run, build)


METHOD = Method(SACConfig, train, make_policy)
