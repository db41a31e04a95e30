"""What Skipper's two planners share: their settings, and the ablations."""

import numpy as np

from outrider.core.errors import InputError
from outrider.core.spec import Spec
from outrider.core.step import Arrays
from outrider.methods.skipper.graphs import is_deadly, oracle_of
from outrider.methods.skipper.policy import PlanningPolicy, Streams
from outrider.methods.skipper.settings import SkipperConfig

_ORACLE_ABLATIONS = ("optimal_plan", "optimal_policy", "prune_with_oracle")


class GraphPolicy(PlanningPolicy):
    def __init__(self, config: SkipperConfig, spec: Spec, vertices: int) -> None:
        self._settings = settings = config.plan
        super().__init__(config, spec, vertices, settings.every, with_reward=config.net.reward == "task")
        ablations = {f"plan.{name}": getattr(settings, name) for name in _ORACLE_ABLATIONS}
        ablations["generator.kind oracle"] = self.generator is None
        for name, is_on in ablations.items():
            if is_on and not self.space.has_oracle:
                raise InputError(f"{name} needs an oracle. Give {config.state_space} a move and an is_terminal.")

    def choose_targets(self, memory: Arrays, contexts: np.ndarray, states: np.ndarray, streams: Streams) -> None:
        """`plan`, where a graph is wanted."""
        raise NotImplementedError

    def plan(self, memory: Arrays, contexts: np.ndarray, states: np.ndarray, streams: Streams) -> None:
        if self._settings.always_select_goal:
            memory["vertices"][:, 0] = states
            memory["vertices"][:, -1] = memory["target"] = self.space.goal(contexts)
        else:
            self.choose_targets(memory, contexts, states, streams)

    def q_values(self, contexts: np.ndarray, states: np.ndarray, targets: np.ndarray) -> np.ndarray:
        if not self._settings.optimal_policy:
            return super().q_values(contexts, states, targets)
        slots = zip(contexts, states, targets, strict=True)
        return -np.stack([oracle_of(self.space, context).steps_by_action(*ends) for context, *ends in slots])

    def _true_states(self, context: np.ndarray, state: int) -> np.ndarray:
        kind = self._settings.true_states
        allowed = np.ones(self.space.states, bool)
        if kind.startswith("reachable"):
            allowed &= oracle_of(self.space, context).reachable(state)
        if kind in ("reachable", "not_lava"):
            allowed &= ~is_deadly(self.space, context[None])[0]
        return np.flatnonzero(allowed)
