"""What the `small` preset of `deckard` derives from the world."""

from typing import Any

from outrider.envs.profile import TaskProfile
from outrider.methods.deckard.settings import DeckardConfig

_LONGEST_GOAL_STEPS = 300
_UNPAID_BASE_STEPS = 8_192


def derive(config: DeckardConfig, task: TaskProfile) -> dict[str, Any]:
    """A goal may take an episode, and the search for one item a third of that."""
    goal_steps = min(task.episode_steps, _LONGEST_GOAL_STEPS)
    item_steps = max(goal_steps // 3, 1)
    settings = {
        "explore.goal_steps": goal_steps,
        "explore.item_steps": item_steps,
        "skills.episode_steps": goal_steps,
        "ppo.gamma": round(1 - 1 / max(item_steps / 3, 10), 3),
    }
    if not (task.reward_size or config.base.path or config.env.task.spec):
        # A world that pays nothing can teach the base only the statistics of its observations.
        settings["base.steps"] = _UNPAID_BASE_STEPS
    return settings
