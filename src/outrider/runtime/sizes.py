"""Refusing at once the sizes that cannot fit into memory. The estimates are low, so none that fits is refused."""

from itertools import pairwise
from typing import Any

from outrider.core.ram import check_memory
from outrider.core.settings import flatten

_PARAMETER_BYTES = 16  # its value, its gradient and Adam's two moments
_ACTIVATION_BYTES = 8  # a unit's output and its gradient
_ROW_BYTES = 64  # an index, a reward, flags, an action and the smallest observations
_STEP_BYTES = 1_000  # the Python objects of one step of a batch of environments


def check(config: Any) -> None:
    """Settings are known by their last names, which mean the same in every method."""
    settings = flatten(config)
    layers = {name: value for name, value in settings.items() if name.endswith("hidden") and isinstance(value, tuple)}
    for name, widths in layers.items():
        weights = sum(widths) + sum(inputs * outputs for inputs, outputs in pairwise(widths))
        _check(name, ",".join(map(str, widths)), weights * _PARAMETER_BYTES)
    fewest_units = min(filter(None, map(sum, layers.values())), default=64)
    for name, value in settings.items():
        if name.endswith(".batch_size") and isinstance(value, int):
            _check(name, f"{value:,}", value * (_ROW_BYTES + fewest_units * _ACTIVATION_BYTES))
        elif name.endswith((".rollout_steps", "epoch.steps", "collect_steps")) and isinstance(value, int):
            _check(name, f"{value:,}", value * (_STEP_BYTES + settings.get("env.count", 1) * _ROW_BYTES))


def _check(name: str, shown: str, needed: int) -> None:
    check_memory(needed, f"{name} {shown}", "Choose a smaller size.")
