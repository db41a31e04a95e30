"""All that acts: a controller for each sub-goal, under an order or a network that names the next one."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from outrider.core.errors import InputError
from outrider.core.protocols import Carry, Decision
from outrider.core.spec import MASK, ActionSpec, Spec
from outrider.core.step import Arrays, Step, select
from outrider.methods.subgoals.goals import lives_of, reached_or_died
from outrider.methods.subgoals.sets import find_goals
from outrider.methods.subgoals.settings import SubgoalsConfig
from outrider.nets.layers import Module, array
from outrider.policies.q_network import QPolicy
from outrider.policies.sac_networks import SquashedPolicy
from outrider.viz.mind import Mind

ControllerPolicy = QPolicy | SquashedPolicy
_CARRIED = ("goal", "place", "age", "lives", "tries")


class Hierarchy(Module):
    """An order goes on after a success, tries again after a timeout and starts over after a death.

    A `chooser` is asked after each of the three.
    """

    order: Tensor
    """Sub-goals by number, padded with -1. The planner rewrites it."""

    def __init__(self, config: SubgoalsConfig, spec: Spec) -> None:
        super().__init__()
        if spec.action.kind not in ("discrete", "box"):
            raise InputError(f"subgoals needs Discrete or Box actions, and these are {spec.action.kind}.")
        self.goals = find_goals(config.goals)
        self.spec = spec
        self._config = config
        count = len(self.goals)
        make_controller = SquashedPolicy if spec.action.kind == "box" else QPolicy
        self._controllers: list[ControllerPolicy] = [make_controller(spec, config.net) for _ in self.goals]
        self.controllers = nn.ModuleList(self._controllers)
        obs = {key: replace(entry, frames=1) for key, entry in spec.obs.items()}
        self.high_spec = Spec(obs, ActionSpec("discrete", (count,)))
        """Decisions are far apart, so their stacks of frames are stored whole."""
        net = config.net if config.high == "hdqn" else replace(config.net, dueling=False, atoms=0, epsilon=0.0)
        self.chooser = QPolicy(self.high_spec, net) if config.high in ("hdqn", "dagger") else None
        self.register_buffer("order", torch.empty(max(count, config.planner.horizon), dtype=torch.int64))
        self.follow(list(range(count)))

    def follow(self, order: list[int]) -> None:
        self.order.copy_(torch.tensor(order + [-1] * (len(self.order) - len(order))))

    def controller(self, goal: int) -> ControllerPolicy:
        return self._controllers[goal]

    def initial(self, count: int) -> Carry:
        return {name: torch.zeros(count, dtype=torch.int64) for name in _CARRIED}

    def act(self, carry: Carry, step: Step, rng: np.random.Generator | None) -> Decision:
        goal, place, age, lives, tries = (carry[name].numpy() for name in _CARRIED)
        reached, died = np.zeros((2, len(goal)), bool)
        for index in np.unique(goal[~step.first]).tolist():
            ours = (goal == index) & ~step.first
            reached[ours], died[ours] = (verdict[ours] for verdict in reached_or_died(self.goals[index], step, lives))
        begins = step.first | reached | died | (age >= self._config.allowance)
        if begins.any():
            order = array(self.order[self.order >= 0])
            place = np.where(step.first | died, 0, np.minimum(place + reached, len(order) - 1))
            named = self.chooser.act({}, decision_at(step), rng).action if self.chooser else order[place]
            tries = np.where(begins, np.where((named == goal) & ~step.first, tries + 1, 1), tries)
            goal = np.where(begins, named, goal)
            age = age * ~begins
        obs = self.seen(step.obs, age)
        action = np.zeros((len(goal), *self.spec.action.shape), self.spec.action.dtype)
        for index in np.unique(goal).tolist():
            ours = goal == index
            action[ours] = self._controllers[index].act({}, Step.start(select(obs, ours)), rng).action
        carried = goal, place, age + 1, lives_of(step), tries
        return Decision(action, dict(zip(_CARRIED, map(torch.from_numpy, carried), strict=True)), {})

    def explain(self, carry: Carry, step: Step, decision: Decision) -> Mind:
        goal, age, tries = (int(decision.carry[name]) for name in ("goal", "age", "tries"))
        seen = Step.start(self.seen(step.obs, np.array([age - 1])))
        mind = self._controllers[goal].explain({}, seen, decision)
        name = self.goals[goal].name
        left = self._config.allowance - age
        return replace(mind, facts={"sub-goal": name, "attempt at it": tries, "steps left": left, **mind.facts})

    def seen(self, obs: Arrays, age: np.ndarray) -> Arrays:
        """What a controller sees `age` steps into its attempt: no frame from before it, just as in its replay."""
        for key, entry in self.spec.obs.items():
            if entry.frames > 1 and age.min() < entry.frames - 1:
                frames = obs[key].reshape(*obs[key].shape[:3], entry.frames, -1).copy()
                for slot, oldest in enumerate((entry.frames - 1 - age).clip(min=0).tolist()):
                    padding = frames[slot, ..., oldest, None, :] if self._config.env.padding == "repeat" else 0
                    frames[slot, ..., :oldest, :] = padding
                obs = obs | {key: frames.reshape(obs[key].shape)}
        return obs


def decision_at(step: Step) -> Step:
    """As a high level sees it: the mask is of actions, not of sub-goals."""
    return replace(step, obs={key: value for key, value in step.obs.items() if key != MASK})
