"""Numba kernels, which are cached on disk wherever that is possible."""

from collections.abc import Callable
from typing import Any

import numba

from outrider.core.notes import note


def kernel(*signature: Any, **options: Any) -> Callable[[Callable], Any]:
    """`numba.njit`, with its arguments."""

    def decorate(function: Callable) -> Any:
        try:
            return numba.njit(*signature, cache=True, **options)(function)
        except RuntimeError:  # Numba found no folder that it can write to
            note(
                "Compiled kernels cannot be cached, so every start is slower. Set NUMBA_CACHE_DIR to a writable folder."
            )
            return numba.njit(*signature, **options)(function)

    return decorate
