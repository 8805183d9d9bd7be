import itertools

import pytest

from penult.analyze import register_metric, unregister_metric
from penult.service import run_batch
from penult.store.format import chunks
from tests.service.batch.archives import record
from tests.store.remote.servers import bucket, s3_server  # noqa: F401


@pytest.fixture
def root(tmp_path):
    return tmp_path / "archive"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "results"


@pytest.fixture
def archive(root):
    (root / "sweep").mkdir(parents=True)
    for seed, name in enumerate(["sweep/b.h5", "a.zarr", "sweep/c.zarr"]):
        record(root / name, seed)
    return root


@pytest.fixture
def forget(tmp_path, monkeypatch):
    """Move to an empty result cache, as on another machine."""
    numbers = itertools.count()
    return lambda: monkeypatch.setenv("PENULT_CACHE_DIR", str(tmp_path / f"cache-{next(numbers)}"))


@pytest.fixture
def here(root, out, forget):
    """A batch in this process, which knows only what its output folder holds."""

    def run(**options):
        forget()
        return run_batch(**{"root": root, "output": out, "workers": 0, "metrics": ["vovu"]} | options)

    return run


@pytest.fixture
def small_chunks(monkeypatch):
    """So that a step of a few hundred rows has several parts."""
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 240)


@pytest.fixture
def own():
    """Register a metric until the test ends."""
    names = []

    def register(name, function, **options):
        register_metric(function, name=name, **options)
        names.append(name)
        return name

    yield register
    for name in set(names):
        unregister_metric(name)
