"""What the `small` preset of `amago` derives from the task."""

from typing import Any

from outrider.envs.profile import TaskProfile
from outrider.methods.amago.settings import AmagoConfig

_LONGEST_CONTEXT = 128
_STEPS_IN_A_BATCH = 1_024


def derive(config: AmagoConfig, task: TaskProfile) -> dict[str, Any]:
    context = min(task.episode_steps, _LONGEST_CONTEXT)
    return {
        "memory.context": context,
        "update.batch_size": _STEPS_IN_A_BATCH // context,
        "update.gamma": task.discount,
    }
