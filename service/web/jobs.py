"""A bounded queue of jobs, which worker processes compute and whose answers are kept for a while."""

import threading
import time
from collections import OrderedDict
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from ..processes import WorkerDiedError, WorkerProcess
from ..views.registry import Lane
from .answers import answer_query, load_analyses
from .messages import Answer, Query

_KEPT_JOBS = 4096
_KEPT_BYTES = 2**28
_KEPT_FILE_BYTES = 2**32
_RETRY_SECONDS = 2  # until then, those who repeat a request share its failure, or its partial answer


class QueueFullError(Exception):
    pass


@dataclass
class QueuedQuery:
    id: str
    query: Query
    answer: Future[Answer] = field(default_factory=Future)
    progress: float = 0.0
    finished_at: float = 0.0

    @property
    def state(self) -> str:
        if self.answer.done():
            return "done" if self.answer.result().status == 200 else "failed"
        return "running" if self.answer.running() else "queued"

    def is_stale(self) -> bool:
        """Files may arrive or be restored with no change to the manifest, so only a whole answer lasts."""
        if not self.answer.done() or time.monotonic() - self.finished_at < _RETRY_SECONDS:
            return False
        return self.state == "failed" or self.answer.result().is_partial

    def compute(self, worker: WorkerProcess) -> Answer:
        def advance(done: int, total: int) -> None:
            self.progress = done / max(total, 1)

        try:
            return worker.call(answer_query, self.query, progress=advance)
        except (WorkerDiedError, OSError):
            return Answer.failure(500, "The worker process stopped, perhaps for lack of memory: ask for fewer rows.")

    def description(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "view": self.query.view,
            "runs": list(self.query.runs),
            "state": self.state,
            "progress": self.progress,
            "result": f"/api/jobs/{self.id}/result",
        }


class Jobs:
    def __init__(self, workers: int, queue_size: int, warm: bool = False) -> None:
        """`warm` starts the workers of quick jobs at once, so that the first page waits for no import."""
        self._queue_size = queue_size
        self._lock = threading.Lock()
        self._jobs: OrderedDict[str, QueuedQuery] = OrderedDict()  # the least recently used first
        sizes: dict[Lane, int] = {"light": 1, "quick": workers, "slow": workers}
        self._queues: dict[Lane, SimpleQueue[QueuedQuery | None]] = {lane: SimpleQueue() for lane in sizes}
        self._unfinished = dict.fromkeys(sizes, 0)
        self._workers = [(lane, WorkerProcess()) for lane, size in sizes.items() for _ in range(size)]
        self._closed = False
        for lane, worker in self._workers:
            threading.Thread(target=self._work, args=(lane, worker, warm and lane != "slow"), daemon=True).start()

    def submit(self, id: str, query: Query, lane: Lane) -> QueuedQuery:
        """The job with this id, which is queued unless it is under way or done."""
        with self._lock:
            job = self._jobs.get(id)
            if not job or job.is_stale():
                if self._unfinished[lane] >= self._queue_size:
                    raise QueueFullError(f"{self._queue_size} jobs are under way already: try again shortly.")
                self._jobs[id] = job = QueuedQuery(id, query)
                self._unfinished[lane] += 1
                self._queues[lane].put(job)
            self._jobs.move_to_end(id)
            return job

    def find(self, id: str) -> QueuedQuery | None:
        return self._jobs.get(id)

    def unfinished(self) -> list[QueuedQuery]:
        with self._lock:
            return [job for job in self._jobs.values() if not job.answer.done()]

    def close(self) -> None:
        self._closed = True
        for lane, worker in self._workers:
            self._queues[lane].put(None)
            worker.close()

    def _work(self, lane: Lane, worker: WorkerProcess, warm: bool) -> None:
        if warm:
            with suppress(WorkerDiedError):
                worker.call(load_analyses)
        while job := self._queues[lane].get():
            job.answer.set_running_or_notify_cancel()
            answer = job.compute(worker)
            if self._closed:
                answer = Answer.failure(503, "The server is stopping.")
            with self._lock:
                job.progress, job.finished_at = 1.0, time.monotonic()
                self._unfinished[lane] -= 1
                self._forget_old_answers()
                self._jobs.move_to_end(job.id)
                job.answer.set_result(answer)

    def _forget_old_answers(self) -> None:
        in_memory = on_disk = 0
        for count, job in enumerate(reversed([job for job in self._jobs.values() if job.finished_at])):
            if not job.answer.done():
                continue
            answer = job.answer.result()
            in_memory, on_disk = in_memory + len(answer.body), on_disk + answer.size
            if count > _KEPT_JOBS or (on_disk > _KEPT_FILE_BYTES if answer.path else in_memory > _KEPT_BYTES):
                del self._jobs[job.id]
                if answer.path:
                    Path(answer.path).unlink(missing_ok=True)
