"""Threads for work that releases the GIL."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, TypeVar

from .errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")
Spread = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]

# Each thread holds a few chunks, so this also bounds memory on a large machine.
_MOST_THREADS_BY_DEFAULT = 16
_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)

_blas_lock = threading.Lock()
_blas_limit = ExitStack()
_blas_users = 0


@contextmanager
def limited_threads(count: int) -> Iterator[None]:
    """Sets `thread_count` for the calling thread alone, as for one task among others in a process."""
    token = _limit.set(count)
    try:
        yield
    finally:
        _limit.reset(token)


def thread_count() -> int:
    """`PENULT_THREADS`, or the number of cores that this process may use. On a pool's thread, its share of them."""
    if limit := _limit.get():
        return limit
    if asked := os.environ.get("PENULT_THREADS"):
        if not asked.isdecimal() or int(asked) < 1:
            raise InputError(f"PENULT_THREADS must be a positive whole number, not {asked!r}.")
        return int(asked)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MOST_THREADS_BY_DEFAULT)


@lru_cache(maxsize=1)
def _blas_libraries(scipy_loaded: bool) -> Any:
    """Finding them is slow, so it is repeated only once SciPy has brought a BLAS of its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keeps BLAS off the cores that our threads use. The limit is process-wide, so the last of its callers lifts it.

    Never enter it in a generator: an exception's traceback would keep that alive, and the limit with it.
    """
    global _blas_users
    with _blas_lock:
        if not _blas_users:
            _blas_limit.enter_context(_blas_libraries("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas"))
        _blas_users += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if not _blas_users:
                _blas_limit.close()


def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, initializer=_limit.set, initargs=(max(1, thread_count() // threads),))


def map_in_order(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int | None = None
) -> Generator[Result, None, None]:
    """Like `map`, on threads. It runs only a little ahead of its consumer, so memory stays flat."""
    threads = threads or thread_count()
    if isinstance(items, Sized):
        threads = min(threads, len(items))
    if threads <= 1:
        yield from map(function, items)
        return
    pool = _pool(threads)
    running: deque[Future[Result]] = deque()
    try:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


@one_blas_thread()
def on_threads(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    threads: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> list[Result]:
    """All of `map_in_order` at once, for numerical work. `progress` gets the number done and the total."""
    results = []
    for result in map_in_order(function, items, threads):
        results.append(result)
        if progress:
            progress(len(results), len(items))
    return results


@contextmanager
def kept_threads() -> Iterator[Spread]:
    """An `on_threads` that keeps its threads, for a loop that calls it every millisecond."""
    threads = thread_count()
    with one_blas_thread(), _pool(threads) as pool:

        def spread(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
            size = -(-len(items) // threads)
            own, *others = (map(function, items[start : start + size]) for start in range(0, len(items), size))
            running = [pool.submit(list, share) for share in others]
            return [*own, *(result for future in running for result in future.result())]

        yield spread
