"""The verdict on networks whose outputs are no predictions."""

import numpy as np
import pytest

from penult.analyze import best_step, should_stop, transfer
from penult.store import create_run

LABELS = np.arange(240) % 4


def embeddings(random, separation=0.0, rank=16.0):
    return (random.normal(size=(240, 16)) + separation * np.eye(16)[LABELS]) * np.exp(-np.arange(16) / rank)


@pytest.mark.parametrize("probes", [["train", "test"], ["train", "val", "test"]])
def test_labels_choose_the_step_and_the_layer_and_test_rows_do_not(run_path, probes):
    random = np.random.default_rng(0)
    with create_run(run_path) as writer:
        for step, separation in enumerate([0.5, 1, 4, 1.5, 1], 1):
            with writer.step(step) as record:
                for probe in probes:
                    size = separation if probe != "test" else step
                    details = {"labels": LABELS, "probe": probe, "task": "none"}
                    record.add(embeddings(random, size), layer="backbone", **details)
                    record.add(embeddings(random, size / 3), layer="projection", **details)
    verdict = best_step(run_path)
    expected = transfer(run_path, **({"held_out": "val"} if "val" in probes else {"folds": 5})).linear_accuracy
    assert (verdict.step, verdict.layer) == (3, "backbone") == expected.idxmax()
    assert verdict.curve[3] == expected.max() and "use layer backbone" in verdict.summary


def test_labels_that_cannot_be_predicted_give_no_verdict(run_path):
    random = np.random.default_rng(0)
    with create_run(run_path) as writer:
        for step in range(1, 5):
            writer.add(step, embeddings(random), labels=LABELS, task="none")
    assert best_step(run_path).confidence == "none"


@pytest.mark.parametrize("scored_as_a_classifier", [False, True])
def test_the_effective_rank_chooses_where_it_peaks(run_path, scored_as_a_classifier):
    random = np.random.default_rng(0)
    with create_run(run_path) as writer:
        for step, rank in enumerate([1, 2, 3, 5, 12, 4], 1):
            head = {"labels": LABELS, "weight": step * random.normal(size=(32, 16))} if scored_as_a_classifier else {}
            writer.add(step, embeddings(random, rank=rank), **head)
    assert best_step(run_path, signal="rankme").step == 5
    verdict = best_step(run_path)
    assert (verdict.step, verdict.confidence) == ((6, "none") if scored_as_a_classifier else (5, "low"))


@pytest.mark.parametrize(("collapse", "step", "confidence"), [(5, 4, "medium"), (1, 8, "none")])
def test_collapse_is_named_though_it_has_the_lowest_loss(run_path, collapse, step, confidence):
    random = np.random.default_rng(0)
    with create_run(run_path) as writer:
        for at in range(1, 9):
            writer.add(at, 5 + embeddings(random) * (1e-3 if at >= collapse else 1))
            writer.log(at, val_loss=-at / 8)
    verdict = best_step(run_path)
    assert (verdict.state, verdict.since, verdict.step, verdict.confidence) == ("collapsed", collapse, step, confidence)
    assert f"collapsed at epoch {collapse}" in verdict.summary and should_stop(run_path, 3)
