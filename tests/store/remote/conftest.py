import numpy as np
import pytest

from penult.store import create_run
from penult.store.backends.remote import lease, requests
from tests.store.remote.servers import WebServer, bucket, s3_server  # noqa: F401


@pytest.fixture(params=["zarr", "h5"])
def suffix(request):
    return request.param


@pytest.fixture
def web(tmp_path):
    with WebServer(tmp_path).running() as server:
        yield server


@pytest.fixture
def impatient(monkeypatch):
    """Outages and leases that end within a test."""
    monkeypatch.setattr(requests, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(requests, "WRITER_PATIENCE_SECONDS", 0)
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0.5)


@pytest.fixture
def record():
    """Writes a run, and returns its activations by step."""

    def write(address, steps=2, rows=40, units=6):
        values = np.random.default_rng(0).random((steps, rows, units), np.float32)
        with create_run(address) as writer:
            for step in range(steps):
                writer.add(step, values[step], labels=np.arange(rows) % 3)
        return values

    return write
