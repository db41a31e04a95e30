"""What the preset `small` of `dqn` and `sac` derives from the task and the budget."""

from typing import Any

from outrider.envs.profile import TaskProfile
from outrider.training.off_policy import OffPolicyConfig, planned_updates
from outrider.training.small import network_settings

_LONG_EPISODE = 50


def derive_dqn(config: OffPolicyConfig, task: TaskProfile) -> dict[str, Any]:
    return _derive(config, task, "dqn", exploring_share=0.3)


def derive_sac(config: OffPolicyConfig, task: TaskProfile) -> dict[str, Any]:
    return _derive(config, task, "sac", exploring_share=1.0)


def _derive(config: OffPolicyConfig, task: TaskProfile, learner: str, exploring_share: float) -> dict[str, Any]:
    of_pictures = network_settings(task)
    settings = of_pictures | {
        f"{learner}.gamma": task.discount,
        # Longer sums carry a reward back faster, at a bias that a short episode does not repay.
        f"{learner}.n_step": 3 if task.episode_steps > _LONG_EPISODE else 1,
        f"{learner}.anneal_updates": max(planned_updates(config), 0),
    }
    if not config.dataset:
        settings["explore.epsilon_steps"] = round(exploring_share * config.steps)
    if of_pictures:
        settings[f"{learner}.batch_size"] = 32
        settings[f"{learner}.lr"] = 5e-4
    return settings
