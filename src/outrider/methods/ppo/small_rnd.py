"""What the `small` preset of `rnd` derives from the task, beyond what that of `ppo` does."""

from typing import Any

from outrider.envs.profile import TaskProfile, mission_tells_something, times_paid
from outrider.methods.ppo import small
from outrider.methods.ppo.settings import PPOConfig

_DENSITY_OF_COSTS = 0.25
_SHARE_OF_FADING = 0.8
_MOST_RANDOM_STEPS = 20_000
_SHARE_OF_RANDOM_STEPS = 0.04


def derive(config: PPOConfig, task: TaskProfile) -> dict[str, Any]:
    settings = small.derive(config, task)
    if task.reward_density <= _DENSITY_OF_COSTS:
        settings |= _where_rewards_are_rare(config, task)
    elif config.bonus.kind != "none" and task.only_charges and not _pays_now_and_then(config):
        settings |= _where_effort_costs(config, task)
    else:
        settings |= _where_rewards_are_frequent(task)
    if config.bonus.kind == "rnd":
        settings["bonus.rise"] = 0.5
    if task.shows_flags:
        settings["net.normalise"] = False  # a rare flag would be blown up, and decide the policy at once
        settings["net.shared"] = True  # there are usually many, and one trunk is then twice as fast
    if config.env.mission == "auto" and config.env.text == "hashed" and {"direction", "image"} <= task.spec.obs.keys():
        settings["env.mission"] = "read" if mission_tells_something(config.env) else "drop"
    return settings


def _pays_now_and_then(config: PPOConfig) -> bool:
    """A longer look than the profile's. A single reward may be luck."""
    return times_paid(config.env, min(_MOST_RANDOM_STEPS, round(_SHARE_OF_RANDOM_STEPS * config.steps))) > 1


def _where_rewards_are_frequent(task: TaskProfile) -> dict[str, Any]:
    """The task leads, and is learnt with more updates."""
    return {"ppo.reward_weight": 2.0, "ppo.epochs": 4, "ppo.rollout_steps": 64 if task.has_distant_ends else 32}


def _where_rewards_are_rare(config: PPOConfig, task: TaskProfile) -> dict[str, Any]:
    """Advantages are standardised, so the bonus's falling weight changes nothing until the task has paid."""
    fading = {"bonus.anneal_steps": round(_SHARE_OF_FADING * config.steps), "bonus.final_weight": 0.02}
    return {"ppo.gamma": task.long_discount} | (fading if config.bonus.kind != "none" else {})


def _where_effort_costs(config: PPOConfig, task: TaskProfile) -> dict[str, Any]:
    """A charge for effort must not teach the agent to keep still before it has found the goal.

    So the bonus leads at first, and the task takes over as the bonus's weight falls to 0.
    """
    return {
        "ppo.reward_weight": 0.02,
        "ppo.entropy_coef": 0.0 if task.spec.action.kind == "box" else 0.05,
        "ppo.anneal_entropy": True,
        "bonus.anneal_steps": round(small.SHARE_WITH_A_BONUS * config.steps),
    }
