"""Two lists of tasks at once, so that the serial stretches of one are filled by the other."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import partial

from ...common.threads import one_blas_thread, thread_count
from ..views.plain import Progress

_TICKS = 100  # of progress, for each task
_REPORT_SECONDS = 0.1


@one_blas_thread()
def side_by_side(
    work: Callable[[int, Progress], object], own: Sequence[int], others: Sequence[int], progress: Progress
) -> None:
    """Works through `own` on the calling thread, and through `others` beside it. Only this thread calls `progress`."""
    ticks, caller, stopped = dict.fromkeys([*own, *others], 0), threading.get_ident(), threading.Event()

    def report() -> None:
        progress(sum(ticks.values()), _TICKS * len(ticks))

    def advance(task: int, done: int, total: int) -> None:
        if stopped.is_set():
            raise CancelledError
        ticks[task] = _TICKS * done // max(total, 1)
        if threading.get_ident() == caller:
            report()

    def work_through(tasks: Sequence[int]) -> None:
        for task in tasks:
            work(task, partial(advance, task))
            advance(task, 1, 1)

    if thread_count() == 1 or not others:
        return work_through([*others, *own])
    with ThreadPoolExecutor(1) as pool:
        beside = pool.submit(copy_context().run, work_through, others)
        try:
            work_through(own)
            while wait([beside], _REPORT_SECONDS).not_done:
                report()
            beside.result()
            report()
        finally:
            stopped.set()
