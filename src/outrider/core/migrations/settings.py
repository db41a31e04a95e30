"""What stored runs did, where a setting has been added since, or has been given another default."""

from collections.abc import Mapping
from typing import Any, TypeVar

from outrider.core.migrations.runs import began_in_format_1
from outrider.core.settings import checked, flatten, overlay, walk

T = TypeVar("T")

_OF_AN_ENVIRONMENT = {"stack": "images", "mission": "drop", "colour_stacks": "vector"}
_OF_A_METHOD = {"update.entropy_floor": 0.0}
_DEFAULTS_OF_FORMAT_1 = {"encoder.start": "centre", "eval.max_steps": 30_000}


def restored(defaults: T, stored: Mapping[str, Any]) -> T:
    """The settings that a stored table stands for. `defaults` are a run's, or an environment's alone."""
    return overlay(defaults, _former_values(defaults), stored)


def with_derived(stored: dict[str, Any], derived_now: tuple[str, ...]) -> dict[str, Any]:
    """Format 1 does not say which settings were derived, so they are taken to be those that would be now."""
    return {"derived": derived_now} | stored


def unchosen(defaults: Any, stored: Mapping[str, Any], record: dict[str, Any]) -> dict[str, Any]:
    """The values that a run has because its release had no other, or no other default."""
    former = _former_values(defaults)
    if not began_in_format_1(record):
        written = checked(defaults, stored)
        return {name: value for name, value in former.items() if name not in written}
    had = flatten(restored(defaults, stored))
    return {name: value for name, value in (former | _DEFAULTS_OF_FORMAT_1).items() if had.get(name) == value}


def _former_values(settings: Any) -> dict[str, Any]:
    prefix = "env." if hasattr(settings, "env") else ""
    known = {name for name, *_ in walk(settings)}
    former = {prefix + name: value for name, value in _OF_AN_ENVIRONMENT.items()} | _OF_A_METHOD
    return {name: value for name, value in former.items() if name in known}
