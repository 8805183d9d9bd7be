"""The worker process that batches and the server share."""

import os
import subprocess
import sys
import time

import psutil
import pytest

from penult.service.processes import WorkerDiedError, WorkerProcess


def test_a_call_reports_progress_and_outlives_printing_and_a_death():
    def count(total, progress):
        print("a library's chatter", sys.stdin.read())
        for done in range(total):
            progress(done, total)
        return os.getpid()

    reports = []
    with WorkerProcess() as process:
        first = process.call(count, 2, progress=lambda *state: reports.append(state))
        assert reports == [(0, 2), (1, 2)] and first == process.call(os.getpid) != os.getpid()
        with pytest.raises(WorkerDiedError, match="status 3"):
            process.call(os._exit, 3)
        second = process.call(os.getpid)
    assert second != first and not psutil.pid_exists(second)
    with pytest.raises(WorkerDiedError):
        process.call(os.getpid)


def test_a_busy_worker_ends_with_a_parent_that_is_killed():
    script = """
import os, time
from penult.service.processes import WorkerProcess
work = lambda progress: (progress(os.getpid()), time.sleep(600))
WorkerProcess().call(work, progress=lambda id: print(id, flush=True))
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    deadline = time.monotonic() + 60
    while worker.is_running() and worker.status() != "zombie":
        assert time.monotonic() < deadline
        time.sleep(0.05)
