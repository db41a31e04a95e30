"""What the `small` preset of `ppo` derives from the task."""

import math
from typing import Any

from outrider.envs.profile import TaskProfile
from outrider.exploration.settings import WITHOUT_A_GATE
from outrider.methods.ppo.settings import PPOConfig
from outrider.methods.ppo.visits import POSITION
from outrider.training.small import network_settings

_TRANSFORMER = {"net.memory": {"width": 64, "transformer": {"heads": 2, "expansion": 2, "dropout": 0.0}}}
_OF_DISTANT_ENDS = {
    "env.count": 32,
    "net.activation": "relu",
    "ppo": {"rollout_steps": 128, "gae_lambda": 0.95, "lr": 1e-3, "final_lr": 1e-4},
}
"""Longer stretches, so that an end is traced back to its cause, and more and smaller steps."""
SHARE_WITH_A_BONUS = 0.6
_WITH_A_MEMORY: dict[str, Any] = {
    "net": {"shared": True, "hidden": (64,), "normalise_action": False, "memory": {"width": 128, "layers": 2}},
    "ppo": {"epochs": 2, "reward_prediction": 1.0, "optimiser": "soap", "anneal_entropy": True},
}
_BUDGET_WITH_A_MEMORY = 1_000_000
_DENSITY_OF_A_GAME = 0.25
_SHORTEST_ROLLOUT = 32
_LONGEST_ROLLOUT = 1_024
_LONGEST_ROLLOUT_OF_IMAGES = 128


def derive(config: PPOConfig, task: TaskProfile) -> dict[str, Any]:
    is_box = task.spec.action.kind == "box"
    is_dense = task.reward_density > 0.5
    # Frequent rewards make a policy settle sooner, and so on a worse habit.
    entropy_coef = 0.0 if is_box else 0.02 if is_dense else 0.01
    settings: dict[str, Any] = {"ppo.gamma": task.discount, "ppo.entropy_coef": entropy_coef}
    if task.has_distant_ends:
        settings |= _OF_DISTANT_ENDS | {"ppo.gamma": task.long_discount, "ppo.entropy_coef": min(entropy_coef, 0.01)}
        settings["ppo.minibatches"] = _minibatches(config, 16)
    if config.bonus.kind != "none" and is_dense:
        # Where most steps are paid, the return depends on precision, from which a bonus would distract to the end.
        settings["bonus.anneal_steps"] = round(SHARE_WITH_A_BONUS * config.steps)
    if config.bonus.kind != "none":
        settings["plane"] = (POSITION,)
    if config.bonus.kind in WITHOUT_A_GATE:
        settings["bonus.gate"] = False
    if config.net.memory.kind != "none":
        settings |= _with_a_memory(config, task)
    return settings | network_settings(task)


def _with_a_memory(config: PPOConfig, task: TaskProfile) -> dict[str, Any]:
    """A rollout is as long as an episode, so that gradients reach from its end back to its start."""
    longest = _LONGEST_ROLLOUT_OF_IMAGES if task.has_images else _LONGEST_ROLLOUT
    steps = min(max(task.episode_steps, _SHORTEST_ROLLOUT), longest)
    is_box = task.spec.action.kind == "box"
    settings = _WITH_A_MEMORY | {
        "env.feedback": config.bonus.kind == "none",  # a bonus would take each new action for a new state
        "env.count": 16 if task.has_images else 64 if steps <= 256 else 32,
        "ppo.rollout_steps": steps,
        "ppo.minibatches": _minibatches(config, 8 if steps < 100 else 16),
        "ppo.gae_lambda": _trace_decay(task),
        "ppo.entropy_coef": 0.0 if is_box else 0.05,
    }
    if not task.has_images:
        settings |= {"steps": _BUDGET_WITH_A_MEMORY, "eval.every": _BUDGET_WITH_A_MEMORY // 4}
    if config.net.memory.kind == "linear":
        settings["net.hidden"] = ()  # it begins with a dense layer of its own
        settings["net.memory.lasting_heads"] = 1
    return settings | (_TRANSFORMER if config.net.memory.kind in ("transformer", "vpt") else {})


def _trace_decay(task: TaskProfile) -> float:
    """A short trace keeps the noise of later rewards out of an advantage, which suits games that judge each move.

    In a physical system an action shows its effect over several steps, and a rare reward must be traced far back.
    """
    if task.reward_density < _DENSITY_OF_A_GAME:
        return 0.9
    return 0.4 if task.is_symbolic else 0.8


def _minibatches(config: PPOConfig, wanted: int) -> int:
    """As many of them as the user's own number of environments allows."""
    if config.net.memory.kind != "none" or not config.ppo.shuffle:
        return math.gcd(wanted, config.env.count)
    return min(wanted, config.env.count * config.ppo.rollout_steps)
