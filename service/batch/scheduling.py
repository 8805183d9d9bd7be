"""Keeps the workers busy with tasks, each of which may lead to more."""

import logging
from collections import deque
from collections.abc import Callable, Iterable
from queue import SimpleQueue
from typing import Any, NamedTuple

from ..processes import WorkerDiedError
from .tasks import Failure
from .workers import Workers

_notes = logging.getLogger("penult")

_KILLED = Failure(
    "Its workers died more than once, most likely for lack of memory: use fewer workers, fewer metrics or --max-rows."
)


class TaskCall(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    then: Callable[[Any], "Iterable[TaskCall] | None"]  # takes the result or a Failure, here, and gives what follows


def work_through(workers: Workers, first_calls: Iterable[TaskCall]) -> None:
    """What follows a call goes before the next first one, so runs finish one by one and memory stays flat."""
    starts = iter(first_calls)
    ready: deque[TaskCall] = deque()
    suspects: deque[TaskCall] = deque()
    running: dict[Any, TaskCall] = {}
    finished: SimpleQueue[Any] = SimpleQueue()

    def submit(call: TaskCall) -> None:
        future = workers.submit(call.function, *call.arguments)
        running[future] = call
        future.add_done_callback(finished.put)

    try:
        while True:
            while len(running) < workers.in_flight and (call := ready.popleft() if ready else next(starts, None)):
                submit(call)
            # A task may die of its neighbours' memory, so only one that also dies alone is to blame.
            if is_alone := bool(suspects and not running):
                submit(suspects.popleft())
            if not running:
                return
            call = running.pop(future := finished.get())
            try:
                result = workers.result(future)
            except WorkerDiedError:
                if not is_alone:
                    _notes.warning("A worker died: its task is repeated at the end, alone.")
                    suspects.append(call)
                    continue
                result = _KILLED
            ready.extend(call.then(result) or ())
    finally:
        workers.close(list(running))
