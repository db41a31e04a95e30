"""What the `small` presets of `skipper` and `leap` derive from the task and the budget."""

import math
from typing import Any

from outrider.envs.profile import TaskProfile
from outrider.methods.skipper.settings import PlanningConfig, SkipperConfig
from outrider.methods.skipper.state_spaces import check_in_play, state_space

_FEWEST_BITS = 5
_MOST_BITS = 12
_MOST_BITS_TO_SEARCH = 8
_MOST_VERTICES = 1_024
_SHORT_EDGE = 3
_STEPS_FOR_STRIDE = 1_000


def derive(config: PlanningConfig, task: TaskProfile) -> dict[str, Any]:
    states = state_space(config, task.spec).states
    rounds = max(config.steps - config.explore.random_steps, 0) // (config.collect_steps * config.env.count)
    of_plans = _of_graph(config, states) if isinstance(config, SkipperConfig) else _of_chain(states)
    return of_plans | {"update.anneal_updates": rounds * config.updates}


def _of_graph(config: SkipperConfig, states: int) -> dict[str, Any]:
    """Codes outnumber states, since many decode alike. Edges lengthen only where the graph cannot hold all states."""
    bits = min(max(math.ceil(math.log2(1.5 * states)), _FEWEST_BITS), _MOST_BITS)
    if config.plan.graph == "sparse":
        vertices = min(round(2 * math.sqrt(states)), 40)
        sizes = {"plan.candidates": 2 * vertices, "plan.vertices": vertices, "plan.sweeps": vertices // 2}
        return sizes | {"generator.bits": bits, "plan.max_edge": 5, "net.distance_atoms": 10}
    vertices = min(states + 2, _MOST_VERTICES)
    edge = round(_SHORT_EDGE * math.sqrt(max(states / vertices, 1)))
    return {
        "generator.bits": bits,
        "net.distance_atoms": max(2 * edge, 10),
        "plan.vertices": vertices,
        "plan.max_edge": edge,
        "plan.every": edge // _SHORT_EDGE,
        "plan.stride": check_in_play(config, _STEPS_FOR_STRIDE),
    }


def _of_chain(states: int) -> dict[str, Any]:
    """There is about one code for each state, and a chain grows with the root of their number."""
    bits = min(max(round(math.log2(states)), _FEWEST_BITS), _MOST_BITS_TO_SEARCH)
    return {"generator.bits": bits, "plan.subgoals": max(round(math.sqrt(states) / 4), 2)}
