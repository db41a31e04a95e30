"""DQN's learner on the native path or in torch, for every method that trains a `QPolicy`."""

from outrider.learners.dqn import DQN, DQNSettings
from outrider.native import coverage
from outrider.policies.q_network import QPolicy
from outrider.runtime.run import Run


def lacking(policy: QPolicy, settings: DQNSettings) -> coverage.Lacking:
    return {
        "a memory": policy.network.memory is not None,
        "histograms of values": policy.settings.atoms,
        "the conservative penalty": settings.cql,
    }


def is_native(policy: QPolicy, settings: DQNSettings, run: Run, updates: int) -> bool:
    return coverage.is_taken(policy, policy.spec, policy.settings, run, updates, lacking(policy, settings))


def native_dqn(policy: QPolicy, settings: DQNSettings) -> DQN:
    """Its kernels are loaded only by a run that uses them."""
    from outrider.native.dqn import NativeDQN

    return NativeDQN(policy, policy.spec, settings)
