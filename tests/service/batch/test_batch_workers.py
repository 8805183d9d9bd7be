"""Real worker processes, on this machine and under a Dask scheduler, some of which die."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from functools import partial

import pandas as pd
import psutil
import pytest

from penult.service import run_batch
from penult.service.batch import job
from penult.store import InputError, StorageError, convert
from tests.service.batch.archives import record, wide
from tests.service.batch.clusters import cluster_in

METRICS = ["vovu", "diversity", "rankme", "nc1", "cka"]


def dying(marker, rows=None):
    """A metric that kills its worker at step 2: once, or always at a probe with so many rows."""
    client = os.getpid()

    def mean(step):
        if os.getpid() != client and step.step == 2 and rows in (None, step.moments.count):
            try:
                os.close(os.open(marker, os.O_CREAT | (0 if rows else os.O_EXCL)))
                os.kill(os.getpid(), signal.SIGKILL)
            except FileExistsError:
                pass
        return step.moments.mean.mean()

    return mean


def wait_for(condition):
    while not condition():
        time.sleep(0.05)


@pytest.fixture(scope="module")
def cluster(s3_server, tmp_path_factory):
    with cluster_in(tmp_path_factory.mktemp("cluster"), 2) as running:
        yield running


@pytest.fixture
def fresh(cluster):
    cluster.grow_to(2)
    for cache in cluster.folder.glob("cache-*"):
        shutil.rmtree(cache)
    return cluster


def test_a_cluster_gives_the_same_though_a_worker_is_killed(fresh, root, here, out, own, small_chunks, tmp_path):
    record(root / "tall.zarr", 1, steps=[1, 2, 3], rows=900, held_out=())
    record(root / "long.h5", 2, steps=range(3, 12), rows=20)
    record(root / "small.zarr", 3, steps=[3, 4], rows=10)
    options = {"metrics": [*METRICS, own("mean", dying(str(tmp_path / "died")))], "task_bytes": 1000}
    alive = [worker for worker in fresh.workers if worker.poll() is None]
    done = run_batch(root, tmp_path / "on cluster", scheduler=fresh.client, **options)
    assert not done.problems
    assert Counter(worker.poll() for worker in alive) == {None: 1, -signal.SIGKILL: 1}
    pd.testing.assert_frame_equal(done.table(), here(**options).table(), check_exact=True)
    assert (done.folder / "index.html").read_bytes() == (out / "index.html").read_bytes()
    wait_for(lambda: not fresh.client.who_has())  # nothing stays behind on the cluster


def test_workers_read_a_bucket_themselves_and_each_step_once(fresh, s3_server, bucket, archive, here, penult, tmp_path):
    record(archive / "bare.zarr", 3, held_out=())
    for name in ("a.zarr", "bare.zarr", "sweep/b.h5"):
        convert(archive / name, f"{bucket}/archive/{name}")
    shutil.rmtree(archive / "sweep/c.zarr")
    s3_server.reset()
    options = {"metrics": METRICS[:4], "task_bytes": 1}
    done = run_batch(f"{bucket}/archive", tmp_path / "from bucket", scheduler=fresh.file, **options)
    pd.testing.assert_frame_equal(done.table(), here(**options).table(), check_exact=True)
    chunks = Counter(request.path for request in s3_server.requests if "/activations/" in request.path)
    # Without validation data, each worker also reads the one step on which the verdict's estimate rests.
    assert sorted(chunks.values())[:-1] == [1] * 11 and max(chunks.values()) <= 1 + 2
    assert sum(any(cache.rglob("??/*")) for cache in fresh.folder.glob("cache-*")) == 2

    record(f"{bucket}/archive/a.zarr", 1, steps=[7])
    address = fresh.client.scheduler.address
    again = penult("batch", f"{bucket}/archive", "-o", done.folder, "-m", ",".join(METRICS[:4]), "--scheduler", address)
    assert (again.code, again.out.partition(".")[0]) == (0, "3 runs: 1 analysed, 2 up to date")
    assert list(wide(done.table(), "a.zarr").index) == list(range(1, 8))


def test_a_worker_is_killed_while_it_reads_a_bucket(fresh, bucket, root, here, own, tmp_path):
    convert(record(root / "a.zarr", 4), f"{bucket}/a.zarr")
    options = {"metrics": [*METRICS, own("mean", dying(str(tmp_path / "died")))], "task_bytes": 1}
    done = run_batch(bucket, tmp_path / "from bucket", scheduler=fresh.client, **options)
    assert (tmp_path / "died").exists()
    pd.testing.assert_frame_equal(done.table(), here(**options).table(), check_exact=True)


def test_replay_runs_on_a_worker(cluster, root, out):
    def replay(client, folder, address):
        import numpy as np

        from penult.store import create_run

        assert os.getpid() != client
        with create_run(address) as writer:
            writer.add(int(folder.name), np.eye(4))

    folders = [root / "3", root / "x"]
    for folder in folders:
        folder.mkdir(parents=True)
    options = {"checkpoints": folders, "replay": partial(replay, os.getpid()), "metrics": "vovu"}
    done = run_batch(root, out, scheduler=cluster.client, **options)
    assert list(wide(done.table(), "3").index) == [3]
    assert "ValueError" in done.problems["x"][0]


def test_a_worker_with_other_code_is_refused(cluster, archive, out, monkeypatch):
    monkeypatch.setattr(job, "version", lambda name: "99")
    job.code_version.cache_clear()
    try:
        problems = run_batch(archive, out, scheduler=cluster.client).problems
    finally:
        job.code_version.cache_clear()
    assert "another version of Penult" in problems["a.zarr"][0]


def test_a_task_that_a_worker_cannot_load_gets_one_sentence(cluster, root, out):
    class Foreign:
        def __reduce__(self):
            return _client_only, (os.getpid(),)

    def _client_only(client):
        if os.getpid() != client:
            raise ModuleNotFoundError("No module named 'mine'")

    root.mkdir()
    with pytest.raises(InputError, match="install the same"):
        run_batch(root, out, scheduler=cluster.client, checkpoints=[root], replay=Foreign())


def test_a_scheduler_that_is_absent_or_goes(archive, out, tmp_path):
    import dask

    with pytest.raises(InputError, match="Cannot reach a Dask scheduler"):
        run_batch(archive, out, scheduler=str(tmp_path / "absent.json"))
    with dask.config.set({"distributed.comm.timeouts.connect": "2s"}), cluster_in(tmp_path, 0) as idle:

        def kill_once_asked():
            wait_for(lambda: idle.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))
            idle.scheduler.kill()

        threading.Thread(target=kill_once_asked, daemon=True).start()
        with pytest.raises(StorageError, match="is gone"):
            run_batch(archive, out, scheduler=idle.file)


def test_local_workers_outlive_a_run_that_kills_them(archive, here, own, tmp_path):
    record(archive / "fatal.zarr", rows=33)
    options = {"metrics": ["vovu", own("mean", dying(str(tmp_path / "died"), rows=33))]}
    before = set(psutil.Process().children())
    done = here(workers=2, output=tmp_path / "in processes", **options)
    assert list(done.problems) == ["fatal.zarr"]
    assert "died" in done.problems["fatal.zarr"][0]
    assert not [
        child for child in set(psutil.Process().children()) - before if "service.processes" in str(child.cmdline())
    ]
    found, expected = (
        table.query("run != 'fatal.zarr' and kind != 'ranking'") for table in (done.table(), here(**options).table())
    )
    pd.testing.assert_frame_equal(found.reset_index(drop=True), expected.reset_index(drop=True), check_exact=True)


PLUGIN = """
import os, pathlib, time
from penult.analyze import register_metric

