"""Fitting a preset to the task and the budget that the user names."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import torch

from outrider.config import Method, TrainConfig
from outrider.core import notes
from outrider.core.errors import InputError
from outrider.core.settings import checked, flatten, overlay
from outrider.envs.profile import TaskProfile, one_env, profile
from outrider.envs.symptoms import NO_REWARD
from outrider.runtime import process

Layer = dict[str, Any]
"""Checked settings under their dotted names."""

_ANNEALING = ("anneal_steps", "anneal_updates")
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
    """What the method makes of the budget and the task, where the user has not chosen."""
    layer: Layer = {}
    if method.derive and config.env.id:
        with _seeded():
            task = profile(config.env)
            _note_faults(config, task)
            layer = method.derive(config, task)
            if "steps" in layer and "steps" not in given:  # all else is fitted to the budget that it chose
                config = replace(config, steps=layer["steps"])
                layer = method.derive(config, task)
    layer = (dict(method.schedules(config)) if method.schedules else {}) | layer
    return {name: value for name, value in checked(config, layer).items() if name not in given}


def stretched(preset: Layer, given: Layer, factor: float) -> Layer:
    """A task's own preset anneals for longer on a larger budget than its own. A smaller one plays its beginning."""
    spans = {name: value for name, value in preset.items() if name.endswith(_ANNEALING) and name not in given}
    return {name: round(value * max(factor, 1)) for name, value in spans.items()}


def final_rates(preset: Layer, given: Layer) -> Layer:
    """A learning rate of the user's falls by the same factor as the preset's, rather than move to the preset's end."""
    groups = [name.removesuffix("final_lr") for name in preset if name.endswith(".final_lr") and name not in given]
    return {
        f"{group}final_lr": float(f"{preset[f'{group}final_lr'] * given[lr] / preset[lr]:.3g}")
        for group in groups
        if (lr := f"{group}lr") in given and lr in preset
    }


def note_derived(config: TrainConfig) -> None:
    """Of a run's own settings, since one that goes on keeps what it began with."""
    defaults = flatten(type(config)())
    layer = {name: value for name, value in flatten(config).items() if name in config.derived}
    if changes := {name: value for name, value in layer.items() if value != defaults[name]}:
        notes.note(f"Fitted to the task and to the budget that the run began with: {_listed(changes)}.")


def _note_faults(config: TrainConfig, task: TaskProfile) -> None:
    """A rare reward is a fault only for a learner that does nothing to find it."""
    settings = flatten(config)
    is_plain = settings.get("bonus.kind") == settings.get("hindsight.kind", "none") == "none"
    for fault in task.faults:
        if fault.kind != NO_REWARD or is_plain:
            notes.note(f"{fault} See `outrider check`.")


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
