"""Planning on all that the generator can imagine, with short edges that count by their chance of arriving.

A planner seeks out the estimators' mistakes. A short edge lies within what both its ends see, so it has few.
"""

from typing import NamedTuple

import numpy as np
import torch

from outrider.core.protocols import Carry
from outrider.core.spec import Spec
from outrider.core.step import Arrays
from outrider.envs.states.space import cells_apart
from outrider.methods.skipper.drawing import Sketch
from outrider.methods.skipper.graph_policy import GraphPolicy
from outrider.methods.skipper.graphs import features_of, oracle_of
from outrider.methods.skipper.policy import NONE, Streams
from outrider.methods.skipper.settings import SkipperConfig
from outrider.nets.layers import array, on_device

_GROWING_PATIENCE = 1.5  # a lost episode then costs few graphs


class EdgeList(NamedTuple):
    """Of one graph. Reward and discount are both weighed by the chance of arriving."""

    source: np.ndarray
    target: np.ndarray
    reward: np.ndarray
    discount: np.ndarray

    def q(self, values: np.ndarray) -> np.ndarray:
        return self.reward + self.discount * values[self.target]


def solve(edges: EdgeList, vertices: int) -> tuple[np.ndarray, np.ndarray]:
    """Value iteration, v_i = max_j R_ij + discount_ij * v_j. Returns v, which is 0 without an edge, and the best j."""
    values = np.zeros(vertices, np.float32)
    for _ in range(vertices):
        before = values
        values = np.zeros_like(before)
        np.maximum.at(values, edges.source, q := edges.q(before))
        if np.array_equal(before, values):
            break
    onward = np.full(vertices, NONE)
    is_best = q == values[edges.source]
    onward[edges.source[is_best]] = edges.target[is_best]
    return values, onward


