"""The order of a run's tasks. Which worker does what, and when, is left to the pool or to Dask."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, TypeVar

from . import tasks
from .extras import Extra, Extras
from .folder import Folder, Saved
from .job import Entries, Target
from .outcome import Outcome, Summary
from .splitting import Piece
from .tasks import Failure, Progress
from .workers import Workers

Item = TypeVar("Item")
Work = Coroutine[Any, Any, Any]

# A client that is killed loses at most this much of a long run's finished steps.
_SAVE_EVERY_SECONDS = 5


def complete(work: Work) -> None:
    """On a thread of its own, since a notebook's has a loop already. Ctrl-C cancels it, and waits while it saves."""
    with closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as thread:
        task = loop.create_task(work)
        try:
            thread.submit(loop.run_until_complete, task).result()
        except BaseExceptionGroup as errors:
            first: BaseException = errors
            while isinstance(first, BaseExceptionGroup):
                first = first.exceptions[0]
            raise first from None
        finally:
            loop.call_soon_threadsafe(task.cancel)


class _Window:
    """Starts tasks so that only so many are unfinished at a time, which keeps memory flat."""

    def __init__(self, size: int) -> None:
        self._room = asyncio.Semaphore(size)

    async def start(self, group: asyncio.TaskGroup, work: Callable[..., Work], *arguments: Any) -> asyncio.Task[Any]:
        await self._room.acquire()
        task = group.create_task(work(*arguments))
        task.add_done_callback(lambda _: self._room.release())
        return task


async def each(work: Callable[[Item], Work], items: Iterable[Item], at_a_time: int) -> None:
    window = _Window(at_a_time)
    async with asyncio.TaskGroup() as group:
        for item in items:
            await window.start(group, work, item)


class Flow:
    def __init__(self, workers: Workers, folder: Folder, extras: Extras) -> None:
        self.workers, self.folder, self.extras = workers, folder, extras
        self.pieces = _Window(workers.in_flight)
        self.turn = asyncio.Lock()  # one run hands out all its pieces before the next, so runs finish one by one

    async def analyse(self, target: Target, is_current: bool) -> Summary:
        """A run whose saved outcome `is_current` only gets the files that it lacks."""
        return await _RunFlow(self, target).analyse(is_current)


class _RunFlow:
    def __init__(self, flow: Flow, target: Target) -> None:
        self._flow, self._workers, self._target = flow, flow.workers, target
        self._saved: Saved = flow.folder.load(target.name)
        self._saved_at = time.monotonic()
        self._failure: Failure | None = None
        self._unsaved = False

    async def analyse(self, is_current: bool) -> Summary:
        saved, extras = self._saved, self._flow.extras
        try:
            if not is_current:
                saved.outcome = await self._outcome()
                self._changed()
            problems = [await self._make(extra) for extra in extras.missing(self._target, saved)]
        finally:
            self._save()
        summary = extras.summary(self._target, saved)
        summary.problems += filter(None, problems)
        return summary

    async def _outcome(self) -> Outcome:
        saved = self._saved
        progress: Progress | Failure = await self._workers.run(tasks.begin, self._target, saved.entries)
        if isinstance(progress, Progress) and not progress.outcome:
            saved.add(progress.entries)
            await self._measure(progress.pieces)
            progress = self._failure or await self._workers.run(tasks.conclude, self._target, saved.entries)
        if isinstance(progress, Failure):
            return Outcome(Summary(problems=[progress.reason]))
        assert progress.outcome
        saved.entries = progress.entries  # without those of steps and options that are gone
        return progress.outcome

    async def _measure(self, pieces: list[Piece]) -> None:
        start, target = self._flow.pieces.start, self._target
        async with asyncio.TaskGroup() as group, self._flow.turn:
            for piece in pieces:
                if self._failure:
                    break
                if not piece.blocks:
                    await start(group, self._take_steps, piece)
                    continue
                leave = self._workers.leave
                reads = [await start(group, leave, tasks.read_block, target, piece, rows) for rows in piece.blocks]
                group.create_task(self._take_blocks(piece, reads))
                del reads  # which would keep the last step's sums

    async def _take_steps(self, piece: Piece) -> None:
        self._take(await self._workers.run(tasks.measure, self._target, piece))

    async def _take_blocks(self, piece: Piece, reads: list[asyncio.Task[Any]]) -> None:
        self._take(await self._workers.run(tasks.merge_blocks, self._target, piece, *await asyncio.gather(*reads)))

    def _take(self, found: Entries | Failure) -> None:
        if isinstance(found, Failure):
            self._failure = self._failure or found
        else:
            self._saved.add(found)
            self._changed()

    async def _make(self, extra: Extra) -> str | None:
        """The problem, if there is one."""
        contents: list[bytes] | Failure = await self._workers.run(extra.task, self._target, *extra.arguments)
        if isinstance(contents, Failure):
            return f"No {extra.title}. {contents.reason}"
        for path, content in zip(extra.paths, contents, strict=True):
            self._flow.folder.write(path, content)
            self._saved.files[path] = extra.key
        self._changed()
        return None

    def _changed(self) -> None:
        self._unsaved = True
        if time.monotonic() - self._saved_at > _SAVE_EVERY_SECONDS:
            self._save()

    def _save(self) -> None:
        if self._unsaved:
            self._flow.folder.save(self._target.name, self._saved)
            self._saved_at, self._unsaved = time.monotonic(), False
