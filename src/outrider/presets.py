"""Fitting a preset to the task that the user names."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import torch

from outrider.config import Method, TrainConfig
from outrider.core import notes
from outrider.core.errors import InputError
from outrider.core.settings import checked, flatten, overlay
from outrider.envs.profile import one_env, profile
from outrider.runtime import process

Layer = dict[str, Any]
"""Checked settings under their dotted names."""

_OF_ONE_TASK = ("env.backend.", "env.kwargs.", "env.reward_scales.", "env.task.", "env.trial.")


def fitting(defaults: TrainConfig, preset: Layer, given: Layer) -> Layer:
    """The preset, less those settings of its own task with which the user's environment cannot be made."""
    env_id = given.get("env.id")
    own = [name for name in preset if f"{name}.".startswith(_OF_ONE_TASK) and name not in given]
    if not (own and env_id) or env_id == preset.get("env.id") or _can_make(defaults, preset | given):
        return preset
    kept = {name: value for name, value in preset.items() if name not in own}
    if _can_make(defaults, kept | given):
        for name in reversed(own):
            if _can_make(defaults, kept | {name: preset[name]} | given):
                kept[name] = preset[name]
    dropped = {name: value for name, value in preset.items() if name not in kept}
    notes.note(f"Left out of the preset, since {env_id} does not take it: {_listed(dropped)}.")
    return kept


def derived(method: Method, config: TrainConfig, given: Layer) -> Layer:
    """What the method makes of the task, where the user has not chosen."""
    if not (method.derive and config.env.id):
        return {}
    with _seeded():
        task = profile(config.env)
    layer = {name: value for name, value in checked(config, method.derive(config, task)).items() if name not in given}
    before = flatten(config)
    if changes := {name: value for name, value in layer.items() if value != before.get(name)}:
        notes.note(f"Derived from {config.env.id}, with episodes of {task.episode_steps:,} steps: {_listed(changes)}.")
    return layer


def _can_make(defaults: TrainConfig, layer: Layer) -> bool:
    settings = {name.removeprefix("env."): value for name, value in layer.items() if name.startswith("env.")}
    try:
        with notes.listening(lambda text: None), _seeded():
            one_env(overlay(defaults.env, settings)).close()
    except (InputError, TypeError, AssertionError):  # the last two from the environment's own code
        return False
    return True


def _seeded() -> AbstractContextManager:
    """An environment may draw from the global generators."""
    return process.isolated(0, torch.device("cpu"))


def _listed(layer: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} = {list(value) if isinstance(value, tuple) else value}" for name, value in layer.items())
