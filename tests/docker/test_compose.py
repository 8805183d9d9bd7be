"""Runs the Compose file's own commands as processes on loopback, which needs no Docker engine."""

import re
import socket
import subprocess
import sys
import time
import tomllib
from contextlib import ExitStack
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest
import yaml

from penult.store import create_run
from tests.docs_examples import ROOT

SERVICES = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]
PROGRAMS = Path(sys.prefix, "bin")


def test_data_is_read_only_and_only_the_service_is_published():
    for name, service in SERVICES.items():
        assert [mount["read_only"] for mount in service["volumes"] if mount["target"] == "/runs"] == [True]
        assert ("ports" in service) == (name == "service") == ("networks" not in service)
    assert SERVICES["service"]["ports"] == ["${PENULT_LISTEN:-127.0.0.1:8000}:8000"]


def test_the_build_context_holds_all_that_the_package_needs():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = {"pyproject.toml", project["project"]["readme"], *project["tool"]["setuptools"]["package-dir"].values()}
    admitted = set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    assert needed <= admitted
    assert all((ROOT / name).exists() for name in admitted)


class Stack(ExitStack):
    """The services, with free ports, loopback and folders in place of the containers' own."""

    def __init__(self, folder):
        super().__init__()
        self.places = {"0.0.0.0": "127.0.0.1", "//scheduler": "//127.0.0.1"}
        self.places |= {name: f"{folder}{name}" for name in ("/runs", "/out")}
        with ExitStack() as held:
            for port in ("8000", "8786", "8787"):
                self.places[port] = str(held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1])

    def translated(self, words):
        pattern = "|".join(map(re.escape, self.places))
        return [PROGRAMS / words[0], *(re.sub(pattern, lambda found: self.places[found[0]], w) for w in words[1:])]

    def start(self, name, *options):
        words = [*SERVICES[name].get("entrypoint", ["penult"]), *SERVICES[name]["command"], *options]
        process = self.enter_context(subprocess.Popen(self.translated(words)))
        self.callback(process.terminate)
        return process

    def is_healthy(self, name):
        check = self.translated(SERVICES[name]["healthcheck"]["test"][1:])
        return subprocess.run(check, capture_output=True).returncode == 0

    def start_and_wait(self, name):
        assert not self.is_healthy(name)
        process = self.start(name)
        while time.sleep(1) or not self.is_healthy(name):
            assert process.poll() is None


@pytest.fixture
def stack(tmp_path):
    values = np.random.default_rng(0).random((3, 30, 4), np.float32)
    with create_run(tmp_path / "runs/one.zarr") as writer:
        for step in range(3):
            writer.add(step, values[step], labels=np.arange(30) % 2, weight=values[step, :2], probe="validation")
    with Stack(tmp_path) as services:
        yield services


def test_the_service_is_healthy_and_wants_its_token(stack, monkeypatch):
    monkeypatch.setenv("PENULT_TOKEN", "test-token")
    stack.start_and_wait("service")
    runs = f"http://127.0.0.1:{stack.places['8000']}/api/runs"
    assert httpx.get(runs, trust_env=False).status_code == 401
    assert "one.zarr" in httpx.get(runs, headers={"Authorization": "Bearer test-token"}, trust_env=False).text


def test_the_cluster_analyses_an_archive(stack, tmp_path):
    stack.start_and_wait("scheduler")
    stack.start("worker", "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0")
    assert stack.start("batch", "-m", "vovu").wait() == 0
    tables = [pd.read_parquet(path) for path in (tmp_path / "out").glob("*.parquet")]
    assert any("one.zarr" in set(table["run"]) for table in tables)
