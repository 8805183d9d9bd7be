"""Each task's scores, against SciPy and scikit-learn."""

import numpy as np
import pytest
from scipy.special import expit, log_softmax
from sklearn.metrics import log_loss, mean_squared_error

from penult.store import InputError
from penult.store.tasks import TASKS, Score, logit_blocks, logits, prepare_labels, task_named

RANDOM = np.random.default_rng(0)
OUTPUTS = RANDOM.normal(size=(40, 4)).astype(np.float32)
CLASSES = RANDOM.integers(4, size=40)
FLAGS = RANDOM.integers(2, size=(40, 4)).astype(float)


def scored(outputs, labels, task=None):
    prepared = prepare_labels(labels, outputs.shape[1], task)
    score = Score(task_named(prepared.task))
    for rows in (slice(7), slice(7, None)):
        score.add(outputs[rows], prepared.values[rows])
    return prepared.task, score.result()


def test_row_scores_of_classes_by_hand():
    outputs = np.array([[2, 0, 1], [2, 0, 1], [0, 3, 1], [np.nan, 0, 0]], np.float32)
    table = TASKS["single-label"].row_scores(outputs, np.array([0, 1, -100, 1]))
    losses = -log_softmax(outputs[0])
    expected = [
        [losses[0], 1, np.exp(-losses[0]), 0, 2],
        [losses[1], -2, np.exp(-losses[1]), 0, 0],
        [np.nan, np.nan, np.nan, 1, np.nan],
        [np.nan] * 5,
    ]
    np.testing.assert_allclose(table, expected, rtol=1e-6)


def test_a_loss_close_to_zero_survives_float32():
    loss = TASKS["single-label"].losses(np.array([[30, 0]], np.float32), np.array([0]))
    assert loss == pytest.approx(np.exp(-30), rel=1e-6, abs=0)


@pytest.mark.parametrize("mark", [np.nan, -100, None])
def test_unknown_labels_are_masked_however_they_are_marked(mark):
    def marked(labels, where):
        labels = labels.astype(object)
        labels[where] = mark
        return labels

    chances = np.exp(log_softmax(OUTPUTS.astype(float), axis=1))
    accuracy = (OUTPUTS.argmax(1) == CLASSES)[1:].mean()
    expected = "single-label", pytest.approx({"loss": log_loss(CLASSES[1:], chances[1:]), "accuracy": accuracy})
    assert scored(OUTPUTS, marked(CLASSES, 0)) == expected
    assert scored(OUTPUTS, marked(np.eye(4)[CLASSES], 0)) == expected

    flags, outputs = FLAGS.ravel()[1:], OUTPUTS.ravel()[1:]
    expected = {"loss": log_loss(flags, expit(outputs)), "accuracy": ((outputs > 0) == flags).mean()}
    assert scored(OUTPUTS, marked(FLAGS, (0, 0))) == ("multi-label", pytest.approx(expected))

    targets = OUTPUTS[:, 1] * 3
    expected = {"loss": mean_squared_error(targets[1:], OUTPUTS[1:, 0])}
    assert scored(OUTPUTS[:, :1], marked(targets, 0)) == ("regression", pytest.approx(expected))


def test_minus_100_among_its_like_is_a_target():
    decibels = np.linspace(-100, -30, 40)
    assert scored(OUTPUTS[:, :1], decibels)[1] == pytest.approx({"loss": mean_squared_error(decibels, OUTPUTS[:, 0])})


def test_blank_text_labels_are_unknown():
    labels = prepare_labels(np.array(["b", None, "a", np.nan, ""], object))
    assert labels.values.tolist() == [1, -100, 0, -100, -100] and labels.class_names == ("a", "b")


@pytest.mark.parametrize(
    ("labels", "outputs"), [(FLAGS * 0.8 + 0.1, 4), (expit(OUTPUTS[:, 0]), 1), (FLAGS * 2 - 1, 4), (FLAGS[:, 0] - 1, 1)]
)
def test_labels_that_fit_two_tasks_are_a_question(labels, outputs):
    with pytest.raises(InputError, match=r"fit two tasks.*task="):
        prepare_labels(labels, outputs)
    assert prepare_labels(labels, outputs, "regression").task == "regression"


@pytest.mark.parametrize(
    ("labels", "task", "message"),
    [
        (OUTPUTS[:, 0], None, "whole numbers"),
        (CLASSES - 1, None, "label -1 is not a class"),
        (FLAGS - 1, "multi-label", "from 0 to 1, not -1"),
        (FLAGS[:, :3], None, "3 values a row"),
        (CLASSES, "ranking", "not a task"),
    ],
)
def test_labels_that_fit_no_task_are_refused(labels, task, message):
    with pytest.raises(InputError, match=message):
        prepare_labels(labels, 4, task)


def test_no_task_keeps_classes_and_scores_nothing():
    assert scored(OUTPUTS[:, :2], CLASSES, "none") == ("none", {})
    for labels in (CLASSES, np.eye(4)[CLASSES]):
        assert (TASKS["none"].classes(prepare_labels(labels, 2, "none").values) == CLASSES).all()


@pytest.mark.parametrize(
    ("task", "labels", "best"),
    [
        ("single-label", CLASSES, np.log(np.bincount(CLASSES))),
        ("single-label", FLAGS[:, 0], np.log([FLAGS[:, 0].sum() / (1 - FLAGS[:, 0]).sum()])),
        ("multi-label", FLAGS, np.log(FLAGS.sum(0) / (1 - FLAGS).sum(0))),
        ("regression", OUTPUTS, OUTPUTS.mean(0)),
    ],
)
def test_chance_is_the_best_constant_prediction(task, labels, best):
    stored = prepare_labels(labels, len(best), task).values
    result = scored(np.tile(best, (40, 1)), labels, task)[1]
    assert TASKS[task].chance_loss(stored) == pytest.approx(result["loss"])
    assert TASKS[task].chance_accuracy(stored) == pytest.approx(result.get("accuracy", np.nan), nan_ok=True)
    for _ in range(5):
        assert scored(np.tile(best + RANDOM.normal(size=len(best)), (40, 1)), labels, task)[1]["loss"] > result["loss"]


@pytest.mark.parametrize("rows", [None, np.array([30, 2, 2, 11, 39, 0, 5])])
def test_logit_blocks_cover_the_rows_in_order(monkeypatch, rows):
    monkeypatch.setattr(logits, "_VALUES_AT_A_TIME", 20)
    weight, bias = RANDOM.normal(size=(9, 4)), RANDOM.normal(size=9)
    expected = (OUTPUTS if rows is None else OUTPUTS[rows]) @ weight.T + bias
    blocks = list(logit_blocks(OUTPUTS, weight, bias, rows))
    np.testing.assert_allclose(np.concatenate([block for _, block in blocks]), expected)
    assert all(block.size <= 20 and np.allclose(block, expected[span]) for span, block in blocks)
