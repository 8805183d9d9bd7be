"""Compiles the few hot loops. Importing this imports numba, which takes half a second."""

from collections.abc import Callable
from typing import Any

import numba

from ..common.cache_folder import cache_folder


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """`numba.njit`, releasing the GIL and keeping the compiled code on disk.

    Kernels are serial and run on Penult's threads: numba's own pools are not safe to enter from several threads.
    """
    options = {"nogil": True, **options}

    def compile_on_first_use(function: Callable[..., Any]) -> Any:
        chosen = numba.config.CACHE_DIR
        # Numba tries the install and then the home folder, and raises if it can write to neither.
        for folder in (chosen, str(cache_folder() / "kernels")):
            numba.config.CACHE_DIR = folder
            try:
                return numba.njit(cache=True, **options)(function)
            except RuntimeError:
                continue
            finally:
                numba.config.CACHE_DIR = chosen
        return numba.njit(**options)(function)

    return compile_on_first_use(function) if function else compile_on_first_use
