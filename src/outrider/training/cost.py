"""What a run would cost, from a rehearsal of it."""

import math
from collections.abc import Callable
from typing import Any

from outrider.config import TrainConfig
from outrider.core.settings import overlay
from outrider.runtime.execution import rehearse
from outrider.runtime.run import Result, Run


def expected_cost(method: str, config: TrainConfig, work: Callable[[Any, Run], Result]) -> Result:
    """It validates once, and tests with one episode in each slot."""
    evaluation = config.eval
    validations = config.steps // evaluation.every if evaluation.every else 0
    episodes = min(evaluation.episodes, evaluation.count)
    brief = {"every": config.steps * bool(validations), "episodes": episodes, "train_episodes": 0}
    result, skipped = rehearse(method, overlay(config, {"eval": brief, "log.wandb": ""}), work)
    rounds_of_test = math.ceil(evaluation.episodes / episodes) + math.ceil(evaluation.train_episodes / episodes)
    repeats = {"validation": validations, "test": rounds_of_test}
    of_scoring = sum(skipped.phases.get(phase, 0) * max(count - 1, 0) for phase, count in repeats.items())
    seconds = result["wall_seconds"] + skipped.seconds + of_scoring
    return {
        "wall_seconds": round(seconds, 1),
        "cpu_seconds": round(seconds * result["cpu_seconds"] / result["wall_seconds"], 1),
        "peak_memory_bytes": round(result["peak_memory_bytes"] + skipped.memory),
        "disk_bytes": round(result["disk_bytes"] + skipped.disk),
        "remarks": skipped.remarks,
    }
