"""A bounded queue of jobs, which worker processes compute and whose answers are kept for a while.

In a process of its own a job can neither hold the server's interpreter lock nor bring the server down.
"""

import pickle
import subprocess
import sys
import threading
import time
from collections import OrderedDict
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from ..views.registry import Lane
from .messages import Answer, Query

_KEPT_JOBS = 4096
_KEPT_BYTES = 2**28
_KEPT_FILE_BYTES = 2**32
_RETRY_SECONDS = 2  # until then, those who repeat a failed request share its failure


class QueueFullError(Exception):
    pass


@dataclass
class Job:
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

    def description(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "view": self.query.view,
            "runs": list(self.query.runs),
            "state": self.state,
            "progress": self.progress,
            "result": f"/api/jobs/{self.id}/result",
        }


class Worker:
    """One process, started when it is first needed and again after it has died."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> subprocess.Popen[bytes]:
        if not self._process or self._process.poll() is not None:
            self.stop()
            # -P keeps the working directory, which may hold another team's files, off the import path.
            command = [sys.executable, "-P", "-m", f"{__package__}.worker"]
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        return self._process

    def compute(self, job: Job) -> Answer:
        try:
            process = self.start()
            assert process.stdin and process.stdout
            pickle.dump(job.query, process.stdin)
            process.stdin.flush()
            while not isinstance(message := pickle.load(process.stdout), Answer):
                job.progress = message
            return message
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            self.stop()
            return Answer.failure(500, "The worker process stopped, perhaps for lack of memory: ask for fewer rows.")

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            with suppress(OSError), process:  # closes the pipes and waits
                pass


class Jobs:
    def __init__(self, workers: int, queue_size: int) -> None:
        self._queue_size = queue_size
        self._lock = threading.Lock()
        self._jobs: OrderedDict[str, Job] = OrderedDict()  # the least recently used first
        sizes: dict[Lane, int] = {"light": 1, "quick": workers, "slow": workers}
        self._queues: dict[Lane, SimpleQueue[Job | None]] = {lane: SimpleQueue() for lane in sizes}
        self._unfinished = dict.fromkeys(sizes, 0)
        self._workers = [(lane, Worker()) for lane, size in sizes.items() for _ in range(size)]
        self._closed = False
        for lane, worker in self._workers:
            threading.Thread(target=self._work, args=(lane, worker), daemon=True).start()

    def warm_up(self) -> None:
        """Before any job is submitted: start the workers of quick jobs, so that the first page waits for no import."""
        for lane, worker in self._workers:
            if lane != "slow":
                worker.start()

    def submit(self, id: str, query: Query, lane: Lane) -> Job:
        """The job with this id, which is queued unless it is under way or done."""
        with self._lock:
            job = self._jobs.get(id)
            if not job or (job.state == "failed" and time.monotonic() - job.finished_at > _RETRY_SECONDS):
                if self._unfinished[lane] >= self._queue_size:
                    raise QueueFullError(f"{self._queue_size} jobs are under way already: try again shortly.")
                self._jobs[id] = job = Job(id, query)
                self._unfinished[lane] += 1
                self._queues[lane].put(job)
            self._jobs.move_to_end(id)
            return job

    def find(self, id: str) -> Job | None:
        return self._jobs.get(id)

    def unfinished(self) -> list[Job]:
        with self._lock:
            return [job for job in self._jobs.values() if not job.answer.done()]

    def close(self) -> None:
        self._closed = True
        for lane, worker in self._workers:
            self._queues[lane].put(None)
            worker.stop()

    def _work(self, lane: Lane, worker: Worker) -> None:
        while (job := self._queues[lane].get()) and not self._closed:
            job.answer.set_running_or_notify_cancel()
            answer = worker.compute(job)
            with self._lock:
                job.progress, job.finished_at = 1.0, time.monotonic()
                self._unfinished[lane] -= 1
                self._forget_old_answers()
                self._jobs.move_to_end(job.id)
                job.answer.set_result(answer)
        worker.stop()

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
