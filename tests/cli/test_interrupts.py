"""Ctrl-C ends a command within two seconds, whatever it is doing, and loses nothing."""

import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

from penult.store import create_run, open_run, verify
from tests.service.web.serving import serving

pytestmark = pytest.mark.skipif(os.name != "posix", reason="Windows sends Ctrl-C to a whole console")

STOPPED = "Stopped. What is stored is kept: repeat the command to go on.\n"
# A test run in the background would pass on its shell's deafness to Ctrl-C.
COMMAND = """
import ctypes, signal, time
from penult.common.threads import on_threads
signal.signal(signal.SIGINT, signal.default_int_handler)

def in_a_library(library):
    "Like a long call into BLAS, this does not return when a signal arrives. PyDLL keeps Python's lock, as SciPy does."
    c, mutex = library(None), ctypes.create_string_buffer(256)
    c.pthread_mutex_init(mutex, None), c.pthread_mutex_lock(mutex)
    print(flush=True)
    c.pthread_mutex_lock(mutex)

def in_python():
    print(flush=True)
    time.sleep(600)

def in_a_library_that_raises(error):
    try:
        in_python()
    except KeyboardInterrupt:
        if error:
            raise error
    time.sleep(600)

{}
import penult.cli.__main__
"""
STUCK_WHILE_SEALING = """
from penult.store.backends import sealing
sealing._read_back = lambda *arguments: {}
"""


@contextmanager
def started(code, *arguments):
    command = [sys.executable, "-c", COMMAND.format(code), *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def interrupted(process):
    """Its exit status. Its pipes end only once every process that it started has ended too."""
    time.sleep(0.2)
    start = time.monotonic()
    process.send_signal(signal.SIGINT)
    notes = process.communicate(timeout=30)[1]
    assert time.monotonic() - start < 2
    assert notes == STOPPED
    return process.returncode


def record(path, value):
    with create_run(path) as writer:
        writer.add(1, np.full((4, 3), value))
    return path


@pytest.mark.parametrize(
    ("stuck", "status"),
    [
        ("in_python()", 130),
        ("in_a_library(ctypes.CDLL)", 130),
        ("on_threads(lambda first: first and in_a_library(ctypes.CDLL), [True, False], 2)", 130),
        ("in_a_library_that_raises(ImportError)", 130),
        ("in_a_library_that_raises(None)", 130),
        ("in_a_library(ctypes.PyDLL)", -signal.SIGKILL),
    ],
)
def test_a_copy_over_a_run_stops_and_loses_nothing(tmp_path, penult, stuck, status):
    new, old = record(tmp_path / "new.zarr", 2.0), record(tmp_path / "old.h5", 1.0)
    with started(STUCK_WHILE_SEALING.format(stuck), "convert", new, old, "--overwrite") as process:
        process.stdout.readline()
        assert interrupted(process) == status
    assert open_run(old).activations(1)[0, 0] == 1 and verify(old).whole
    assert status < 0 or not list(tmp_path.rglob("*.tmp"))

    assert penult("convert", new, old, "--overwrite").code == 0
    assert open_run(old).activations(1)[0, 0] == 2 and sorted(os.listdir(tmp_path)) == ["new.zarr", "old.h5"]


def test_a_second_interrupt_lets_the_command_tidy_up(tmp_path):
    tidying = """
def tidying():
    try:
        in_python()
    finally:
        signal.raise_signal(signal.SIGINT)
        open({!r}, "w").close()
""".format(str(tmp_path / "tidied"))
    source = record(tmp_path / "run.zarr", 1.0)
    with started(tidying + STUCK_WHILE_SEALING.format("tidying()"), "convert", source, tmp_path / "a.h5") as process:
        process.stdout.readline()
        assert interrupted(process) == 130
    assert (tmp_path / "tidied").exists()


def test_a_command_that_is_ended_deletes_its_scratch_folders_and_closes_no_run(tmp_path, monkeypatch):
    """A Recorder closes its run when the program exits, which is not safe beside a thread that is writing to it."""
    holding = f"""
import atexit, os
from penult.common.files import ScratchFolder
folder = ScratchFolder()
atexit.register(os.mkdir, {str(tmp_path / "closed")!r})
"""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    stuck = holding + STUCK_WHILE_SEALING.format("in_a_library(ctypes.CDLL)")
    with started(stuck, "convert", record(tmp_path / "run.zarr", 1.0), tmp_path / "a.h5") as process:
        process.stdout.readline()
        assert list(tmp_path.glob("penult-*")) and interrupted(process) == 130
    assert sorted(os.listdir(tmp_path)) == ["a.h5.parts", "run.zarr"]


def test_a_read_from_a_server_that_never_answers_stops():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        with started("", "info", f"http://127.0.0.1:{server.getsockname()[1]}/run.zarr") as process, server.accept()[0]:
            assert interrupted(process) == 130


def test_a_server_stops_though_a_request_waits_for_its_job(tmp_path):
    with create_run(tmp_path / "run.zarr") as writer:
        for step in range(20):
            writer.add(step, np.random.default_rng(step).normal(size=(2000, 8)))
    with serving(tmp_path / "run.zarr", tmp_path / "cache") as client, ThreadPoolExecutor() as threads:
        waiting = threads.submit(client.get, "/api/runs/run.zarr/embedding?method=tsne")
        while not waiting.done() and not client.get("/api/jobs").json()["jobs"]:
            time.sleep(0.01)
        client.process.send_signal(signal.SIGINT)
        client.process.wait(2)
        assert (waiting.result().status_code, waiting.result().json()["detail"]) == (503, "The server is stopping.")
