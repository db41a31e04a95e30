"""Gymnasium's `info`, in which what our own wrappers report is kept apart from what the environment says."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from outrider.core.notes import warn
from outrider.core.step import Arrays

FACTS = "outrider"
_SCALARS = ("success", "lives", "cell")
"""The documented entries that must be one number."""
_PLAIN_NUMBERS = (float, bool)


class Facts(dict):
    """A type of its own, so that no entry of the user's can pass for it."""


def with_facts(info: Any, facts: Mapping[str, Any]) -> dict[str, Any]:
    """`info` with more facts. They also stand among its own entries, where Gymnasium's users look for them."""
    info = info if isinstance(info, Mapping) else {}
    if not facts:
        return dict(info)
    return {**info, **facts, FACTS: Facts({**facts_of(info), **facts})}


def facts_of(info: Mapping[str, Any]) -> Mapping[str, Any]:
    facts = info.get(FACTS)
    return facts if isinstance(facts, Facts) else {}


def batch_facts(infos: Sequence[Mapping[str, Any]]) -> Arrays:
    return batch_infos([facts_of(info) for info in infos])


def batch_infos(infos: Sequence[Mapping[str, Any]]) -> Arrays:
    """The numeric entries that have a name. Scalars become float64, and a slot that lacks an entry gets zeros."""
    batch: Arrays = {}
    for slot, info in enumerate(infos):
        for key, value in info.items():
            if not isinstance(key, str) or (key == "is_success" and "success" in info):
                continue
            key = "success" if key == "is_success" else key
            number = _scalar(key, value) if key in _SCALARS else _numeric(value)
            if number is None:
                continue
            shape = getattr(number, "shape", ())
            if key not in batch:
                batch[key] = np.zeros((len(infos), *shape), number.dtype if shape else np.float64)
            if batch[key].shape[1:] == shape:
                batch[key][slot] = number
    return batch


def _numeric(value: Any) -> Any:
    """A number, an array of a type that a checkpoint can hold, or None."""
    if type(value) in _PLAIN_NUMBERS:
        return value
    if isinstance(value, int | float):
        with suppress(OverflowError):
            return float(value)
    if hasattr(value, "detach") and hasattr(value, "numpy"):  # a tensor, on any device
        with suppress(TypeError, RuntimeError):
            value = value.item() if value.ndim == 0 else value.detach().cpu().numpy()
            return np.asarray(value) if np.isrealobj(value) else None
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "fiub" and value.dtype.itemsize <= 8:
        return value
    return None


def _scalar(key: str, value: Any) -> Any:
    if value is None or type(value) is bool:
        return value
    number = _numeric(value)
    if number is None or np.size(number) != 1:
        warn(f"The environment's info[{key!r}] is a {type(value).__name__} and not one number, so it is ignored.")
        return None
    number = float(np.ravel(number)[0]) if isinstance(number, np.ndarray) else float(number)
    return number if math.isfinite(number) else None
