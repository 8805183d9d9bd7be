"""Runs that released versions wrote must open, whole, for ever. Never regenerate or edit a stored one.

For a new format version, run this file as a script: it adds that version's two runs.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

from penult.analyze import metrics
from penult.store import Declaration, convert, create_run, open_run, verify
from penult.store.format import chunks
from penult.store.format.schema import FORMAT_VERSION, Detach, Scalars
from penult.store.tasks import prepare_labels

FOLDER = Path(__file__).parent
STORED = [FOLDER / f"v{n}.{suffix}" for n in range(1, FORMAT_VERSION + 1) for suffix in ("zarr", "h5")]

# The worked example of docs/reference/metrics.md. Step n holds n times these values.
VALUES = np.array([[0, 1, 2], [2, 1, 0], [4, 1, 6], [2, 1, 0]], np.float32)
WEIGHT, BIAS = np.array([[1, 2, 1], [1, -2, 0.5]], np.float32), np.array([0.5, -0.5], np.float32)
SCORES = np.arange(15, dtype=np.float32).reshape(3, 5)
LABELS, CLASSES, IDS = [0, 1, 0, -100], ["cat", "犬"], ["a.png", "b.png", "é.png", "d.png"]


def write(path):
    provenance = {"model": "Tiny", "settings": {"lr": 0.1}}
    with create_run(path, compress=path.suffix == ".h5", provenance=provenance) as writer:
        probe = {"labels": LABELS, "class_names": CLASSES, "sample_ids": IDS}
        writer.add(1, VALUES, weight=WEIGHT, bias=BIAS, updates=10, checkpoint="epoch_1.pt", **probe)
        writer.add(1, VALUES[:2].astype(np.float16), probe="Held/Out", role="validation", positions=[0, 1])
        writer.add(2, VALUES * np.nan)
        writer.rewind(1)
        writer.add(2, VALUES * 2, weight=WEIGHT, bias=BIAS)
        writer.log_series({"train_loss": {1: 0.5, 2: np.inf}, "val/loss": {1: 0.75}})
        add_what_version_2_brought(writer)


def add_what_version_2_brought(writer):
    with writer.step(2) as step:
        step.add(VALUES[:2], probe="text", layer="wide", task="none", sample_ids=[5, 7], labels=[1, 0])
        step.describe_probe("text", 2, chance_loss=0.5, drawn_from=3)
        step.describe_data_set("text", 3, labels=prepare_labels([1, 1, 0]), sample_ids=[5, 6, 7], positions=[0, 0, 0])
        step.row_scores("text", SCORES)
        step.no_head("wide", "it is large", outputs=4)
        step.output_totals("text", "wide", VALUES)
        step.token_names(CLASSES)
    writer.annotate("text", [7, 6], previews=["é", b"\x89PNG"], metadata={"age": [3, 4.5], "by": ["a", None]})
    writer.commit([Scalars("logged", {"val/loss": [(1, 9)]}, {}, "wrong.csv", "digest"), Detach(("digest",))])
    writer.log_series({}, declared={"val/loss": Declaration("test", "mse", "lower", 88, True)})
    writer.set_provenance({"model": "Tiny", "settings": {"lr": 0.1}, "capture": {"seed": 1}})


def assert_has_what_version_2_brought(path):
    run = open_run(path)
    probe, scored, info = run.probes["text"], run.scored_rows("text"), run.series_info["val/loss"]
    assert (probe.task, probe.chance_loss, probe.drawn_from, run.provenance.capture) == ("none", 0.5, 3, {"seed": 1})
    assert [column.tolist() for column in scored[:3]] == [[5, 6, 7], [1, 1, 0], [0, 0, 0]]
    np.testing.assert_array_equal(run.row_scores(2, "text"), SCORES)
    np.testing.assert_array_equal(run.output_totals(2, "text", "wide"), VALUES)
    assert run.head_outputs(2, "wide") == 4 and run.token_names() == CLASSES
    assert "wrong.csv" not in [log.source for log in run.attached_logs]
    assert run.previews("text", [5, 6, 7]) == [None, b"\x89PNG", "é"]
    assert run.metadata("text").fillna("").to_dict() == {"age": {7: 3, 6: 4.5}, "by": {7: "a", 6: ""}}
    assert (info.role, info.kind, info.direction, info.rows, info.monitored) == ("test", "mse", "lower", 88, True)


def assert_whole(path):
    run = open_run(path)
    assert verify(run).whole and run.steps == [1, 2] and run.step_unit == "epoch"
    for step in run.steps:
        np.testing.assert_array_equal(run.activations(step), VALUES * step)
        np.testing.assert_array_equal(run.head(step).weight, WEIGHT)
        np.testing.assert_array_equal(run.head(step).bias, BIAS)
    np.testing.assert_array_equal(run.activations(1, "Held/Out"), VALUES[:2].astype(np.float16), strict=True)
    assert (run.labels().tolist(), run.class_names(), run.sample_ids().tolist()) == (LABELS, CLASSES, IDS)
    assert run.probes["Held/Out"].role == "validation" and run.positions("Held/Out").tolist() == [0, 1]
    assert (run.step_info(1).updates, run.step_info(1).checkpoint) == (10, "epoch_1.pt")
    assert run.series("train_loss", "logged").to_dict() == {1: 0.5, 2: np.inf}
    assert run.series("val/loss").to_dict() == {1: 0.75}
    assert run.series("train_accuracy", "computed")[1] == pytest.approx(2 / 3)
    assert (run.provenance.model, run.provenance.settings) == ("Tiny", {"lr": 0.1})
    assert not open_run(path, history=0).is_finite(2)
    assert metrics(run, ["vovu", "diversity"]).loc[1].tolist() == pytest.approx([56 / 9, 31.5])


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.name)
def test_it_opens_whole_and_converts(path, run_path):
    assert_whole(path)
    convert(path, run_path)
    assert_whole(run_path)
    for each in () if path.stem == "v1" else (path, run_path):
        assert_has_what_version_2_brought(each)


@pytest.mark.parametrize("path", STORED[:2], ids=lambda path: path.name)
def test_a_run_of_version_1_can_be_added_to(path, tmp_path):
    copy = (shutil.copy if path.is_file() else shutil.copytree)(path, tmp_path / path.name)
    with create_run(copy) as writer:
        add_what_version_2_brought(writer)
    assert_whole(copy)
    assert_has_what_version_2_brought(copy)


if __name__ == "__main__":
    chunks.CHUNK_BYTES = 36  # two chunks a step
    for new in STORED[-2:]:
        assert not new.exists()
        write(new)
