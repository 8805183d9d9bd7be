"""The tutorial finds what it says, and the pages that go on from its files run as they are written."""

import contextlib
import json
import shutil
from pathlib import Path

import lightning
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset

from penult.analyze import best_step, compare, unregister_metric
from penult.service.batch import workers
from penult.store import convert, create_run, open_run
from tests.docs.following import follow
from tests.service.web.serving import serving
from tests.store.remote.servers import WebServer, bucket, s3_server  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    """The folder that the tutorial leaves, its result cache, and what its commands printed."""
    folder, cache = tmp_path_factory.mktemp("tutorial"), tmp_path_factory.mktemp("cache")
    with contextlib.chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.setenv("PENULT_CACHE_DIR", str(cache))
        return folder, cache, follow("docs/tutorial.md")["printed"]


@pytest.fixture(autouse=True)
def files(followed, result_cache, tmp_path, monkeypatch):
    """Each test works in a copy of the tutorial's folder, without its pictures and its report."""
    monkeypatch.chdir(
        shutil.copytree(followed[0], tmp_path / "files", ignore=shutil.ignore_patterns("*.png", "*.html"))
    )
    monkeypatch.setenv("PENULT_CACHE_DIR", str(followed[1]))


def test_the_tutorial(followed):
    printed = followed[2]
    assert "overfitting" in printed["penult best run.zarr"]
    flagged = pd.read_csv("suspects.csv")
    planted = flagged[flagged.sample_id % 8 == 0]
    # The training, and so the flags, differ with the processor and the number of threads. Chance is an eighth.
    assert len(planted) > max(60, 0.8 * len(flagged))
    assert ((planted.label - planted.suggested_label) % 10 == 1).mean() > 0.9
    before, after = (open_run(name).series("test_loss")[best_step(name).step] for name in ("run.zarr", "cleaned.zarr"))
    assert after < before and compare(["run.zarr", "cleaned.zarr"]).best == "cleaned.zarr"
    assert all(
        (followed[0] / name).stat().st_size > 9_999 for name in ("loss.png", "suspects.png", "tsne.png", "report.html")
    )


class Memoriser(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(10, 64), torch.nn.ReLU(), torch.nn.Linear(64, 3))

    def forward(self, inputs):
        return self.layers(inputs)

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.05)


def test_choosing_a_checkpoint():
    torch.manual_seed(0)
    model, inputs = Memoriser(), torch.randn(2, 90, 10)
    train, val = (TensorDataset(x, (x[:, :3] + 0.7 * torch.randn(90, 3)).argmax(1)) for x in inputs)
    optimizer = model.configure_optimizers()

    def train_one_epoch(model):
        optimizer.zero_grad()
        model.training_step(train.tensors).backward()
        optimizer.step()

    given = {"model": model, "train_set": train, "val_set": val, "train_one_epoch": train_one_epoch}
    names = follow("docs/guides/checkpoint.md", given)
    assert names["verdict"].step == open_run("run.zarr").series("val_loss").idxmin()
    assert json.loads(names["printed"]["penult best run.zarr --using train --format json"])["estimated"]

    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    callback = names["RecordAndStop"]("lightning.zarr")
    trainer = lightning.Trainer(max_epochs=200, accelerator="cpu", callbacks=[callback], **quiet)
    trainer.fit(Memoriser(), DataLoader(train, 90))
    for path in ("live.zarr", "lightning.zarr"):
        assert 8 < open_run(path).steps[-1] < 60


def test_auditing():
    pd.DataFrame({"text": [f"digit {n}" for n in range(1000)], "writer": np.arange(1000) % 7}).to_csv("train.csv")
    Path("photos").mkdir()
    for name in (ids := ["a.png", "b.png"]):
        Image.new("RGB", (9, 9)).save(f"photos/{name}")
    with create_run("photos.zarr") as writer:
        writer.add(1, np.eye(2), sample_ids=ids)
    names = follow("docs/guides/audit.md")
    assert names["to_review"].sample_id.tolist() == pd.read_csv("suspects.csv").sample_id.tolist()
    assert "writer" in open_run("run.zarr").metadata("train")


def shrink_runs():
    """Fewer steps and rows, where a page's commands would take long and need no more."""
    for name in ("run.zarr", "cleaned.zarr"):
        convert(Path(name).rename(f"whole-{name}"), name, steps=[2, 20, 60], max_rows=150)


def test_comparing_a_sweep():
    shrink_runs()
    assert follow("docs/guides/sweep.md")["found"].best == "cleaned.zarr"


def test_following_a_representation():
    assert follow("docs/guides/representation.md")["table"].shape == (30, 3)
    assert Image.open("training.gif").n_frames > 1


def test_browsing_and_exporting(monkeypatch):
    settings = {"TRACKING_URI": Path("mlruns").absolute().as_uri(), "ALLOW_FILE_STORE": "true"}
    for name, value in (settings | {"DISABLE_TELEMETRY": "true"}).items():
        monkeypatch.setenv(f"MLFLOW_{name}", value)
    shrink_runs()
    follow("docs/guides/view.md", replacing={"penult serve": "# penult serve"})  # the service has a test below
    assert len(pd.read_parquet("samples.parquet")) == 3 * 150


def test_running_an_archive(monkeypatch):
    monkeypatch.setattr(workers, "Processes", lambda count: workers.Workers())  # which only saves time
    for name in ("run.zarr", "cleaned.zarr"):
        convert(name, f"archive/{name}", steps=[10, 20, 30])
    for name in ("checkpoints", "cleaned"):
        shutil.copytree(name, f"sweep/{name}", ignore=shutil.ignore_patterns("epoch_*[2-8].pt"))
    assert follow("docs/guides/archive.md")["vovu"].shape == (3, 2)
    assert set(pd.read_csv("replayed/ranking.csv").run) == {"checkpoints", "cleaned"}


def test_sharing(bucket):  # noqa: F811
    with WebServer(Path.cwd()).running() as web:
        names = follow("docs/guides/share.md", replacing={"s3://lab": bucket, "https://example.org/runs": web.url})
    assert open_run("small.h5").steps == [2, 12, 22, 32, 42, 52, 60]
    assert f"Keep epoch {best_step('run.zarr').step}" in names["printed"][f"penult best {web.url}/share.h5"]


def test_the_service(followed, capsys):
    with serving(Path.cwd(), followed[1]) as client:
        follow("docs/reference/service.md", replacing={"http://127.0.0.1:8000/": str(client.base_url)})
    assert f"Keep epoch {best_step('run.zarr').step}" in capsys.readouterr().out


def test_a_metric_of_ones_own():
    (table,) = follow("docs/reference/metrics.md")["printed"].values()
    unregister_metric("top_share")
    assert "top_share" in table


def test_another_librarys_embedding():
    assert follow("docs/reference/embeddings.md")["picture"].coords.shape == (397, 2)


def test_reading_a_run_with_and_without_penult():
    convert("run.zarr", "run.h5")
    with create_run("run.zarr") as writer:
        writer.rewind(8)
        writer.add(10, np.ones((1000, 128), np.float32), weight=np.ones((10, 128), np.float32))
    ours, theirs = follow("docs/reference/runs.md"), follow("docs/reference/format.md")
    assert theirs["steps"].step.values.tolist() == list(range(2, 61, 2))
    np.testing.assert_array_equal(theirs["steps"].sel(step=10)[:100], ours["first_rows"])
    assert (ours["first_rows"] == 1).all()
