"""Minecraft's keys and mouse as VPT's two choices (Baker et al. 2022, arXiv 2206.11795)."""

import math
from collections.abc import Collection

import numpy as np

HOTBAR = tuple(f"hotbar.{slot}" for slot in range(1, 10))
_GROUPS = (
    HOTBAR,
    ("forward", "back"),
    ("left", "right"),
    ("sprint", "sneak"),
    ("use",),
    ("drop",),
    ("attack",),
    ("jump",),
)
"""At most one key of each is down. They are the digits of a choice of buttons, before a last one for the camera."""
_DIGITS = (*(len(group) + 1 for group in _GROUPS), 2)
_OPPOSITES = _GROUPS[1:3]
_BINS = 11
_MIDDLE = 5
_MOST_DEGREES = 10

INVENTORY_KEY = math.prod(_DIGITS)
STILL = _BINS * _MIDDLE + _MIDDLE
SIZES = (_BINS**2, INVENTORY_KEY + 1)
"""Of the camera's choice and of the buttons'."""


def encode(keys: Collection[str], degrees: tuple[float, float]) -> tuple[int, int]:
    """From the keys that are down and the change of pitch and yaw, to (camera, buttons)."""
    if "inventory" in keys:
        return STILL, INVENTORY_KEY
    pitch, yaw = map(_bin, degrees)
    digits = []
    for group in _GROUPS:
        down = [digit for digit, key in enumerate(group, start=1) if key in keys]
        digits.append(0 if group in _OPPOSITES and len(down) == 2 else max(down, default=0))
    camera = _BINS * pitch + yaw
    return camera, int(np.ravel_multi_index((*digits, int(camera != STILL)), _DIGITS))


def decode(camera: int, buttons: int) -> tuple[set[str], tuple[float, float]]:
    if buttons == INVENTORY_KEY:
        keys = {"inventory"}
        looks = True
    else:
        *digits, last = map(int, np.unravel_index(buttons, _DIGITS))
        keys = {group[digit - 1] for group, digit in zip(_GROUPS, digits, strict=True) if digit}
        looks = bool(last)
    pitch, yaw = divmod(camera if looks else STILL, _BINS)
    return keys, (_degrees(pitch), _degrees(yaw))


def _bin(degrees: float) -> int:
    """Mu-law, with mu 10."""
    share = math.log1p(min(abs(degrees), _MOST_DEGREES)) / math.log1p(_MOST_DEGREES)
    return round(_MIDDLE + _MIDDLE * math.copysign(share, degrees))


def _degrees(index: int) -> float:
    share = (index - _MIDDLE) / _MIDDLE
    return math.copysign((1 + _MOST_DEGREES) ** abs(share) - 1, share)
