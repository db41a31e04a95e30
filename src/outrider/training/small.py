"""What the `small` presets of several methods derive alike."""

from typing import Any

from outrider.envs.profile import TaskProfile


def network_settings(task: TaskProfile) -> dict[str, Any]:
    """For a method with the group `net`. Images get convolutions and one dense layer; all else keeps the preset's."""
    return {"net.hidden": (256,), "net.activation": "relu"} if task.has_images else {}
