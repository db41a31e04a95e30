"""The paper's planner: value iteration on a small graph of imagined checkpoints."""

from itertools import compress

import numpy as np

from outrider.core.spec import Spec
from outrider.core.step import Arrays
from outrider.envs.states.space import canonical_rows
from outrider.methods.skipper import planning
from outrider.methods.skipper.drawing import Sketch
from outrider.methods.skipper.graph_policy import GraphPolicy
from outrider.methods.skipper.graphs import empty_graph, estimated_graph, true_graph
from outrider.methods.skipper.policy import NONE, Streams
from outrider.methods.skipper.settings import SkipperConfig


class SparsePolicy(GraphPolicy):
    def __init__(self, config: SkipperConfig, spec: Spec) -> None:
        super().__init__(config, spec, min(config.plan.vertices, config.plan.candidates))

    def choose_targets(self, memory: Arrays, contexts: np.ndarray, states: np.ndarray, streams: Streams) -> None:
        vertices = memory["vertices"]
        if (new := (vertices[:, 0] == NONE) | (self._settings.rebuild == "always")).any():
            vertices[new] = self.checkpoints(contexts[new], states[new], list(compress(streams, new)))
        vertices[:, 0] = states
        vertices[:] = canonical_rows(self.space, contexts, vertices)  # a key may have gone
        chosen = self._solve(contexts, vertices)[1].target
        memory["target"] = np.where(chosen == NONE, NONE, vertices[np.arange(len(contexts)), chosen])

    def checkpoints(self, contexts: np.ndarray, states: np.ndarray, streams: Streams) -> np.ndarray:
        """The vertices of new graphs: imagined, rid of duplicates, and pruned."""
        space = self.space
        settings = self._settings
        imagined = canonical_rows(space, contexts, self._imagine(contexts, states, streams))
        keys = vertices = np.column_stack([states, imagined, space.goal(contexts)])
        if settings.unique == "codes" and self.generator is not None:
            obs = space.draw(contexts.repeat(settings.candidates, axis=0), vertices.ravel())
            keys = self.generator.encode(obs).reshape(vertices.shape)
        if settings.unique != "none":
            vertices = np.where(planning.first_of_each(keys), vertices, NONE)
        graph = empty_graph(vertices)
        present = vertices != NONE
        if (crowded := present.sum(1) > self._vertices).any():
            measured = self._graph(contexts[crowded], vertices[crowded], settings.prune_with_oracle, with_reward=False)
            graph.distance[crowded] = measured.distance
            graph.terminal[crowded] = measured.terminal
        order = np.stack([stream.permutation(settings.candidates) for stream in streams])
        kept = planning.prune(graph, present, self._vertices, order)
        return np.where(kept == NONE, NONE, np.take_along_axis(vertices, kept, 1))

    def sketch(self, contexts: np.ndarray, vertices: np.ndarray, target: int) -> Sketch:
        graph, plan = self._solve(contexts, vertices)
        q = plan.q[0]
        edges = plan.edges[0]
        way = [0, int(np.flatnonzero(vertices[0] == target)[-1])]
        while len(way) <= self._settings.sweeps and q[way[-1]].max() > 0 and q[way[-1]].argmax() not in way:
            way.append(int(q[way[-1]].argmax()))
        facts = {"edge's distance": float(graph.distance[0, 0, way[1]]), "plan's value": float(q[0, way[1]])}
        return Sketch(vertices[0], np.argwhere(edges), way, facts)

    def _imagine(self, contexts: np.ndarray, states: np.ndarray, streams: Streams) -> np.ndarray:
        count = self._settings.candidates - 2
        if self.generator is None:
            slots = zip(contexts, states, streams, strict=True)
            return np.stack(
                [stream.choice(self._true_states(context, state), count) for context, state, stream in slots]
            )
        codes = np.stack([stream.permutation(self.generator.codes)[:count] for stream in streams])
        return self.generator.decode(codes, self.space.draw(contexts, states))

    def _graph(self, contexts: np.ndarray, vertices: np.ndarray, is_true: bool, with_reward: bool) -> planning.Graph:
        if is_true:
            return true_graph(self.space, contexts, vertices, self.estimators.settings.gamma)
        graph = estimated_graph(self.estimators, self.space, contexts, vertices, with_reward)
        if "reward" not in self.estimators.heads:
            graph.reward[..., -1] = graph.discount[..., -1] / self.estimators.settings.gamma
        return graph

    def _solve(self, contexts: np.ndarray, vertices: np.ndarray) -> tuple[planning.Graph, planning.Plan]:
        settings = self._settings
        graph = self._graph(contexts, vertices, settings.optimal_plan, with_reward=True)
        max_edge = np.inf if settings.optimal_plan else settings.max_edge
        return graph, planning.solve(graph, vertices == vertices[:, :1], max_edge, settings.sweeps)
