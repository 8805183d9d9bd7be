"""Where tasks run: in processes on this machine, or on a Dask cluster."""

from __future__ import annotations

import asyncio
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import resource_tracker
from typing import TYPE_CHECKING, Any, Protocol

from ...common.errors import InputError
from ...store import Address, StorageError
from .tasks import Failure

if TYPE_CHECKING:
    from distributed import Client

_notes = logging.getLogger("penult")

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# Enough to occupy workers that join after the start, as they do from a queue.
_FEWEST_CLUSTER_TASKS = 512
_KILLED = Failure(
    "Its workers died more than once, most likely for lack of memory: use fewer workers, fewer metrics or --max-rows."
)


class Workers(Protocol):
    in_flight: int  # how many tasks to hand over at a time

    async def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The task's result, or a Failure."""

    async def leave(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """What stands for the task's result as an argument of another task."""


async def _finished(future: Any) -> None:
    """Wait for a future of a pool or of Dask. Unlike asyncio's own wrapper, this leaves it alone when cancelled."""
    loop, done = asyncio.get_running_loop(), asyncio.Event()

    def wake(_: object) -> None:
        with suppress(RuntimeError):  # the batch was stopped, and its loop with it
            loop.call_soon_threadsafe(done.set)

    future.add_done_callback(wake)
    await done.wait()


def _serve(client: int) -> None:
    """Leave Ctrl-C to the client, and end with it even if it is killed."""

    def watch() -> None:
        while os.getppid() == client:
            time.sleep(1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


def _hold_back_ctrl_c() -> None:
    """From the loop's thread and so from the workers that it starts, which would print a traceback while loading."""
    if os.name == "posix":
        resource_tracker.ensure_running()  # first, since starting it lets the signal through again
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])


class _Pool:
    """Processes that start on first use, and again after one has died."""

    def __init__(self, count: int, on_death: Callable[[], None] = lambda: None) -> None:
        self._count, self._on_death = count, on_death
        self._executor: Any = None

    async def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        from loky import ProcessPoolExecutor

        if not self._executor:
            _hold_back_ctrl_c()
            self._executor = ProcessPoolExecutor(
                self._count, initializer=_serve, initargs=(os.getpid(),), env=_ONE_THREAD
            )
        executor = self._executor
        try:
            return await _result(executor, function, *arguments)
        except BrokenExecutor:
            if executor is self._executor:
                self._executor = None
                self._on_death()
            raise

    def close(self) -> None:
        if self._executor:
            self._executor.shutdown(kill_workers=True)


async def _result(executor: Executor, function: Callable[..., Any], *arguments: Any) -> Any:
    future: Future[Any] = executor.submit(function, *arguments)
    await _finished(future)
    return future.result()


class Processes:
    def __init__(self, count: int) -> None:
        self.in_flight = 2 * count
        self._pool = _Pool(count, lambda: _notes.warning("A worker died: its pool's tasks are repeated one at a time."))
        self._alone, self._turn = _Pool(1), asyncio.Lock()

    async def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        # A death breaks the whole pool. Only a task that also dies in a process of its own is to blame.
        with suppress(BrokenExecutor):
            return await self._pool.run(function, *arguments)
        async with self._turn:
            with suppress(BrokenExecutor):
                return await self._alone.run(function, *arguments)
        return _KILLED

    leave = run

    def close(self) -> None:
        self._pool.close()
        self._alone.close()


class ThisProcess:
    in_flight = 1

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)

    async def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return await _result(self._thread, function, *arguments)

    leave = run

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)


class Cluster:
    def __init__(self, client: Client) -> None:
        self._client, self._turn = client, asyncio.Lock()
        self._futures: set[Any] = set()
        threads = sum(client.nthreads().values())
        self.in_flight = max(_FEWEST_CLUSTER_TASKS, 4 * threads)
        if not threads:
            _notes.info("The scheduler has no workers yet: waiting for them.")

    async def leave(self, function: Callable[..., Any], *arguments: Any) -> Any:
        from distributed import Future as DaskFuture

        # Merging goes before other work, since it frees the memory that its blocks hold.
        merges = any(isinstance(argument, DaskFuture) for argument in arguments)
        if self._client.status != "running":
            raise self._lost()
        future = self._client.submit(function, *arguments, pure=False, priority=int(merges))
        self._futures.add(future)
        await _finished(future)
        self._futures.remove(future)
        return future

    async def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        from distributed import KilledWorker

        with suppress(KilledWorker):
            return await self._fetch(function, *arguments)
        # Dask also blames a task that only waited on the same worker, each time, as the one that killed it.
        async with self._turn:
            with suppress(KilledWorker):
                return await self._fetch(function, *arguments)
        return _KILLED

    async def _fetch(self, function: Callable[..., Any], *arguments: Any) -> Any:
        from distributed import KilledWorker

        future = await self.leave(function, *arguments)

        def fetch() -> Any:
            try:
                return future.result()
            except CancelledError:  # asyncio would take it for its own
                raise self._lost() from None
            except (KilledWorker, OSError):
                raise
            except Exception as error:  # tasks return their own errors, so this one could not even start
                raise InputError(
                    f"The cluster cannot load the tasks ({str(error).partition('.')[0]}): "
                    "install the same packages, Penult included, for the client, the scheduler and every worker."
                ) from error

        return await asyncio.to_thread(fetch)

    def _lost(self) -> StorageError:
        return StorageError(
            "The scheduler is gone, or has dropped the tasks. What is done is kept: repeat the command."
        )

    def close(self) -> None:
        if self._client.status == "running":
            self._client.cancel(list(self._futures))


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
    with ExitStack() as stack:
        workers: Processes | ThisProcess | Cluster
        if scheduler is None:
            workers = Processes(count) if count else ThisProcess()
        elif isinstance(scheduler, str | os.PathLike):
            workers = Cluster(stack.enter_context(_connect(os.fspath(scheduler))))
        else:
            workers = Cluster(scheduler)
        stack.callback(workers.close)
        yield workers
