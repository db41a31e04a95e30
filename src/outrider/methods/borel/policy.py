"""An ordinary DQN or SAC policy that is shown the observation and the belief."""

import copy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from outrider.config import Method
from outrider.core.protocols import Carry, Decision
from outrider.core.spec import Spec
from outrider.core.step import Step
from outrider.learners.dqn import DQN
from outrider.learners.sac import SAC
from outrider.methods.borel.embeddings import as_read
from outrider.methods.borel.encoder import Encoder
from outrider.methods.borel.flat import Flat, as_observation, hyper_spec
from outrider.methods.borel.settings import BeliefConfig, NetSettings
from outrider.native.choice import dqn_agents
from outrider.nets.layers import Module, array, on_device, tensors
from outrider.nets.tracing import TracedStep
from outrider.policies.q_network import QNetworkSettings, QPolicy
from outrider.policies.sac_networks import SACNetworkSettings, SquashedPolicy
from outrider.runtime.run import Run
from outrider.training.agents import OffPolicyAgent, sac_agent
from outrider.training.learners import compiler_for, learner_factory
from outrider.viz.mind import Mind


class BeliefPolicy(Module):
    """The carry is the encoder's memory and the last action."""

    reads_reward = True

    def __init__(self, config: BeliefConfig, spec: Spec) -> None:
        super().__init__()
        self._flat = Flat(spec)
        spec = self._flat.spec
        self.encoder = Encoder(spec, config.model)
        self.spec = hyper_spec(spec, config.model.shown)
        net = config.net
        self.actor = (
            SquashedPolicy(self.spec, _sac_networks(net))
            if spec.action.kind == "box"
            else QPolicy(
                self.spec,
                QNetworkSettings(hidden=net.hidden, activation="relu", normalise=net.normalise, dueling=net.dueling),
            )
        )

    def initial(self, count: int) -> Carry:
        sizes = {"memory": self.encoder.width, "action": self.spec.action.width}
        return {name: torch.zeros(count, size, device=self.device) for name, size in sizes.items()}

    @torch.no_grad()
    def act(self, carry: Carry, step: Step, rng: np.random.Generator | None) -> Decision:
        rows = self._flat.rows(step.obs)
        seen = tensors({"obs": rows, "reward": step.reward, "goes_on": ~step.first[:, None]}, self.device)
        memory = self.encoder.advance(carry["memory"], carry["action"], seen["obs"], seen["reward"]) * seen["goes_on"]
        decision = self.actor.act({}, self._with_belief(step, rows, memory), rng)
        action = self._flat.own_actions(decision.action)
        return Decision(action, self.record_action({"memory": memory}, action), {})

    @torch.no_grad()
    def explain(self, carry: Carry, step: Step, decision: Decision) -> Mind:
        memory = decision.carry["memory"]
        seen = self._with_belief(step, self._flat.rows(step.obs), memory)
        mind = self.actor.explain({}, seen, decision._replace(action=self._flat.actions(decision.action)))
        mean, log_variance = array(self.encoder.belief(memory)).reshape(2, -1)
        bars = mind.bars if len(self._flat.own.action.sizes) < 2 else {}  # its choices are then combinations
        return replace(mind, bars=bars, belief=np.stack([mean, np.exp(log_variance / 2)]))

    def act_traced(self, carry: Carry, step: TracedStep) -> tuple[Tensor, Carry]:
        rows = self._flat.rows_traced(step.obs)
        previous_action = self._flat.read_actions_traced(step.previous_action)
        memory = self.encoder.advance(carry["memory"], previous_action, rows, step.reward) * ~step.first[:, None]
        hyper_state = torch.cat([rows, self.encoder.shown(memory, rows)], dim=1)
        seen = copy.copy(step)
        seen.obs = as_observation(hyper_state, self.spec)  # type: ignore[arg-type, assignment]
        action, _ = self.actor.act_traced({}, seen)
        return self._flat.own_actions_traced(action), {"memory": memory}

    def record_action(self, carry: Carry, action: np.ndarray) -> Carry:
        """The carry, had this action been taken."""
        read = as_read(self._flat.actions(action), self.spec.action)
        return carry | {"action": on_device(read, self.device)}

    def _with_belief(self, step: Step, rows: np.ndarray, memory: Tensor) -> Step:
        shown = self.encoder.shown(memory, on_device(rows, self.device))
        return replace(step, obs=as_observation(np.hstack([rows, array(shown)]), self.spec))


def make_agent(config: BeliefConfig, run: Run, method: Method, policy: BeliefPolicy, updates: int) -> OffPolicyAgent:
    """Its learner trains the actor alone: no RL gradient reaches the encoder."""
    actor = policy.actor
    if isinstance(actor, QPolicy):
        return dqn_agents(learner_factory(config, method, DQN), actor, config.dqn, run, updates)(actor)
    make = learner_factory(config, method, SAC)
    return sac_agent(make, config.sac, _sac_networks(config.net), compiler_for(make, run, updates), actor)


def _sac_networks(net: NetSettings) -> SACNetworkSettings:
    return SACNetworkSettings(hidden=net.hidden, activation="relu", normalise=net.normalise, critic_hidden=net.hidden)
