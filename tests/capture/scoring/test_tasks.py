"""Each task's loss and accuracy, against PyTorch's own losses."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn
from torch.nn import functional as F

from penult.store import InputError

ROWS = torch.arange(96)
TASKS = {
    "one logit": (1, ROWS % 2, "single-label", lambda z, y: F.binary_cross_entropy_with_logits(z[:, 0], y.float())),
    "regression": (1, ROWS / 7, "regression", lambda z, y: F.mse_loss(z[:, 0], y)),
    "several targets": (2, torch.stack([ROWS / 7, -ROWS], 1), "regression", F.mse_loss),
    "some unlabelled": (3, torch.where(ROWS < 40, -100, ROWS % 3), "single-label", F.cross_entropy),
    "soft": (3, (ROWS[:, None] % torch.tensor([2.0, 3, 5])).softmax(1), "single-label", F.cross_entropy),
    "multi-label": (2, (ROWS[:, None] % torch.tensor([2, 3]) == 0).float(), "multi-label", nn.BCEWithLogitsLoss()),
}


def scores(run):
    return run.scalars().loc[1].to_dict()


@pytest.mark.parametrize("name", TASKS)
def test_the_task_follows_from_head_and_labels(record, mlp, data, name):
    outputs, y, task, loss = TASKS[name]
    model = mlp(outputs=outputs)
    run = record(model, (data[0], y), batch_size=20)
    assert run.probes["train"].task == task
    assert scores(run)["train_loss"] == pytest.approx(loss(model(data[0]), y).item(), rel=1e-5)
    assert ("train_accuracy" in scores(run)) == (task != "regression")


def test_without_labels_the_layer_and_head_are_stored_and_nothing_is_scored(record, logits, mlp, data, caplog):
    caplog.set_level("INFO", "penult")
    model = mlp()
    run = record(model, {"train": data[0], "test": (data[0], torch.full((96,), -100))})
    assert run.labels("train") is None
    assert not run.series_info
    assert_allclose(logits(run), model(data[0]).detach(), atol=1e-6)
    assert "'train' gets no loss or accuracy: it has no labels" in caplog.text


def test_a_sigmoid_belongs_to_a_classifier_but_changes_a_regression(record, mlp, data):
    model, x = mlp(outputs=1).append(nn.Sigmoid()), data[0]
    binary, shares = (ROWS % 2).float(), ROWS / 96
    classifier, regression = record(model, (x, binary)), record(model, (x, shares), task="regression")
    assert scores(classifier)["train_loss"] == pytest.approx(F.binary_cross_entropy(model(x)[:, 0], binary).item())
    assert scores(regression)["train_loss"] == pytest.approx(F.mse_loss(model(x)[:, 0], shares).item())
    assert (classifier.head(1) is None, regression.head(1) is None) == (False, True)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_loss_fn_replaces_the_loss_at_any_batch_size(record, mlp, data, reduction):
    model, (x, y) = mlp(), data
    options = {"label_smoothing": 0.1, "weight": torch.tensor([1.0, 5, 9]) if reduction == "mean" else None}
    run = record(model, data, loss_fn=nn.CrossEntropyLoss(reduction=reduction, **options), batch_size=7)
    assert scores(run)["train_loss"] == pytest.approx(F.cross_entropy(model(x), y, **options).item())
    assert scores(run)["train_accuracy"] == (model(x).argmax(1) == y).double().mean()
    assert run.probes["train"].loss == "CrossEntropyLoss"


def test_text_labels_need_the_class_names(record, mlp, data):
    names = ["zebra", "猫", "ant"]
    labelled = data[0], np.array(names)[data[1]]
    assert_array_equal(record(mlp(), labelled, class_names=names).labels(), data[1])
    with pytest.raises(InputError, match="give the class names"):
        record(mlp(), labelled)


@pytest.mark.parametrize(
    "shaped", [lambda z: z, lambda z: z.mT, lambda z: z.flatten(0, 1)], ids=["plain", "transposed", "flattened"]
)
def test_a_language_model_with_shifted_targets_has_a_row_for_each_token(record, logits, shaped):
    model = nn.Sequential(nn.Embedding(11, 6), nn.Tanh(), nn.Linear(6, 11))
    text = torch.randint(11, (7, 9))
    x, y = text[:, :-1], text[:, 1:]
    run = record(model, (x, y), forward=lambda model, batch: shaped(model(batch[0])), batch_size=3)
    assert run.probes["train"].task == "next-token"
    assert_array_equal(run.sample_ids(), np.repeat(range(7), 8))
    assert_array_equal(run.positions(), np.tile(range(8), 7))
    assert_allclose(logits(run), model(x).flatten(0, 1).detach(), atol=1e-6)
    assert scores(run)["train_loss"] == pytest.approx(F.cross_entropy(model(x).mT, y).item())


def test_segmentation_has_a_row_for_each_pixel_of_as_many_images_as_the_limit_allows(record):
    model = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.ReLU(), nn.Conv2d(4, 3, 1))
    x, y = torch.randn(10, 1, 8, 8), torch.randint(3, (10, 8, 8))
    run = record(model, (x, y), max_tokens=200)
    kept = np.unique(run.sample_ids())
    assert (len(kept), run.probes["train"].rows) == (3, 192)
    assert scores(run).keys() == {"train_loss", "train_accuracy"}
    assert scores(run)["train_loss"] == pytest.approx(F.cross_entropy(model(x[kept]), y[kept]).item())


def test_one_label_for_many_positions_asks_which(record, logits):
    model = nn.Sequential(nn.Embedding(11, 6), nn.Linear(6, 3))
    x, y = torch.randint(11, (7, 9)), torch.randint(3, (7,))
    with pytest.raises(InputError, match="9 positions a sample"):
        record(model, (x, y))
    run = record(model, (x, y), forward=lambda model, batch: model(batch[0])[:, -1])
    assert run.layers["penultimate"].pooling == "last"
    assert_allclose(logits(run), model(x)[:, -1].detach(), atol=1e-6)
