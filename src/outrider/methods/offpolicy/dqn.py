"""The method `dqn`."""

from dataclasses import dataclass

from outrider.config import Method
from outrider.core.settings import group, setting
from outrider.core.spec import Spec
from outrider.learners.dqn import DQN, DQNSettings
from outrider.methods.offpolicy import loops
from outrider.methods.offpolicy.settings import OffPolicyConfig
from outrider.policies.q_network import QNetworkSettings, QPolicy
from outrider.runtime.run import Result, Run


@dataclass(frozen=True)
class DQNConfig(OffPolicyConfig):
    collect_steps: int = setting(4, "steps of each environment between rounds of updates", least=1)
    net: QNetworkSettings = group(QNetworkSettings(activation="relu"), "the Q-network")
    dqn: DQNSettings = group(DQNSettings(batch_size=64, lr=5e-4, max_grad_norm=10.0, tau=0.01), "the update")


def make_policy(config: DQNConfig, spec: Spec) -> QPolicy:
    return QPolicy(spec, config.net)


def train(config: DQNConfig, run: Run) -> Result:
    def build(spec: Spec) -> loops.Parts:
        policy = make_policy(config, spec).to(run.device)
        learner = DQN(policy.network, config.dqn, loops.compiler(config, run, spec))
        return loops.Parts(policy, learner, config.dqn, explores_greedily=True)

    return loops.train(config, run, build)


METHOD = Method(DQNConfig, train, make_policy)
