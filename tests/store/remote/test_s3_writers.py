import subprocess
import sys
import threading

import numpy as np
import pytest

from penult.store import RunBusyError, StorageError, create_run, open_run, verify
from penult.store.backends.remote import lease

ONES = np.ones((4, 3), np.float32)


def test_a_second_writer_is_refused_while_readers_follow(bucket, suffix, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 3)
    address = f"{bucket}/run.{suffix}"
    with create_run(address) as writer:
        writer.add(0, ONES)
        reader = open_run(address)
        with pytest.raises(RunBusyError, match="Another writer is recording"):
            create_run(address)
        writer.add(1, 2 * ONES)
    assert np.array_equal(reader.activations(0)[:], ONES)
    with create_run(address) as writer:
        writer.add(2, 3 * ONES)
    assert reader.refresh().steps == [0, 1, 2]


def test_the_claim_of_a_killed_writer_lapses(bucket, impatient):
    script = (
        "import sys, numpy; from penult.store import create_run\n"
        "create_run(sys.argv[1]).add(0, numpy.ones((4, 3), 'f4')); print(flush=True); input()"
    )
    address = f"{bucket}/run.h5"
    with subprocess.Popen([sys.executable, "-c", script, address], stdin=-1, stdout=-1) as child:
        assert child.stdout.readline()
        child.kill()
    with create_run(address) as writer:
        writer.add(1, ONES)
    assert open_run(address).steps == [0, 1]
    assert verify(address).whole


@pytest.mark.parametrize("held_up", ["/1/c.0.0", "head.jsonl"])
@pytest.mark.parametrize("successor_writes_first", [True, False])
def test_a_write_that_outlasts_its_lease_cannot_land(bucket, s3_server, impatient, held_up, successor_writes_first):
    """The first writer is cut off with a request under way, which arrives once another has taken over."""
    address = f"{bucket}/run.zarr"
    first = create_run(address)
    first.add(0, ONES)
    holder = first.container.files._lease
    waiting, go_on, outcome = threading.Event(), threading.Event(), []

    def delay(request):
        if request.method == "PUT" and request.path.endswith(held_up) and not waiting.is_set():
            holder._released.set()  # its heart stops, as in a suspended process
            holder._heart.join()
            waiting.set()
            go_on.wait()

    def add_late():
        with pytest.raises(RunBusyError, match="took over"):
            first.add(1, 9 * ONES)
        outcome.append("refused")

    s3_server.fault = delay
    late = threading.Thread(target=add_late)
    late.start()
    waiting.wait()
    with create_run(address) as second:
        if successor_writes_first:
            second.add(1, 2 * ONES)
        go_on.set()
        late.join()
        if not successor_writes_first:
            assert open_run(address).steps == [0]
            second.add(1, 2 * ONES)
        with pytest.raises(RunBusyError):
            first.close()
    assert outcome == ["refused"]
    assert np.array_equal(open_run(address).activations(1)[:], 2 * ONES)
    assert verify(address).whole


def test_a_server_that_ignores_conditions_is_refused(bucket, s3_server, monkeypatch):
    monkeypatch.setattr(s3_server, "dropped_headers", ("if-match", "if-none-match"))
    with pytest.raises(StorageError, match="ignores conditional writes"):
        create_run(f"{bucket}/run.zarr")
