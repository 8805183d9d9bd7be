"""Spreads work that releases the GIL over the cores.

Numba's own threading layers are not safe to enter from several threads, so kernels are serial and run here.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from ...store.parallel import map_in_order, thread_count

Item = TypeVar("Item")
Result = TypeVar("Result")
Spread = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]

_this_thread = threading.local()
_blas_lock = threading.Lock()
_blas_holders = 0
_blas_limit: Any = None


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Our threads each call BLAS, whose own would fight them. The setting is global: the last one out restores it."""
    global _blas_holders, _blas_limit
    with _blas_lock:
        if not _blas_holders:
            _blas_limit = threadpool_limits(1, "blas")
        _blas_holders += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_holders -= 1
            if not _blas_holders:
                _blas_limit.restore_original_limits()


def spans(count: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def even_spans(count: int, smallest: int) -> list[slice]:
    """One span for each thread, or fewer if they would be under `smallest`."""
    return spans(count, -(-count // max(1, min(thread_count(), count // smallest))))


def lazy_map(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`map` on threads. Inside another such map it stays on its thread, since the cores are already busy."""

    def marked(item: Item) -> Result:
        _this_thread.is_worker = True
        return function(item)

    if len(items) < 2 or thread_count() == 1 or getattr(_this_thread, "is_worker", False):
        return map(function, items)
    return map_in_order(marked, items)


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    return list(lazy_map(function, items))


@contextmanager
def workers() -> Iterator[Spread]:
    """A `parallel_map` that keeps its threads, for a loop that calls it every millisecond."""
    threads = thread_count()
    with ThreadPoolExecutor(threads) as pool:

        def spread(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
            def run(share: slice) -> list[Result]:
                return [function(item) for item in items[share]]

            own, *others = spans(len(items), -(-len(items) // threads))
            running = [pool.submit(run, share) for share in others]
            return run(own) + [result for future in running for result in future.result()]

        yield spread
