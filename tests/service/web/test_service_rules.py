"""Rules for addresses that no test binds to, roots in a bucket, and the command's refusals."""

import shutil
import socket

import numpy as np
import pytest
from fastapi.testclient import TestClient

from penult.service import create_app, report_html
from penult.service.viewer.naming import explain
from penult.service.web import catalogue, jobs
from penult.service.web.guards import Access
from penult.service.web.messages import Answer, Query
from penult.store import InputError, create_run
from tests.service.viewer.made_runs import add_step, make_run
from tests.store.remote.servers import bucket, s3_server  # noqa: F401


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "lab.example"])
def test_beyond_loopback_a_token_is_required_by_default(tmp_path, host):
    access = Access.for_host(host)
    assert len(access.token) >= 32
    assert access.token != Access.for_host(host).token
    with TestClient(create_app(tmp_path, access), base_url="http://lab.example") as client:
        assert client.get("/api/runs").status_code == 401
        assert client.get("/healthz").status_code == 200
        assert client.get("/api/runs", headers={"Authorization": f"Bearer {access.token}"}).json()["total"] == 0


def test_which_hosts_are_answered():
    def answered(access):
        headers = ["localhost:80", "127.0.0.1", "[::1]:80", "192.0.2.1:80", "lab.example", "localhost.example", ""]
        return [header for header in headers if access.allows_host(header)]

    local = ["localhost:80", "127.0.0.1", "[::1]:80"]
    for host in ("127.0.0.1", "::1", "localhost"):
        assert (Access.for_host(host).token, answered(Access.for_host(host))) == (None, local)
    assert answered(Access.for_host("0.0.0.0", no_token=True)) == [*local, "192.0.2.1:80"]
    proxied = Access.for_host("127.0.0.1", allowed_hosts=["LAB.example"])
    assert proxied.token
    assert answered(proxied) == [*local, "lab.example"]
    for token, no_token in (("short", False), ("has a space", False), ("long-enough", True)):
        with pytest.raises(InputError):
            Access.for_host("0.0.0.0", token, no_token)


def test_the_command_refuses_a_missing_folder_and_a_taken_port(tmp_path, penult):
    assert "no folder" in penult("serve", tmp_path / "none").err
    with socket.create_server(("127.0.0.1", 0)) as taken:
        finished = penult("serve", tmp_path, "--port", taken.getsockname()[1])
    assert (finished.code, "Cannot listen" in finished.err) == (1, True)


def test_what_should_be_a_run_is_listed_with_its_reason_in_natural_order(tmp_path):
    shutil.rmtree(make_run(tmp_path / "seed10.zarr", 1, probes=["train"]) / "manifest")
    (tmp_path / "seed2.h5").touch()
    (tmp_path / "seed3.zarr").symlink_to(make_run(tmp_path / "seed1.zarr", 0))
    with TestClient(create_app(tmp_path), base_url="http://localhost") as client:
        runs = client.get("/api/runs", params={"search": " seed "}).json()["runs"]
    assert [run["name"] for run in runs] == ["seed1.zarr", "seed2.h5", "seed3.zarr", "seed10.zarr"]
    assert "error" not in runs[0]
    assert all(word in run["error"] for word, run in zip(["empty", "link", "manifest"], runs[1:], strict=True))


def test_no_answer_names_a_path_on_the_server(tmp_path):
    root = tmp_path / "private" / "runs"
    with create_run(root / "a.zarr") as writer:
        for step in (1, 2):
            writer.add(step, np.eye(3), checkpoint=str(tmp_path / "private" / f"epoch{step}.pt"))
    with TestClient(create_app(root, workers=1), base_url="http://localhost") as client:
        replies = [client.get("/api/runs/a.zarr/info?wait=300")]
        assert replies[0].json()["step_info"][0]["checkpoint"] == "epoch1.pt"
        root.rename(root.with_name("moved"))
        client.app.state.dispatcher.catalogue._listed_at = -np.inf
        replies += [client.get(f"/api/runs{path}") for path in ("/a.zarr/info", "", "/b.zarr/status")]
    assert [reply.status_code for reply in replies] == [200, 404, 503, 503]
    assert "private" not in "".join(reply.text for reply in replies)
    assert explain(InputError(f"The plugin {tmp_path}/mine.py fails on 1/2."), {}) == "The plugin mine.py fails on 1/2."


def test_old_answers_are_forgotten_with_their_files(tmp_path, monkeypatch):
    def compute(job, worker):
        (tmp_path / job.id).write_bytes(b"x")
        return Answer(path=str(tmp_path / job.id), size=2**31)

    monkeypatch.setattr(jobs.QueuedQuery, "compute", compute)
    queue = jobs.Jobs(1, 4)
    for id in "abcde":
        queue.submit(id, Query("download", {}, {}), "slow").answer.result()
    queue.close()
    assert [id for id in "abcde" if queue.find(id)] == sorted(path.name for path in tmp_path.iterdir()) == [*"cde"]


def test_a_bucket_is_served_and_its_runs_grow(bucket, monkeypatch):  # noqa: F811
    monkeypatch.setattr(catalogue, "_REMOTE_SECONDS", 1e-6)
    make_run(f"{bucket}/team/a.h5", 2, probes=["train"])
    assert bucket[5:] not in report_html(f"{bucket}/team/a.h5", methods="pca")
    with TestClient(create_app(f"{bucket}/team", workers=1), base_url="http://localhost") as client:
        with create_run(f"{bucket}/team/sweep/b.zarr") as writer:
            for step in (1, 2):
                add_step(writer, step, probes=["train"])
                assert len(client.get("/api/runs/sweep/b.zarr/metrics?metric=vovu&wait=300").json()["rows"]) == step
        listing = client.get("/api/runs")
        assert [(run["name"], run["steps"]) for run in listing.json()["runs"]] == [("a.h5", 2), ("sweep/b.zarr", 2)]
        assert "s3://" not in listing.text + client.get("/api/runs/a.h5/embedding?step=9&wait=300").text
