"""What the `small` presets of `skipper` and `leap` derive from the task."""

import math
from typing import Any

from outrider.envs.profile import TaskProfile
from outrider.methods.skipper.settings import PlanningConfig, SkipperConfig
from outrider.methods.skipper.state_spaces import state_space

_BITS = (5, 8)
_MOST_VERTICES = 40
_DENSE_REWARDS = 0.25


def derive(config: PlanningConfig, task: TaskProfile) -> dict[str, Any]:
    """There is about one code for each state, and a graph grows with the root of their number."""
    states = state_space(config, task.spec).states
    bits = min(max(round(math.log2(states)), _BITS[0]), _BITS[1])
    settings: dict[str, Any] = {} if config.generator.kind == "oracle" else {"generator.bits": bits}
    if not isinstance(config, SkipperConfig):
        return settings
    vertices = min(round(2 * math.sqrt(states)), _MOST_VERTICES)
    settings |= {"plan.candidates": 2 * vertices, "plan.vertices": vertices, "plan.sweeps": vertices // 2}
    if task.reward_density > _DENSE_REWARDS:  # such as a cost for each step, which the planner would rather not pay
        return settings | {"hindsight.reward": "goal"}
    return settings | {"net.value_max": max(1.0, task.reward_size)}
