"""Numba's `njit`, with the machine code kept on disk wherever that is possible."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba

from .cache import cache_folder


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        # Numba tries the source's folder and then the user's home, and raises if it can write to neither.
        with suppress(RuntimeError):
            return numba.njit(cache=True, **options)(function)
        numba.config.CACHE_DIR = str(cache_folder() / "kernels")
        with suppress(RuntimeError):
            return numba.njit(cache=True, **options)(function)
        return numba.njit(**options)(function)

    return decorate
