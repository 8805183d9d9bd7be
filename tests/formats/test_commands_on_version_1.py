"""Every command takes a run of format version 1, and gives what it gives for the same run in today's format.

The runs in v1-trained/ were written by the release that wrote that version. Never regenerate them.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient
from typer.main import get_command

from penult.cli.main import build_app
from penult.service import create_app
from penult.store import convert, open_run, verify

FOLDER = Path(__file__).parent
TRAINED = FOLDER / "v1-trained"
TINY = [FOLDER / "v1.zarr", FOLDER / "v1.h5"]

READING = [
    "best {run}",
    "best {run} --using train",
    "changes {run} --step 1",
    "cka {run}",
    "classes {run}",
    "compare {run} other.zarr",
    "correlate {run}",
    "duplicates {run}",
    "embed {run} -m pca",
    "info {run}",
    "metrics {run}",
    "neighbours {run} {sample}",
    "samples {run}",
    "slices {run}",
    "tokens {run}",
    "transfer {run}",
    "units {run}",
    "verify {run}",
]
# Each with the file that it must leave.
MAKING = {
    "batch {run} -o results --workers 0 -m vovu": "results/ranking.csv",
    "convert {run} copy.h5 --share": "copy.h5",
    "export {run} -o rows.parquet -m pca --probe train": "rows.parquet",
    "plot {run} -o loss.svg": "loss.svg",
    "report {run} -o report.html -m pca": "report.html",
}
TESTED_APART = {"attach", "import", "log", "replay", "serve"}
TAKING_NO_RUN = {"demo", "study"}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def copied(stored):
    return (shutil.copy if stored.is_file() else shutil.copytree)(stored, stored.name)


def test_no_command_is_left_out():
    tested = {line.split()[0] for line in [*READING, *MAKING]} | TESTED_APART | TAKING_NO_RUN
    assert tested == set(get_command(build_app()).commands)


@pytest.mark.parametrize("line", READING)
@pytest.mark.parametrize("stored", [*TINY, TRAINED / "digits.h5"], ids=lambda path: path.name)
def test_it_reads(stored, line, penult, tmp_path, monkeypatch):
    stored = TRAINED / "tokens.h5" if stored not in TINY and line.startswith("tokens") else stored
    words = line.format(run=copied(stored), sample=open_run(stored).sample_ids()[0]).split()
    convert(stored, "other.zarr")
    old = penult(*words)
    # Four rows at two steps are too few for some questions, which the command must then say.
    assert (old.code == 0 and old.out) or (stored in TINY and old.code == 1 and "Error: " in old.err)

    compress = open_run(stored).contents.header.compressed
    convert("other.zarr", stored.name, compress=compress, overwrite=True)
    monkeypatch.setenv("PENULT_CACHE_DIR", str(tmp_path / "another cache"))
    assert penult(*words) == old


@pytest.mark.parametrize("line", MAKING)
@pytest.mark.parametrize("stored", [TINY[0], TRAINED / "digits.h5"], ids=lambda path: path.name)
def test_it_makes_its_file(stored, line, penult):
    done = penult(*line.format(run=copied(stored)).split())
    assert done.code == 0, done.err
    assert Path(MAKING[line]).stat().st_size


@pytest.mark.parametrize("stored", TINY, ids=lambda path: path.name)
def test_it_is_added_to(stored, penult):
    run = copied(stored)
    Path("texts.csv").write_text("sample_id,text\nb.png,a cat\n")
    Path("log.csv").write_text("epoch,val_f1\n1,0.5\n2,0.75\n")
    np.save("test_epoch_2.npy", np.eye(3))
    for line in (f"attach {run} texts.csv", f"log {run} log.csv", f"import test_epoch_2.npy -o {run}"):
        assert (done := penult(*line.split())).code == 0, done.err
    grown = open_run(run)
    assert grown.previews("train", ["b.png"]) == ["a cat"] and grown.series_values("val_f1") == {1: 0.5, 2: 0.75}
    np.testing.assert_array_equal(grown.activations(2, "test"), np.eye(3))
    assert open_run(stored).contents.arrays.items() <= grown.contents.arrays.items() and verify(grown).whole


def test_a_replay_goes_on(penult):
    run, network = copied(TRAINED / "digits.h5"), shutil.copy(TRAINED / "network.py", ".")
    done = penult("replay", TRAINED / "checkpoints", "-o", run, f"--model={network}:build", f"--data={network}:load")
    assert done.code == 0, done.err
    assert open_run(run).steps == [*open_run(TRAINED / "digits.h5").steps, 9] and verify(run).whole


def test_it_is_served():
    with TestClient(create_app(FOLDER, workers=1), "http://localhost") as client:
        for name, steps in {"v1.zarr": 2, "v1.h5": 2, "v1-trained/digits.h5": 8}.items():
            answer = client.get(f"/api/runs/{name}/metrics?metric=vovu&format=csv&wait=300")
            assert answer.status_code == 200 and len(answer.text.splitlines()) == 1 + steps
