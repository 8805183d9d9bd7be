"""A probe's row scores, wherever they come from."""

import numpy as np
import pytest
from scipy.special import log_softmax

from penult.analyze.curves.row_scores import row_scores, steps_with_scores
from penult.store import create_run, open_run
from penult.store.tasks import LOSS, PREDICTION, prepare_labels, task_named

ROWS = np.array([3, 17, 40])


def test_through_the_head_with_and_without_labels(record, training):
    _, values, labels, weight, bias = training[2]
    outputs = log_softmax(values @ weight.T + bias, axis=1)
    run, unlabelled = open_run(record()), open_run(record("bare.zarr", labels=None))
    assert row_scores(run, 2, "train")[:, LOSS] == pytest.approx(-outputs[range(450), labels], rel=1e-5)
    found = row_scores(unlabelled, 2, "train", ROWS)
    assert found[:, PREDICTION].tolist() == outputs[ROWS].argmax(axis=1).tolist() and np.isnan(found[:, LOSS]).all()


@pytest.mark.parametrize("whole", [False, True])
def test_stored_scores_stand_in_for_a_head(training, run_path, whole):
    _, values, labels, weight, bias = training[2]
    scores, chosen = task_named("single-label").row_scores(values @ weight.T + bias, labels), np.arange(449, 0, -9)
    with create_run(run_path) as writer:
        with writer.step(1) as step:
            step.add(values[chosen], labels=labels[chosen], sample_ids=chosen)
            if whole:
                step.describe_data_set("train", 450, labels=prepare_labels(labels), sample_ids=np.arange(450))
            step.row_scores("train", scores if whole else scores[chosen])
        writer.add(2, values[chosen])
    run = open_run(run_path)
    assert steps_with_scores(run, "train") == [1] and row_scores(run, 2, "train") is None
    np.testing.assert_array_equal(row_scores(run, 1, "train", ROWS), scores[chosen[ROWS]])
