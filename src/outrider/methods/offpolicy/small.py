"""What the preset `small` of `dqn` and `sac` derives from the task and the budget."""

from typing import Any

import numpy as np

from outrider.envs.profile import TaskProfile
from outrider.methods.offpolicy.settings import OffPolicyConfig
from outrider.training.small import network_settings

_LONG_EPISODE = 50
_REPLAY_BYTES = 10**9
_CHANGE_GAIN = 5
_EXPLORING_SHARE = {"dqn": 0.15, "sac": 1.0}
_HELD_ACTIONS = {
    # A held action lasts 11 steps on average, so that it is started less often.
    "explore": {"random_steps": 5_000, "epsilon": 0.3, "final_epsilon": 0.005, "max_hold": 50, "hold_exponent": 1}
}


def schedules(learner: str, config: OffPolicyConfig) -> dict[str, int]:
    spans = {f"{learner}.anneal_updates": max(config.planned_updates, 0)}
    if not config.dataset:
        spans["explore.epsilon_steps"] = round(_EXPLORING_SHARE[learner] * config.steps)
    return spans


def derive(learner: str, config: Any, task: TaskProfile) -> dict[str, Any]:
    of_pictures = network_settings(task)
    settings = of_pictures | {
        f"{learner}.gamma": task.discount,
        # Longer sums carry a reward back faster, at a bias that a short episode does not repay.
        f"{learner}.n_step": 3 if task.episode_steps > _LONG_EPISODE else 1,
    }
    if not config.dataset:
        # A replay that has lost the early failures lets the values forget them, and the policy then collapses.
        step_bytes = sum(entry.size * np.dtype(entry.dtype).itemsize for entry in task.spec.obs.values())
        settings["replay.capacity"] = min(max(_REPLAY_BYTES // step_bytes, 100_000), 1_000_000)
    if learner == "dqn" and task.has_distant_ends:
        settings |= {"dqn.gamma": min(task.long_discount, 0.995), "dqn.n_step": 5}
    if learner == "dqn" and config.net.atoms:
        settings["dqn.normalise_reward"] = False  # the user has laid the atoms out in the task's units
    if learner == "dqn" and _needs_held_actions(config, task):
        settings |= _HELD_ACTIONS | {"explore.epsilon_steps": round(0.3 * config.steps)}
    if learner == "sac" and config.net.memory.kind == "gru" and not task.has_images:
        settings["net.memory.change_gain"] = _CHANGE_GAIN
    if of_pictures:
        settings[f"{learner}.batch_size"] = 32
        settings[f"{learner}.lr"] = 5e-4
    return settings


def _needs_held_actions(config: OffPolicyConfig, task: TaskProfile) -> bool:
    """Dithering met nothing to learn from. Among vectors, which may have momentum, it also goes nowhere."""
    met_nothing = not (task.rewards_vary or task.can_terminate)
    are_vectors = all(entry.kind == "vector" for entry in task.spec.obs.values())
    return met_nothing and are_vectors and config.hindsight.kind == "none" and not config.dataset