@register_metric(version="1")
def slow(step):
    if step.step == 200 and not os.path.exists("stuck"):
        pathlib.Path("stuck").touch()
        time.sleep(3600)
    return step.step
"""


def test_ctrl_c_stops_at_once_and_keeps_runs_and_steps(root, tmp_path, penult, monkeypatch, forget, own):
    record(root / "a.zarr", steps=[1, 2])
    record(root / "b.zarr", steps=range(71, 201), rows=6)
    (tmp_path / "plugin.py").write_text(PLUGIN)
    monkeypatch.chdir(tmp_path)
    arguments = ["batch", "archive", "-o", "results", "-m", "slow", "--workers"]
    environment = os.environ | {"PENULT_PLUGINS": "plugin.py"}
    # A shell that runs the tests in the background makes them and their children ignore Ctrl-C.
    attentive = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); import penult.cli.__main__"
    command = [sys.executable, "-c", attentive, *arguments, "1"]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True, process_group=0) as client:
        wait_for(lambda: (tmp_path / "stuck").exists() or client.poll() is not None)
        time.sleep(0.5)  # for the results that are on their way
        family = psutil.Process(client.pid).children()
        os.killpg(client.pid, signal.SIGINT)  # as a terminal does
        assert client.communicate()[1] == "Stopped. What is stored is kept: repeat the command to go on.\n"
    assert client.returncode == 130
    wait_for(lambda: not any(each.is_running() and each.status() != "zombie" for each in family))

    def slow(step):
        assert step.step > 198
        return step.step

    forget()
    own("slow", slow, version="1")
    done = penult(*arguments, 0)
    assert (done.code, done.out.partition(".")[0]) == (0, "2 runs: 1 analysed, 1 up to date")
