import os
from typing import NamedTuple

import pytest
from hypothesis import settings

from penult.cli.main import main

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")

# Tests run in two processes on two cores; idle OpenMP threads must not spin on the other's core.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")


@pytest.fixture(autouse=True)
def result_cache(tmp_path_factory, monkeypatch):
    """Every test starts with an empty result cache of its own."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("PENULT_CACHE_DIR", str(folder))
    return folder


@pytest.fixture(params=["zarr", "h5"])
def run_path(request, tmp_path):
    """Where to write a run, once in each format."""
    return tmp_path / f"run.{request.param}"


class Finished(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def penult(capsys):
    """Run the command line in this process: `penult("info", path).out`."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return Finished(stopped.value.code, *capsys.readouterr())

    return run
