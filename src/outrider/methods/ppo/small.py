"""What the `small` presets of `ppo` and `rnd` derive from the task."""

from typing import Any

from outrider.envs.profile import TaskProfile
from outrider.methods.ppo.settings import PPOConfig
from outrider.training.small import network_settings

_TRANSFORMER = {"net.memory": {"layers": 2, "transformer": {"heads": 2, "expansion": 2, "dropout": 0.0}}}


def derive(config: PPOConfig, task: TaskProfile) -> dict[str, Any]:
    is_box = task.spec.action.kind == "box"
    settings: dict[str, Any] = {"ppo.gamma": task.discount, "ppo.entropy_coef": 0.0 if is_box else 0.01}
    if config.net.memory.kind != "none":
        settings |= {"net.shared": True, "net.memory.width": 64}
    if config.net.memory.kind in ("transformer", "vpt"):
        settings |= _TRANSFORMER
    return settings | network_settings(task)
