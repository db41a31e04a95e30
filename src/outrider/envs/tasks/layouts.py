"""Which split a layout belongs to. Layouts recur, so separate random seeds would not keep the splits apart."""

import hashlib
from collections.abc import Callable

import numpy as np

from outrider.core.errors import InputError
from outrider.core.protocols import Split

_MAX_DRAWS = 20_000


def split_of(layout: np.ndarray) -> Split:
    """By a digest of its whole numbers: 70% of all layouts train, 15% validate and 15% test."""
    digest = hashlib.blake2b(layout.astype("<i8").tobytes(), digest_size=8).digest()
    percent = int.from_bytes(digest, "little") % 100
    return "train" if percent < 70 else "validation" if percent < 85 else "test"


def draw_layout(
    propose: Callable[[], np.ndarray], split: Split, is_valid: Callable[[np.ndarray], bool] = lambda layout: True
) -> np.ndarray:
    """The first proposal that is valid and belongs to the split."""
    for _ in range(_MAX_DRAWS):
        layout = propose()
        if split_of(layout) == split and is_valid(layout):
            return layout
    raise InputError(
        f"These env.kwargs leave the {split} split without a layout. Allow more of them, as by a larger size."
    )
