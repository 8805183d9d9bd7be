"""The real server, through HTTP and in a browser."""

import io
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from penult import analyze
from penult.analyze import best_step, correlate, embed
from penult.common.text import to_csv
from penult.store import create_run, open_run, verify
from tests.service.viewer.browsing import browser, download, settled, visit  # noqa: F401
from tests.service.viewer.made_runs import AWKWARD, add_step, bare_run, damage, faulty_run, make_run
from tests.service.web.serving import serving

# ruff: noqa: F811
TOKEN = "a-token-for-tests"
RUN = "/api/runs/sweep/a.zarr"
ODD_NAME = '=猫 "#1"; 100%?.h5'

# Two metrics that a test controls: one waits for a file, and one ends its process as a lack of memory would.
PLUGIN = """
import os, pathlib, time
from penult import analyze
from penult.common.text import to_csv
from penult.analyze import register_metric

@register_metric
def gated(summary):
    '''Waits at step 2 while the gate is shut.'''
    gate = pathlib.Path(os.environ["GATE"])
    while summary.step == 2 and gate.exists():
        if gate.read_text() == "die":
            os._exit(1)
        time.sleep(0.02)
    return summary.step
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("served") / "runs"
    ids = [f"patient-{row}" for row in range(120)]
    make_run(root / "sweep" / "a.zarr", 6, class_names=AWKWARD, sample_ids=ids)
    make_run(root / "sweep" / "b.zarr", 6, seed=1, sample_ids=ids)
    bare_run(root / ODD_NAME, 3)
    return root


@pytest.fixture(scope="module")
def client(root):
    (plugin := root.parent / "plugin.py").write_text(PLUGIN)
    environment = {"PENULT_TOKEN": TOKEN, "PENULT_PLUGINS": str(plugin), "GATE": str(root.parent / "gate")}
    with serving(root, root.parent / "cache", "--queue-size", "12", PENULT_THREADS="1", **environment) as client:
        client.headers["Authorization"] = f"Bearer {TOKEN}"
        yield client


@pytest.fixture
def gate(root):
    (path := root.parent / "gate").write_text("shut")
    yield path
    path.unlink(missing_ok=True)


def eventually(read):
    for _ in range(2400):
        if value := read():
            return value
        time.sleep(0.05)
    pytest.fail("It never happened.")


def listed(client):
    return {run["name"]: run for run in client.get("/api/runs").json()["runs"]}


def test_the_api_gives_what_the_library_gives(client, root):
    run = open_run(root / "sweep" / "a.zarr")
    page = client.get("/api/runs", params={"search": "SWEEP", "offset": 1, "limit": 1}).json()
    assert (page["total"], [each["name"] for each in page["runs"]]) == (2, ["sweep/b.zarr"])
    vovu = [run.activations(step, "test")[:].astype(float).var(axis=0).var() for step in run.steps]
    asked = {"metric": "vovu", "probe": "test"}
    assert [row["vovu"] for row in client.get(f"{RUN}/metrics", params=asked).json()["rows"]] == pytest.approx(vovu)
    table = pd.read_csv(io.StringIO(client.get(f"{RUN}/metrics", params=asked | {"format": "csv"}).text))
    assert table.to_dict("list") == {"step": run.steps, "vovu": pytest.approx(vovu)}
    rows = {row["signal"]: row["pearson"] for row in client.get(f"{RUN}/correlations").json()["rows"]}
    assert rows["vovu"] == pytest.approx(correlate(run, signals="vovu")["pearson"]["vovu"])
    assert (
        client.get(f"{RUN}/verdict", params={"using": "test"}).json()["summary"] == best_step(run, using="test").summary
    )
    coords = embed(run, "pca", 3, dims=3).coords
    np.testing.assert_allclose(client.get(f"{RUN}/embedding", params={"step": 3, "dims": 3}).json()["coords"], coords)
    saved = client.get(f"{RUN}/embedding", params={"step": 3, "dims": 3, "format": "npz"}).content
    np.testing.assert_allclose(np.load(io.BytesIO(saved))["coords"], coords)
    assert "'=1+1" in client.get(f"{RUN}/embedding", params={"format": "csv"}).text
    assert client.get(f"{RUN}/pairs", params={"label": ["=1+1", "3"]}).json()["classes"] == [1, 3]
    ranking = client.get("/api/comparison", params={"run": ["sweep/a.zarr", "sweep/b.zarr"]}).json()["ranking"]
    assert {row["run"] for row in ranking} == {"sweep/a.zarr", "sweep/b.zarr"}


def test_the_api_gives_the_analyses_of_samples(client, root):
    run = open_run(faulty_run(root / "faulty.zarr", 3))
    eventually(lambda: "faulty.zarr" in listed(client))
    for address, expected in {
        "runs/faulty.zarr/audit?probe=validation": analyze.samples(run, "validation"),
        "runs/faulty.zarr/duplicates?": analyze.duplicates(run),
        "runs/faulty.zarr/neighbours?sample_id==train-3&count=4": analyze.neighbours(run, "=train-3", count=4),
        "runs/faulty.zarr/classes?": analyze.classes(run),
        "runs/faulty.zarr/class_summary?step=1": analyze.class_summary(run, step=1),
        "runs/faulty.zarr/transfer?": analyze.transfer(run),
        "changes?run=faulty.zarr&step=1": analyze.changes(run, step=1),
    }.items():
        served = pd.read_csv(io.StringIO(client.get(f"/api/{address}&format=csv").text))
        pd.testing.assert_frame_equal(served, pd.read_csv(io.StringIO(to_csv(expected))), rtol=1e-4)
    matrix, cells = analyze.confusion(run, 1), client.get("/api/runs/faulty.zarr/confusion?step=1").json()["rows"]
    assert [cell["rows"] for cell in cells] == [count for count in matrix.to_numpy().ravel() if count]
    assert client.get("/api/runs/faulty.zarr/slices").json()["probe"] == "validation"
    frame = client.get("/api/runs/faulty.zarr/trajectory").json()["frames"][0]
    assert frame["predictions"] == (run.activations(1)[:] @ run.head(1).weight.T).argmax(axis=1).tolist()


def test_a_download_is_a_whole_run_with_opaque_ids(client, root, tmp_path):
    def fetch(name, **options):
        (tmp_path / name).write_bytes(client.get(f"{RUN}/download", params=options).content)
        verify(tmp_path / name)
        return open_run(tmp_path / name)

    shared, kept = fetch("shared.h5", heads=False), fetch("kept.h5", keep_ids=True)
    np.testing.assert_array_equal(shared.activations(4), open_run(root / "sweep" / "a.zarr").activations(4))
    assert (shared.sample_ids()[1], shared.head(4)) == (1, None)
    assert (kept.sample_ids()[1], kept.head(4).weight.shape) == ("patient-1", (5, 12))
    header = client.get("/api/report", params={"run": ODD_NAME}).headers["content-disposition"]
    assert header == "attachment; filename*=UTF-8''%3D%E7%8C%AB%20%22%231%22%3B%20100%25%3F.html"


def test_identical_requests_share_a_job_in_a_bounded_queue(client, gate):
    def ask(*more):
        return client.get(f"{RUN}/metrics", params={"metric": ["gated", *more], "wait": 0})

    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: ask(), range(8)))
    assert {reply.status_code for reply in replies} == {202}
    (id,) = {reply.json()["id"] for reply in replies}
    eventually(lambda: client.get(f"/api/jobs/{id}").json()["progress"] == pytest.approx(1 / 6))
    assert [ask(*["vovu"] * count).status_code for count in range(1, 13)] == [202] * 11 + [429]
    assert [job["state"] for job in client.get("/api/jobs").json()["jobs"]] == ["running", *["queued"] * 11]
    assert client.get(f"{RUN}/info").json()["steps"] == [1, 2, 3, 4, 5, 6]  # the full queue holds up only its own kind
    gate.unlink()
    assert [row["gated"] for row in client.get(replies[0].headers["location"]).json()["rows"]] == [1, 2, 3, 4, 5, 6]
    assert ask().status_code == 200
    eventually(lambda: not client.get("/api/jobs").json()["jobs"])


def test_a_failed_job_leaves_the_service_up_and_names_no_path(client, root, gate):
    damage(make_run(root / "damaged.zarr", 2), 2)
    make_run(root / "unreadable.zarr", 1)
    next((root / "unreadable.zarr" / "manifest").glob("head*")).write_text("nonsense")
    assert "unreadable.zarr is damaged" in eventually(lambda: listed(client).get("unreadable.zarr"))["error"]
    gate.write_text("die")
    for address, status, words in [
        (f"{RUN}/metrics?metric=gated&probe=test", 500, "worker process stopped"),
        (f"{RUN}/metrics?metric=vouv", 422, "did you mean 'vovu'"),
        (f"{RUN}/embedding?step=99", 422, "sweep/a.zarr has no step 99"),
        (f"{RUN}/embedding?dims=9", 422, "dims"),
        ("/api/runs/damaged.zarr/embedding?step=2", 422, "damaged.zarr is damaged at step 2"),
        ("/api/runs/unreadable.zarr/verdict?using=auto", 422, "unreadable.zarr is damaged"),
        ("/api/jobs/none?wait=0", 404, "no such job"),
    ]:
        reply = client.get(address)
        assert reply.status_code == status
        assert words in reply.json()["detail"]
        assert root.parent.name not in reply.text
    gate.unlink()
    eventually(lambda: client.get(f"{RUN}/metrics?metric=gated&probe=test").status_code == 200)


def test_a_partial_answer_is_made_again_once_the_run_is_whole(client, root, tmp_path):
    whole = make_run(tmp_path / "whole.zarr", 3, probes=["train"], seed=7)
    damage(shutil.copytree(whole, root / "arriving.zarr"), 2)
    eventually(lambda: "arriving.zarr" in listed(client))
    reply = client.get("/api/runs/arriving.zarr/spectrum")
    assert (reply.json()["steps"], reply.headers["penult-partial"]) == ([1, 3], "true")
    assert "penult-partial" in client.get("/api/runs/arriving.zarr/pairs?step=2").headers
    shutil.copytree(whole, root / "arriving.zarr", dirs_exist_ok=True)
    eventually(lambda: client.get("/api/runs/arriving.zarr/spectrum").json()["steps"] == [1, 2, 3])


def test_it_stays_inside_its_folder_and_writes_nothing(client, root):
    outside = bare_run(root.parent / "outside" / "secret.zarr", 1)
    (root / "link.zarr").symlink_to(outside)
    (root / "linked folder").symlink_to(outside.parent)
    swapped = bare_run(root / "swapped" / "secret.zarr", 1).parent
    bare_run(root / os.fsdecode(b"bytes\xff\n.zarr"), 1)
    eventually(lambda: "swapped/secret.zarr" in listed(client))
    shutil.rmtree(swapped)
    swapped.symlink_to(outside.parent)
    before = {path: path.lstat().st_mtime_ns for path in root.rglob("*")}
    for name in ("swapped/secret.zarr", "link.zarr", "linked folder/secret.zarr", "../outside/secret.zarr", outside):
        assert client.get("/api/report", params={"run": str(name)}).status_code == 404
    assert not [name for name in listed(client) if "secret" in name]
    assert "links are not followed" in listed(client)["link.zarr"]["error"]
    assert client.get("/api/runs/bytes\\udcff\\n.zarr/info").json()["steps"] == [1]
    assert client.get("/static/%2e%2e/page.py").status_code == 404
    for method in ("POST", "PUT", "DELETE"):
        assert client.request(method, f"{RUN}/info").status_code == 405
    assert {path: path.lstat().st_mtime_ns for path in root.rglob("*")} == before


def test_the_token_and_the_host_are_checked(client):
    for token in ("", "Bearer wrong", f"Basic {TOKEN}"):
        for path in ("/", "/api/runs", "/openapi.json"):
            assert client.get(path, headers={"Authorization": token}).status_code == 401
    assert client.get("/healthz", headers={"Authorization": ""}).json() == {"status": "ok"}
    assert client.get("/api/runs", headers={"Host": "other.example"}).status_code == 400
    assert client.get("/api/runs", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403


def test_every_route_is_documented(client):
    paths = client.get("/openapi.json").json()["paths"]
    assert {"/api/runs/{run}/verdict", "/api/runs/{run}/download", "/healthz"} <= paths.keys()
    page = client.get("/docs").text
    assert "<code>calibrated</code>" in page and "<code>tsne</code>" in page
    for path, item in paths.items():
        assert item["get"]["description"]
        assert f"GET {path}<" in page


def test_the_viewer_lists_compares_and_follows_a_growing_run(client, root, visit):
    page = visit(f"{client.base_url}?token={TOKEN}", refusals=True)
    assert TOKEN not in page.url
    with create_run(root / "growing.h5") as writer:
        page.get_by_role("link", name="growing.h5").click()
        expect(page.locator("main")).to_contain_text("no steps yet")
        for step in (1, 2):
            add_step(writer, step, probes=["train", "val"])
        expect(page.locator(".about")).to_contain_text("2 steps")
        settled(page).get_by_role("slider").press("End")
        add_step(writer, 3, probes=["train", "val"])
        expect(page.locator("#embedding")).to_have_attribute("data-step", "3")
        expect(page.locator("#loss .trace").first.locator(".point")).to_have_count(3)
    page.get_by_label("Method").select_option("svd")
    expect(page.locator("#embedding .caption")).to_contain_text("SVD")
    assert open_run(shutil.copy(download(page, page.get_by_text("Save run")), root.parent / "saved.h5")).steps[-1] == 3

    page.get_by_text("All runs").click()
    page.get_by_role("link", name=ODD_NAME).click()
    expect(settled(page).locator(".about b")).to_have_text(ODD_NAME)
    page.get_by_text("All runs").click()
    page.get_by_label("Find a run").fill("sweep")
    expect(page.locator("#runs tbody tr")).to_have_count(2)
    for box in page.get_by_role("checkbox").all():
        box.check()
    page.get_by_role("button", name="Compare 2").click()
    expect(page.locator("h1")).to_contain_text("first")
    expect(page.locator("#signals .key span")).to_have_text(["sweep/a.zarr", "sweep/b.zarr"])
