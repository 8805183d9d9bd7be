"""`penult export`, read back by the tools that it writes for."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.decomposition import PCA
from werkzeug.test import Client

from penult import analyze
from penult.common.thumbnails import thumbnail
from penult.service import export
from penult.service.exporting.tensorboard import _sprite
from penult.store import create_run, open_run
from tests.service.viewer.made_runs import AWKWARD, bare_run, faulty_run


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return open_run(faulty_run(tmp_path_factory.mktemp("export") / "run.zarr", 3, "image"))


def test_parquet_holds_every_probes_ids_previews_vectors_coordinates_and_scores(run, tmp_path, penult):
    assert penult("export", run.address, "-o", tmp_path / "a.parquet", "--step", 2).code == 0
    table, vectors = (
        pd.read_parquet(tmp_path / "a.parquet"),
        np.vstack([run.activations(2, name)[:] for name in run.probes]),
    )
    np.testing.assert_array_equal(np.stack(table["vector"]), vectors)
    np.testing.assert_allclose(table[["x", "y"]].abs(), np.abs(PCA(2).fit_transform(vectors)), atol=1e-3)
    held_out, audit = table[table["probe"] == "validation"], analyze.samples(run, "validation", step=2)
    for name in ("sample_id", "label_name", "prediction", "loss", "suspicion", "size", "<i id=injected>"):
        assert held_out[name].tolist() == audit[name].tolist()
    assert held_out["image"].tolist() == run.previews("validation", audit["sample_id"])

    texts = pd.read_parquet(export(faulty_run(tmp_path / "text.zarr", 1), tmp_path / "a.parquet", max_rows=7))
    assert [text.split()[1] for text in texts["text"]] == [id.split("-")[1] for id in texts["sample_id"]]
    bare = pd.read_parquet(export(bare_run(tmp_path / "bare.zarr", 2), tmp_path / "a.parquet"))
    assert bare.columns.tolist() == ["probe", "sample_id", "x", "y", "step", "vector"]


def test_tensorboard_reads_the_scalars_and_its_projector_the_samples(run, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.plugins.base_plugin import TBContext
    from tensorboard.plugins.projector.projector_plugin import ProjectorPlugin

    folder = export(run, tmp_path / "board", to="tensorboard", probes="train", step=3)
    events = EventAccumulator(folder).Reload()
    for name, values in {"vovu": analyze.metrics(run, "vovu")["vovu"], "train_loss": run.series("train_loss")}.items():
        assert {each.step: each.value for each in events.Scalars(f"penult/{name}")} == pytest.approx(values.to_dict())

    routes = ProjectorPlugin(TBContext(logdir=folder)).get_plugin_apps()

    def ask(route):
        return Client(routes[route]).get(query_string={"run": ".", "name": "penultimate at epoch 3"}).data

    assert json.loads(ask("/info"))["embeddings"][0]["tensorShape"] == [120, 12]
    np.testing.assert_allclose(
        np.frombuffer(ask("/tensor"), np.float32).reshape(120, 12), run.activations(3), rtol=1e-6
    )
    header, *lines = (line.split("\t") for line in ask("/metadata").decode().splitlines())
    assert [line[header.index("label_name")] for line in lines[1:5]] == [*AWKWARD[1:3], AWKWARD[0], AWKWARD[0]]
    sheet = Image.open(io.BytesIO(ask("/sprite_image")))
    assert sheet.getpixel((48 * 3 + 24, 48 * 2 + 24))[0] == pytest.approx(2 * (11 * 2 + 3), abs=3)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_mlflow_gets_every_curve_in_a_new_run_or_in_ones_own(tmp_path, monkeypatch, penult):
    settings = {"TRACKING_URI": (tmp_path / "mlruns").as_uri(), "ALLOW_FILE_STORE": "true", "DISABLE_TELEMETRY": "true"}
    for name, value in settings.items():
        monkeypatch.setenv(f"MLFLOW_{name}", value)
    import mlflow

    with create_run(bare_run(tmp_path / "run.zarr", 2)) as writer:
        writer.log_series({"val/mAP@50": {1: 0.25, 2: 0.5}})
    client = mlflow.MlflowClient()
    own = client.create_run("0").info.run_id
    for id in (
        export(tmp_path / "run.zarr", to="mlflow").split()[-1],
        export(tmp_path / "run.zarr", own, to="mlflow").split()[-1],
    ):
        assert [(each.step, each.value) for each in client.get_metric_history(id, "penult/val_mAP_50")] == [
            (1, 0.25),
            (2, 0.5),
        ]
        assert len(client.get_metric_history(id, "penult/vovu")) == 2
    assert (id, client.get_run(own).info.status) == (own, "RUNNING")
    assert "MLflow refused" in penult("export", tmp_path / "run.zarr", "--to", "mlflow", "-o", "0" * 32).err


def test_mistakes_get_one_sentence_and_destroy_nothing(run, tmp_path, penult):
    mine = [tmp_path / "mine.parquet", tmp_path / "projector_config.pbtxt"]
    for path in mine:
        path.write_text("my own")
    for arguments, words in [
        (["-o", mine[0]], "did not write it"),
        (["-o", tmp_path, "--to", "tensorboard"], "did not write it"),
        (["-o", tmp_path / "a.csv"], "ends in .parquet"),
        (["--to", "tensorboard"], "Name a folder"),
        (["-o", tmp_path / "a.parquet", "--probe", "test"], "no probe 'test'"),
    ]:
        finished = penult("export", run.address, *arguments)
        assert (finished.code, finished.err.count("\n")) == (1, 1)
        assert words in finished.err
    assert {path: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(mine, "my own")


def test_a_probe_that_the_step_lacks_is_left_out_with_a_note(tmp_path, penult):
    with create_run(tmp_path / "run.zarr") as writer:
        for step, probe in (1, "train"), (1, "test"), (2, "train"):
            writer.add(step, np.random.default_rng(step).normal(size=(9, 4)), probe=probe)
    done = penult("export", tmp_path / "run.zarr", "-o", tmp_path / "a.parquet", "--step", 2)
    assert set(pd.read_parquet(tmp_path / "a.parquet")["probe"]) == {"train"} and "leaves out 'test'" in done.err


def test_a_thumbnail_that_cannot_be_read_leaves_a_blank_in_the_sprite():
    side, sheet = _sprite([b"\x89PNG and no more", thumbnail(Image.new("RGB", (8, 8), "black"))])
    pixels = np.asarray(Image.open(io.BytesIO(sheet)))
    assert pixels[:side, :side].min() == 255 and pixels[:side, side:].max() < 9
