"""What the `small` presets of `skipper` and `leap` derive from the task and the budget."""

import math
from typing import Any

from outrider.envs.profile import TaskProfile
from outrider.methods.skipper.settings import PlanningConfig, SkipperConfig
from outrider.methods.skipper.state_spaces import state_space

_FEWEST_BITS = 5
_MOST_BITS = 8
_MOST_VERTICES = 40


def derive(config: PlanningConfig, task: TaskProfile) -> dict[str, Any]:
    """There is about one code for each state, and a graph or a chain grows with the root of their number."""
    states = state_space(config, task.spec).states
    rounds = max(config.steps - config.explore.random_steps, 0) // (config.collect_steps * config.env.count)
    settings = {
        "generator.bits": min(max(round(math.log2(states)), _FEWEST_BITS), _MOST_BITS),
        "update.anneal_updates": rounds * config.updates,
    }
    if not isinstance(config, SkipperConfig):
        return settings | {"plan.subgoals": max(round(math.sqrt(states) / 4), 2)}
    vertices = min(round(2 * math.sqrt(states)), _MOST_VERTICES)
    return settings | {"plan.candidates": 2 * vertices, "plan.vertices": vertices, "plan.sweeps": vertices // 2}
