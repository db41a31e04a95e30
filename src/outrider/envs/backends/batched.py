"""The batched back end: our compiled copies of other packages' environments, and when `auto` takes them."""

from typing import Literal

from outrider.core.errors import InputError
from outrider.core.protocols import Envs, Split
from outrider.envs.backends import minigrid_batch
from outrider.envs.backends.classic import PROBLEMS
from outrider.envs.backends.compiled import CompiledEnvs
from outrider.envs.settings import EnvSettings, MiniGridSettings
from outrider.envs.trials import Rules


def batched_envs(settings: EnvSettings, seed: int, split: Split) -> Envs:
    if not _has_copy(settings):
        raise InputError(
            f"The batched back end has only {', '.join(PROBLEMS)} and MiniGrid's {', '.join(minigrid_batch.FAMILIES)}, "
            "without env.kwargs or env.workers. Add --env.backend gymnasium."
        )
    if settings.id in PROBLEMS:
        return CompiledEnvs(PROBLEMS[settings.id], settings, seed)
    return minigrid_batch.BatchedMiniGrid(settings, seed, split)


def backend_of(settings: EnvSettings) -> Literal["gymnasium", "envpool", "batched"]:
    """`auto` is batched only if that obeys every other setting. EnvPool cannot be resumed at once, so it never is."""
    if settings.backend != "auto":
        return settings.backend
    needs_gymnasium = (
        settings.wrappers,
        settings.drop,
        settings.text == "whole",
        settings.task.spec,
        Rules().changed(settings.trial).is_trial,
        settings.minigrid != MiniGridSettings(),
        settings.mission == "read" and settings.id not in PROBLEMS,
    )
    return "batched" if not any(needs_gymnasium) and _has_copy(settings) else "gymnasium"


def _has_copy(settings: EnvSettings) -> bool:
    is_plain = not (settings.kwargs or settings.workers)
    return is_plain and (settings.id in PROBLEMS or minigrid_batch.is_covered(settings.id))
