"""Where tasks run: in this process, in processes on this machine, or on a Dask cluster."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from queue import LifoQueue
from typing import TYPE_CHECKING, Any

from ...common.errors import InputError
from ...store import Address, StorageError
from ..processes import WorkerDiedError, WorkerProcess

if TYPE_CHECKING:
    from distributed import Client

_notes = logging.getLogger("penult")

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# Enough to occupy workers that join after the start, as they do from a queue.
_FEWEST_CLUSTER_TASKS = 512
_SCHEDULER_LOST = "The scheduler is gone, or has dropped the tasks. What is done is kept: repeat the command."


class Workers:
    """This process itself. The subclasses hand tasks to others."""

    in_flight = 1  # how many tasks to hand over at a time

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """A future."""
        future: Future[Any] = Future()
        future.set_result(function(*arguments))
        return future

    def result(self, future: Any) -> Any:
        """Raises WorkerDiedError if the task's worker did."""
        return future.result()

    def close(self, unfinished: list[Any]) -> None:
        pass


class Processes(Workers):
    def __init__(self, count: int) -> None:
        self.in_flight = 2 * count
        # A user's metric may import what lies beside their script.
        environment = _ONE_THREAD | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        self._processes = [WorkerProcess(environment) for _ in range(count)]
        self._idle: LifoQueue[WorkerProcess] = LifoQueue()  # so that no more start than are needed
        for process in self._processes:
            self._idle.put(process)
        self._threads = ThreadPoolExecutor(count)

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        def call() -> Any:
            process = self._idle.get()
            try:
                return process.call(function, *arguments)
            finally:
                self._idle.put(process)

        return self._threads.submit(call)

    def close(self, unfinished: list[Any]) -> None:
        for process in self._processes:
            process.close()
        self._threads.shutdown(cancel_futures=True)


class Cluster(Workers):
    def __init__(self, client: Client) -> None:
        self._client = client
        threads = sum(client.nthreads().values())
        self.in_flight = max(_FEWEST_CLUSTER_TASKS, 4 * threads)
        if not threads:
            _notes.info("The scheduler has no workers yet: waiting for them.")

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if self._client.status != "running":
            raise StorageError(_SCHEDULER_LOST)
        return self._client.submit(function, *arguments, pure=False)

    def result(self, future: Any) -> Any:
        from distributed import KilledWorker

        try:
            return future.result()
        except KilledWorker:
            raise WorkerDiedError(1) from None
        except (CancelledError, OSError):
            raise StorageError(_SCHEDULER_LOST) from None
        except Exception as error:  # tasks return their own errors, so this one could not even start
            raise InputError(
                f"The cluster cannot load the tasks ({str(error).partition('.')[0]}): "
                "install the same packages, Penult included, for the client, the scheduler and every worker."
            ) from error

    def close(self, unfinished: list[Any]) -> None:
        if self._client.status == "running":
            self._client.cancel(unfinished)


def _connect(address: str) -> Client:
    try:
        from distributed import Client
    except ModuleNotFoundError:
        raise InputError("A scheduler needs Dask: install Penult with its cluster extra.") from None
    try:
        if address.endswith(".json"):
            os.stat(address)  # Dask would wait for ever for a file that is not there
            return Client(scheduler_file=address, set_as_default=False)
        return Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address} ({error}): give its address, as in tcp://HOST:8786, "
            "or its .json file."
        ) from None


@contextmanager
def workers_at(scheduler: Address | Client | None, count: int) -> Iterator[Workers]:
    if isinstance(scheduler, str | os.PathLike):
        with _connect(os.fspath(scheduler)) as client:
            yield Cluster(client)
    else:
        yield Cluster(scheduler) if scheduler is not None else Processes(count) if count else Workers()
