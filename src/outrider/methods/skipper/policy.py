"""Acting: a planner names a target now and then, and the estimators head for it."""

import hashlib
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from outrider.core.protocols import Carry, Decision
from outrider.core.spec import Spec
from outrider.core.step import Arrays, Step, select
from outrider.exploration.epsilon_greedy import EpsilonGreedy
from outrider.methods.skipper import drawing
from outrider.methods.skipper.estimators import Estimators
from outrider.methods.skipper.generator import Generator
from outrider.methods.skipper.graphs import features_of
from outrider.methods.skipper.settings import PlanningConfig
from outrider.methods.skipper.state_spaces import state_space
from outrider.nets.layers import Module, array
from outrider.viz.mind import Mind

Streams = Sequence[np.random.Generator]
NONE = -1


class PlanningPolicy(Module):
    """What Skipper and LEAP share. All that it knows of a task it reads from the observation.

    The carry holds states: the plan's `vertices` (where it was made, the checkpoints, the goal), the `target` and
    the checkpoint last `visited`; and the steps since the plan (`timer`) and since the episode began (`age`).
    """

    def __init__(self, config: PlanningConfig, spec: Spec, vertices: int, every: int, with_reward: bool) -> None:
        super().__init__()
        self.space = state_space(config, spec)
        self._vertices = vertices
        self._every = every
        self.estimators = Estimators(self.space.entry, self.space.actions, config.net, with_reward)
        self.generator = None if config.generator.kind == "oracle" else Generator(self.space, config.generator)

    def plan(self, memory: Arrays, contexts: np.ndarray, states: np.ndarray, streams: Streams) -> None:
        """Sets `vertices` and `target` in the memory of these slots. A target of NONE asks for a random action."""
        raise NotImplementedError

    def sketch(self, contexts: np.ndarray, vertices: np.ndarray, target: int) -> drawing.Sketch:
        """One slot's plan, for the video."""
        raise NotImplementedError

    def initial(self, count: int) -> Carry:
        carry = {name: torch.full((count,), NONE) for name in ("target", "visited", "timer", "age")}
        return carry | {"vertices": torch.full((count, self._vertices), NONE)}

    def act(self, carry: Carry, step: Step, rng: np.random.Generator | None) -> Decision:
        count = len(step.first)
        is_random = np.zeros(count, bool) if rng is None else rng.random(count) < self.estimators.settings.epsilon
        return self.act_unless(is_random, carry, step, rng)

    def act_unless(self, is_random: np.ndarray, carry: Carry, step: Step, rng: np.random.Generator | None) -> Decision:
        """A slot that acts at random does not plan now, and plans at its next greedy step."""
        memory = {name: tensor.numpy().copy() for name, tensor in carry.items()}
        for part in memory.values():
            part[step.first] = NONE
        memory["age"] += 1
        memory["timer"] += 1
        memory["target"][is_random] = NONE
        contexts, states = self.space.split(step.obs)
        target = memory["target"]

        def streams(slots: np.ndarray) -> Streams:
            if rng:
                return [rng] * np.count_nonzero(slots)
            return list(map(_stream_of, self.space.draw(contexts[slots], states[slots]), memory["age"][slots]))

        has_arrived = (memory["vertices"][:, 1:] == states[:, None]).any(1) & (states != memory["visited"])
        memory["visited"][has_arrived] = states[has_arrived]
        is_due = ~is_random & (has_arrived | (target == NONE) | (target == states) | (memory["timer"] >= self._every))
        if is_due.any():
            planning = select(memory, is_due)
            self.plan(planning, contexts[is_due], states[is_due], streams(is_due))
            for name, part in planning.items():
                memory[name][is_due] = part
            memory["timer"][is_due] = 0
        action = np.full(len(states), NONE)
        if (aims := target != NONE).any():
            q_values = self.q_values(contexts[aims], states[aims], target[aims])
            action[aims] = np.where(np.isfinite(q_values).any(-1), q_values.argmax(-1), NONE)
        lost = action == NONE
        if rng is None:
            action[lost] = [stream.integers(self.space.actions) for stream in streams(lost)]
        else:
            action[lost] = rng.integers(self.space.actions, size=lost.sum())
        return Decision(action, {name: torch.from_numpy(part) for name, part in memory.items()}, {})

    @torch.no_grad()
    def q_values(self, contexts: np.ndarray, states: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """How good each action is for reaching the target, [B, actions]."""
        estimators = self.estimators
        features = features_of(estimators, self.space, np.concatenate([contexts, contexts]), np.append(states, targets))
        return array(estimators.q_values(estimators.heads[estimators.guide](*features.chunk(2))))

    def explain(self, carry: Carry, step: Step, decision: Decision) -> Mind:
        contexts, states = self.space.split(step.obs)
        space = self.space
        vertices = decision.carry["vertices"].numpy()
        target = decision.carry["target"].numpy()
        if target[0] == NONE:
            return Mind({"target": "none"})
        sketch = self.sketch(contexts, vertices, int(target[0]))
        place = (
            "the goal" if target == space.goal(contexts) else str(divmod(int(space.cell(target)[0]), space.shape[1]))
        )
        facts: dict[str, str | float] = {"target": place, "plan's age": int(decision.carry["timer"][0])}
        title = self.estimators.settings.policy.replace("distance", "minus distance")
        bars = {f"{title} to the target": self.q_values(contexts, states, target)[0]}
        return Mind(facts | sketch.facts, bars, partial(drawing.draw, space=space, sketch=sketch))


def _stream_of(grid: np.ndarray, age: int) -> np.random.Generator:
    """A greedy policy still needs chance, for its codes. This makes its play a function of what it has seen."""
    return np.random.default_rng([int.from_bytes(hashlib.blake2b(grid.tobytes(), digest_size=8).digest()), age])


class PlanningExplorer(EpsilonGreedy):
    """A plan costs far more than a step, so none is made for a slot that acts at random."""

    _policy: PlanningPolicy

    def _ask_policy(self, carry: Carry, step: Step, rng: np.random.Generator, is_random: np.ndarray) -> Decision:
        return self._policy.act_unless(is_random, carry, step, rng)
