"""Cuts rows into spans, and spreads the work on them over threads."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from ...common.threads import thread_count
from ..blas import parallel_map

Item = TypeVar("Item")
Result = TypeVar("Result")
Spread = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]

_this_thread = threading.local()


def spans(count: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def even_spans(count: int, smallest: int) -> list[slice]:
    """One span for each thread, or fewer if they would be under `smallest`."""
    return spans(count, -(-count // max(1, min(thread_count(), count // smallest))))


def lazily_on_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`map` on threads. Inside another such map it stays on its thread, since the cores are already busy."""

    def marked(item: Item) -> Result:
        _this_thread.is_worker = True
        return function(item)

    if len(items) < 2 or thread_count() == 1 or getattr(_this_thread, "is_worker", False):
        return map(function, items)
    return parallel_map(marked, items)


def on_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    return list(lazily_on_threads(function, items))


@contextmanager
def workers() -> Iterator[Spread]:
    """A `on_threads` that keeps its threads, for a loop that calls it every millisecond."""
    threads = thread_count()
    with ThreadPoolExecutor(threads) as pool:

        def spread(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
            def run(share: slice) -> list[Result]:
                return [function(item) for item in items[share]]

            own, *others = spans(len(items), -(-len(items) // threads))
            running = [pool.submit(run, share) for share in others]
            return run(own) + [result for future in running for result in future.result()]

        yield spread
