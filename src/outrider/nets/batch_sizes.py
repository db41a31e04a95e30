"""Keeping batches on a CPU to a few sizes.

oneDNN writes a new kernel for every shape of product or convolution that it meets. That takes milliseconds, and over
half a megabyte that it keeps. So a batch whose size varies is filled up to the next round size.
"""

from torch import Tensor
from torch.nn import functional

_BITS = 5  # sixteen round sizes in each doubling, so at most 6% is filling


def round_size(count: int) -> int:
    unit = 1 << max(count.bit_length() - _BITS, 0)
    return -(-count // unit) * unit


def filled(rows: Tensor) -> Tensor:
    """With rows of zeros at its end, if it is on a CPU."""
    spare = round_size(len(rows)) - len(rows) if rows.is_cpu else 0
    return functional.pad(rows, (0, 0) * (rows.ndim - 1) + (0, spare)) if spare else rows
