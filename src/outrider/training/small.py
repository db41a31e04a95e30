"""What the `small` presets of several methods derive alike."""

from typing import Any

from outrider.core.spec import float_pictures, picture_shape
from outrider.envs.profile import TaskProfile
from outrider.nets import convolutions


def network_settings(task: TaskProfile) -> dict[str, Any]:
    """For a method with the group `net`. Pictures get convolutions and one dense layer; all else keeps the preset's."""
    dense = {"net.hidden": (256,), "net.activation": "relu"}
    if encoder := convolutions_for(task):
        return dense | {"net.encoder": encoder}
    return dense if task.has_images else {}


def convolutions_for(task: TaskProfile) -> str:
    """The encoder to ask for if the task shows large pictures of floats, which `auto` would flatten."""
    sides = [min(picture_shape(task.spec.obs[key].shape)[:2]) for key in float_pictures(task.spec.obs)]
    return "nature" if sides and min(sides) >= convolutions.smallest_side(convolutions.NATURE) else ""
