"""The meta-controller of h-DQN (Kulkarni et al. 2016, arXiv 1604.06057): a second DQN, whose actions are sub-goals."""

from dataclasses import replace
from typing import Any

import numpy as np

from outrider.core.spec import Spec
from outrider.core.step import Arrays, Step
from outrider.exploration.epsilon_greedy import EpsilonGreedy
from outrider.learners.dqn import DQN
from outrider.methods.subgoals.high_levels import AttemptOutcome
from outrider.methods.subgoals.policy import decision_at
from outrider.methods.subgoals.settings import MetaSettings
from outrider.policies.q_network import QPolicy
from outrider.replay.ring import Ring
from outrider.replay.samplers import Uniform
from outrider.runtime.run import Run
from outrider.training.replay_trainer import ReplayTrainer


class MetaController:
    """One transition is a whole attempt, paid with the environment's rewards. A timeout only brings a new choice."""

    def __init__(self, chooser: QPolicy, spec: Spec, settings: MetaSettings, run: Run) -> None:
        self._chooser = chooser
        self._settings = settings
        self._run = run
        self._last_goal = spec.action.width - 1
        self._explorer = EpsilonGreedy(chooser, spec.action, 1, settings.explore, greedy=True)
        self.ring = Ring(spec, 1, settings.capacity)
        learner = DQN(chooser.network, settings.dqn)
        sampler = Uniform(self.ring, run.rng("decisions"))
        self._trainer = ReplayTrainer(learner, settings.dqn, self.ring, sampler, chooser.normaliser, run.device)
        self._parts: dict[str, Any] = {"explorer": self._explorer, "ring": self.ring, "learner": learner}
        self._obs: Arrays = {}
        self._is_first = True

    def choose(self, step: Step, place: int) -> int | None:
        self._obs = decision_at(step).obs
        self._is_first = place == 0
        return int(self._explorer.act({}, self._before(), self._run.rng("choices")).action[0])

    def observe_outcome(self, outcome: AttemptOutcome) -> bool:
        is_complete = outcome.reached and outcome.goal == self._last_goal
        terminal = outcome.step.terminal | outcome.died | is_complete
        last = outcome.step.last | terminal
        obs = outcome.step.next_obs()
        after = Step(obs, np.array([outcome.reward], np.float32), last, last, terminal, {}, obs if last[0] else {})
        self.ring.add(self._before(), np.array([outcome.goal]), after)
        self._chooser.normaliser.update(self._obs)
        if self._explorer.steps > self._settings.explore.random_steps:
            with self._run.timer("learning"):
                for _ in range(self._settings.updates):
                    self._trainer.update(self._explorer.steps)
            self._run.count(updates=self._settings.updates)
            self._run.log({f"high/{name}": value for name, value in self._trainer.take_metrics().items()})
        return not is_complete

    def end_episode(self) -> None:
        self._run.show({"high/epsilon": self._explorer.epsilon})

    def is_finished(self, controllers_are_mastered: bool, episodes_succeed: bool) -> bool:
        has_settled = self._explorer.epsilon <= self._settings.explore.final_epsilon + 1e-9
        return controllers_are_mastered and episodes_succeed and has_settled

    def state_dict(self) -> dict[str, Any]:
        parts = {name: part.state_dict() for name, part in self._parts.items()}
        return parts | {"obs": self._obs, "is_first": self._is_first}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts.items():
            part.load_state_dict(state[name])
        self._obs = state["obs"]
        self._is_first = state["is_first"]

    def _before(self) -> Step:
        first = np.array([self._is_first])
        return replace(Step.start(self._obs), first=first, last=first)
