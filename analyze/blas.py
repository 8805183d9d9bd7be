"""Runs numerical work on Penult's own threads, with BLAS held to one thread each so that cores are not shared."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from ..common.threads import map_in_order

Item = TypeVar("Item")
Result = TypeVar("Result")

_lock = threading.Lock()
_limits = ExitStack()
_users = 0


@lru_cache(maxsize=1)
def _controller(scipy_loaded: bool) -> ThreadpoolController:
    """Finding the libraries is slow, so it is repeated only once SciPy has brought a BLAS of its own."""
    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is process-wide, so the last of several callers lifts it."""
    global _users
    with _lock:
        _users += 1
        if _users == 1:
            _limits.enter_context(_controller("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limits.close()


def parallel_map(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int | None = None
) -> Iterator[Result]:
    """`function` of each item, in order."""
    with one_blas_thread():
        yield from map_in_order(function, items, threads)
