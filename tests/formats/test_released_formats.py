"""Runs that released versions wrote must open, whole, for ever. Never regenerate or edit a stored one.

For a new format version, run this file as a script: it adds that version's two runs.
"""

from pathlib import Path

import numpy as np
import pytest

from penult.analyze import metrics
from penult.store import convert, create_run, open_run, verify
from penult.store.format import chunks

FOLDER = Path(__file__).parent
STORED = [FOLDER / f"v{n}.{suffix}" for n in (1,) for suffix in ("zarr", "h5")]

# The worked example of docs/metrics.md. Step n holds n times these values.
VALUES = np.array([[0, 1, 2], [2, 1, 0], [4, 1, 6], [2, 1, 0]], np.float32)
WEIGHT, BIAS = np.array([[1, 2, 1], [1, -2, 0.5]], np.float32), np.array([0.5, -0.5], np.float32)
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
        writer.log_series({"train_loss": {1: 0.5, 2: np.inf}, "val/loss": {1: 0.75, 3: 9}}, source_digest="log")
        writer.log_series({"train_loss": {1: 0.5, 2: np.inf}, "val/loss": {1: 0.75}}, source_digest="log")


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


if __name__ == "__main__":
    chunks.CHUNK_BYTES = 36  # two chunks a step
    for new in STORED[-2:]:
        assert not new.exists()
        write(new)
