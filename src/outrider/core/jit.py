"""Numba kernels, which are cached on disk wherever that is possible."""

from collections.abc import Callable, Sequence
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


def compiled_for(function: Any, leading_types: Sequence[Any], arguments: Sequence[Any]) -> Callable:
    """The kernel for first arguments of these types, and further ones like those given.

    Left to itself, Numba would compile a kernel that is handed functions anew for each of them, and in each process.
    The result checks no types, so it must only ever be given arguments of the same kinds.
    """
    return function.compile((*leading_types, *map(numba.typeof, arguments)))
