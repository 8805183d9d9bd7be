"""A real Dask scheduler and worker processes on loopback. Each worker has a result cache of its own."""

import os
import subprocess
import sys
from contextlib import contextmanager

from distributed import Client

_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster:
    def __init__(self, folder):
        self.folder, self.file, self.processes, self.workers = folder, str(folder / "scheduler.json"), [], []

    def start(self, *arguments, **environment):
        with open(self.folder / "log", "ab") as log:
            command = [sys.executable, "-m", "dask", *arguments, *_LOOPBACK, "--scheduler-file", self.file]
            process = subprocess.Popen(command, cwd=self.folder, env=os.environ | environment, stdout=log, stderr=log)
        self.processes.append(process)
        return process

    def grow_to(self, count):
        while sum(worker.poll() is None for worker in self.workers) < count:
            cache = str(self.folder / f"cache-{len(self.workers)}")
            options = ["--nthreads", "1", "--no-nanny", "--local-directory", str(self.folder)]
            self.workers.append(self.start("worker", *options, PENULT_CACHE_DIR=cache))
        if count:
            self.client.wait_for_workers(count)


@contextmanager
def cluster_in(folder, workers):
    cluster = Cluster(folder)
    try:
        cluster.scheduler = cluster.start("scheduler", "--port", "0")
        with Client(scheduler_file=cluster.file, set_as_default=False) as cluster.client:
            cluster.grow_to(workers)
            yield cluster
    finally:
        for process in cluster.processes:
            process.kill()
            process.wait()