class DensePolicy(GraphPolicy):
    """The carry also holds the solved graph, as `values` and `onward`, so most plans only look their target up.

    `best` is the highest value that a plan has had, and `stalled` counts the plans since then. When that exceeds
    `patience`, the way to the target was a delusion, and the graph is solved again without it.
    """

    def __init__(self, config: SkipperConfig, spec: Spec) -> None:
        super().__init__(config, spec, config.plan.vertices)

    def initial(self, count: int) -> Carry:
        progress = {name: torch.zeros(count) for name in ("best", "stalled", "patience")}
        solved = {"values": torch.zeros(count, self._vertices), "onward": torch.full((count, self._vertices), NONE)}
        return super().initial(count) | progress | solved

    def choose_targets(self, memory: Arrays, contexts: np.ndarray, states: np.ndarray, streams: Streams) -> None:
        for slot, stream in enumerate(streams):
            one = {name: part[slot, ...] for name, part in memory.items()}
            self._keep_graph_current(one, contexts[slot], states[slot], stream)
            value, target = self._best_edge(one, contexts[slot])
            one["target"][...] = one["vertices"][target] if value > 0 else NONE
            one["stalled"][...] = 0 if value > one["best"] else one["stalled"] + 1
            one["best"][...] = max(value, one["best"])

    def sketch(self, contexts: np.ndarray, vertices: np.ndarray, target: int) -> Sketch:
        """Only the way is drawn, since the whole graph would cover the grid."""
        values, onward = solve(self._edges(contexts[0], vertices[0]), self._vertices)
        way = [0, int(np.flatnonzero(vertices[0] == target)[-1])]
        while values[way[-1]] > 0 and onward[way[-1]] not in way:
            way.append(int(onward[way[-1]]))
        facts = {"checkpoints": int((vertices != NONE).sum()) - 2, "plan's value": float(values[0])}
        return Sketch(vertices[0, way], np.zeros((0, 2), int), list(range(len(way))), facts)

    def _keep_graph_current(self, memory: Arrays, context: np.ndarray, state: int, rng: np.random.Generator) -> None:
        vertices = memory["vertices"]
        is_new = vertices[0] == NONE or self._settings.rebuild == "always"
        is_stuck = memory["stalled"] >= memory["patience"]
        if is_new:
            vertices[:] = self._all_checkpoints(context, state, rng)
            memory["patience"][...] = self._settings.max_edge
        elif is_stuck:
            vertices[1:-1][vertices[1:-1] == memory["target"]] = NONE
            memory["patience"][...] *= _GROWING_PATIENCE
        vertices[0] = state
        present = vertices != NONE
        vertices[present] = self.space.canonical(_repeated(context, present.sum()), vertices[present])
        if is_new or is_stuck:
            memory["values"][:], memory["onward"][:] = solve(self._edges(context, vertices), len(vertices))
            memory["best"][...] = -np.inf

    def _best_edge(self, memory: Arrays, context: np.ndarray) -> tuple[float, int]:
        """Its value and its end. Only a state that is no checkpoint needs new estimates."""
        vertices = memory["vertices"]
        values_here = memory["values"][1:] * (vertices[1:] == vertices[0])
        if values_here.any():
            return values_here.max(), memory["onward"][1 + values_here.argmax()]
        leaving = self._edges(context, vertices, sources=1)
        q = leaving.q(memory["values"])
        return (q.max(), leaving.target[q.argmax()]) if len(q) else (0.0, NONE)

    def _all_checkpoints(self, context: np.ndarray, state: int, rng: np.random.Generator) -> np.ndarray:
        space = self.space
        if self.generator is None:
            imagined = self._true_states(context, state)
        else:
            imagined = self.generator.decode_all(space.draw(context[None], np.array([state])))[0]
        goal = space.goal(context[None])[0]
        distinct = np.setdiff1d(space.canonical(_repeated(context, len(imagined)), imagined), [goal])
        kept = rng.permutation(distinct)[: self._vertices - 2]
        vertices = np.full(self._vertices, NONE)
        vertices[1 : 1 + len(kept)] = kept
        vertices[-1] = goal
        return vertices

    def _edges(self, context: np.ndarray, vertices: np.ndarray, sources: int | None = None) -> EdgeList:
        """From the first so many vertices, or from all. None leaves the goal, and none enters vertex 0."""
        settings = self._settings
        present = np.flatnonzero(vertices != NONE)
        starts = present[:-1][:sources, None]
        ends = present[1:]
        is_pair = vertices[starts] != vertices[ends]
        if settings.stride:
            is_pair &= cells_apart(self.space, vertices[starts], vertices[ends]) <= settings.stride * settings.max_edge
        source, target = (np.broadcast_to(end, is_pair.shape)[is_pair] for end in (starts, ends))
        if not len(source):
            return EdgeList(source, target, *np.zeros((2, 0), np.float32))
        used, places = np.unique(np.append(vertices[source], vertices[target]), return_inverse=True)
        measure = self._true_edges if settings.optimal_plan else self._estimated_edges
        reward, discount, is_terminal = measure(context, used, *np.split(places, 2))
        if "reward" not in self.estimators.heads:
            reward = (target == len(vertices) - 1) * discount / self.estimators.settings.gamma
        goes_on = ~is_terminal | (source == 0)
        return EdgeList(source[goes_on], target[goes_on], *np.array([reward, discount], np.float32)[:, goes_on])

    @torch.no_grad()
    def _estimated_edges(
        self, context: np.ndarray, states: np.ndarray, source: np.ndarray, target: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Each edge's reward and discount, and whether its source ends the episode."""
        estimators = self.estimators
        features = features_of(estimators, self.space, _repeated(context, len(states)), states)
        starts, ends = (on_device(end, features.device) for end in (source, target))
        action, reward, discount = map(array, estimators.short_edges(features, starts, ends, self._settings.max_edge))
        leaving, row = np.unique(source, return_inverse=True)
        survives = 1 - self._risks(context, states[leaving])[row, action]
        return reward * survives, discount * survives, array(estimators.is_terminal(features))[source]

    def _risks(self, context: np.ndarray, states: np.ndarray) -> np.ndarray:
        """The chance that an action ends the episode short of the goal, [states, actions].

        Real steps teach where an action leads, but only imagined targets teach where it does not, so this errs less.
        All states within a step are asked about, since the generator may not imagine a trap in a new place.
        """
        space, estimators = self.space, self.estimators
        every = space.canonical(_repeated(context, space.states), np.arange(space.states))
        others = np.setdiff1d(every, space.goal(context[None]))
        is_near = cells_apart(space, states[:, None], others) <= (self._settings.stride or np.inf)
        others, is_near = others[is_near.any(0)], is_near[:, is_near.any(0)]
        asked = np.append(states, others)
        features = features_of(estimators, space, _repeated(context, len(asked)), asked)
        source, trap = np.nonzero(is_near & array(estimators.is_terminal(features))[len(states) :])
        risks = np.zeros((len(states), space.actions), np.float32)
        if len(source):
            starts, ends = (on_device(end, features.device) for end in (source, len(states) + trap))
            np.maximum.at(risks, source, array(estimators.single_steps(features, starts, ends)))
        return risks

    def _true_edges(
        self, context: np.ndarray, states: np.ndarray, source: np.ndarray, target: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        oracle = oracle_of(self.space, context)
        gamma = self.estimators.settings.gamma
        distance, reward = (table[source, states[target]] for table in oracle.paths(states, gamma))
        return reward, gamma**distance, oracle.is_terminal[states[source]]


def _repeated(context: np.ndarray, count: int) -> np.ndarray:
    return np.tile(context, (count, 1))
