"""Threads for work that releases the GIL, with a bounded number of results in flight."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from .errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each thread holds a few chunks, so this also bounds memory on a large machine.
_MOST_THREADS_BY_DEFAULT = 16
_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)


@contextmanager
def limited_threads(count: int) -> Iterator[None]:
    """Sets `thread_count` for the calling thread alone, as for one task among others in a process."""
    token = _limit.set(count)
    try:
        yield
    finally:
        _limit.reset(token)


def thread_count() -> int:
    """`PENULT_THREADS`, or the number of cores that this process may use."""
    if limit := _limit.get():
        return limit
    if asked := os.environ.get("PENULT_THREADS"):
        if not asked.isdecimal() or int(asked) < 1:
            raise InputError(f"PENULT_THREADS must be a positive whole number, not {asked!r}.")
        return int(asked)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MOST_THREADS_BY_DEFAULT)


def map_in_order(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int | None = None
) -> Generator[Result, None, None]:
    """Like `map`, on threads. It runs only a little ahead of its consumer, so memory stays flat."""
    threads = threads or thread_count()
    if threads == 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(threads)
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
