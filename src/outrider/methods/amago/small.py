"""What the `small` preset of `amago` derives from the task."""

from typing import Any

from outrider.envs.profile import TaskProfile
from outrider.methods.amago.settings import AmagoConfig
from outrider.training.small import convolutions_for

_CONTEXT_OF_AN_EPISODE = 64
_CONTEXT_OF_A_TRIAL = 256
"""Longer, since what one attempt has found must reach the next."""
_STEPS_IN_A_BATCH = 1_024
_FRAMES_IN_A_BATCH = 256


def derive(config: AmagoConfig, task: TaskProfile) -> dict[str, Any]:
    context = min(task.episode_steps, _CONTEXT_OF_AN_EPISODE if task.attempts == 1 else _CONTEXT_OF_A_TRIAL)
    encoder = convolutions_for(task)
    batch_steps = _FRAMES_IN_A_BATCH if encoder or task.has_images else _STEPS_IN_A_BATCH
    settings = {
        "memory.context": context,
        "update.batch_size": max(batch_steps // context, 4),
        "update.gamma": task.discount,
    }
    return settings | ({"encoder.kind": encoder} if encoder else {})
