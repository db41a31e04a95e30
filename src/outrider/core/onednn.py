"""Handing float32 products to oneDNN, on the processors where torch's usual library is slow.

MKL leaves half of an AMD processor's AVX-512 unused, and oneDNN does not. torch hands a product to oneDNN when it may
use bfloat16 inside, and without Intel's AMX oneDNN never makes use of that.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from outrider.core import processor

FEWEST_MULTIPLICATIONS = 4_000_000
"""A call to oneDNN costs about 20 microseconds more, which a smaller product does not repay."""


@cache
def is_better() -> bool:
    """Faster than MKL, and seen to lose no digits."""
    if not processor.has("avx512bf16") or processor.has("amx-bf16"):
        return False
    finer_than_bf16 = torch.full((64, 64), 1 + 2**-12, dtype=torch.float32)
    with multiplying():
        return bool((finer_than_bf16 @ torch.ones_like(finer_than_bf16) > 64).all())


@contextmanager
def multiplying() -> Iterator[None]:
    products: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before = products.fp32_precision
    products.fp32_precision = "bf16"
    try:
        yield
    finally:
        products.fp32_precision = before
