import logging

import pytest


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / "checkpoints"
    path.mkdir()
    return path


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run.zarr"


@pytest.fixture
def notes(caplog):
    caplog.set_level(logging.INFO, "penult")
    return caplog
