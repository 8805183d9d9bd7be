"""What is taken from a given loss, and what is asked where the evidence leaves a choice."""

from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import entropy
from torch import nn
from torch.nn import functional as F

from penult.capture import Recorder
from penult.capture.model.declared import declared_by
from penult.capture.model.inputs import Feeder
from penult.capture.scoring import losses, scorer
from penult.store import ConflictError, InputError, open_run
from penult.store.tasks import TASKS, has_own_loss

ROWS = torch.arange(96)
WEIGHTS = torch.tensor([1.0, 5, 9])


def loss_of(run):
    return run.series("train_loss")[1]


def test_an_unknown_flag_is_masked_with_and_without_a_given_loss(record, mlp, data):
    model, flags = mlp(), (torch.rand(96, 3) < 0.5).float()
    known = torch.arange(288).view(96, 3) != 4
    for weight in (None, WEIGHTS):
        each = F.binary_cross_entropy_with_logits(model(data[0]), flags, pos_weight=weight, reduction="none")
        given = {} if weight is None else {"loss_fn": nn.BCEWithLogitsLoss(pos_weight=weight)}
        run = record(model, (data[0], flags.where(known, torch.nan)), **given)
        assert (run.probes["train"].task, loss_of(run)) == ("multi-label", pytest.approx(each[known].mean().item()))
    for mark in (torch.nan, -100):
        with pytest.raises(InputError, match="does not leave out the unknown"):
            record(model, (data[0], flags.where(known, mark)), loss_fn=lambda z, y: (z - y).square())
    run = record(model, (data[0], flags.where(known, -100)), loss_fn=lambda z, y: (z - y)[y >= 0].square())
    assert loss_of(run) == pytest.approx((model(data[0]) - flags)[known].square().mean().item())


@pytest.mark.parametrize(
    ("loss_fn", "task", "reference"),
    [
        (
            nn.BCEWithLogitsLoss(pos_weight=WEIGHTS[1:2]),
            "single-label",
            partial(F.binary_cross_entropy_with_logits, pos_weight=WEIGHTS[1]),
        ),
        (nn.L1Loss(), "regression", F.l1_loss),
        (nn.MSELoss(), "regression", F.mse_loss),
        (lambda z, y: (z - y).abs(), "single-label", F.l1_loss),
        (lambda z, y: (z[:, 0] - y).abs(), "single-label", F.l1_loss),
    ],
)
def test_a_loss_declares_the_task_and_is_never_broadcast(record, mlp, data, loss_fn, task, reference):
    model, y = mlp(outputs=1), (data[1] == 0).long()
    model[4].weight.data *= 30
    run = record(model, (data[0], y), loss_fn=loss_fn)
    assert run.probes["train"].task == task
    assert loss_of(run) == pytest.approx(reference(model(data[0])[:, 0], y.float()).item())


def test_a_loss_that_always_broadcasts_is_refused(record, mlp, data):
    with pytest.raises(InputError, match="every output with every label"):
        record(mlp(outputs=1), (data[0], ROWS / 7), loss_fn=lambda z, y: (z - y.flatten()).abs())


@pytest.mark.parametrize("classes", [3, 7])
def test_a_loss_for_soft_targets_gets_one_hot_rows(record, mlp, data, classes):
    model, y = mlp(outputs=classes), ROWS % classes
    run = record(model, (data[0], y), loss_fn=lambda z, soft: -(soft * z.log_softmax(1)).sum(1))
    assert loss_of(run) == pytest.approx(F.cross_entropy(model(data[0]), y).item())


def test_the_default_loss_is_the_default_when_it_is_given(record, mlp, data):
    given, default = record(mlp(), data, loss_fn=nn.CrossEntropyLoss()), record(mlp(), data)
    assert (given.probes, loss_of(given)) == (default.probes, loss_of(default))
    twice = record(model := mlp().append(nn.Softmax(1)), data, loss_fn=nn.CrossEntropyLoss())
    assert loss_of(twice) == pytest.approx(F.cross_entropy(model(data[0]), data[1]).item())


def test_a_weighted_loss_is_exact_in_blocks_and_has_its_chance_level(record, mlp, data, monkeypatch):
    monkeypatch.setattr(scorer, "_VALUES_AT_A_TIME", 30)
    model, (x, y) = mlp(), data
    run = record(model, data, loss_fn=nn.CrossEntropyLoss(WEIGHTS.double()), batch_size=7)
    assert loss_of(run) == pytest.approx(F.cross_entropy(model(x), y, WEIGHTS).item())
    assert run.probes["train"].chance_loss == pytest.approx(entropy(y.bincount() * WEIGHTS), rel=1e-4)


def test_ignore_index_holds_for_the_labels_and_the_accuracy(record, mlp, data):
    model, (x, y) = mlp(), data
    run = record(model, data, loss_fn=partial(F.cross_entropy, ignore_index=0))
    assert_array_equal(run.labels(), y.where(y != 0, -100))
    assert run.series("train_accuracy")[1] == (model(x).argmax(1) == y)[y != 0].double().mean()


def test_an_encoder_with_labelled_probes_gets_labels_and_no_loss(record, mlp, data, caplog):
    for outputs, options in ((32, {}), (3, {"task": "none"})):
        run = record(mlp(outputs=outputs), data, **options)
        assert (run.probes["train"].task, run.series_info) == ("none", {})
        assert_array_equal(run.labels(), data[1])
    assert caplog.text.count("32 values where the labels have 3 classes") == 1
    assert record(mlp(outputs=32), data, task="single-label").series_info
    assert record(mlp(outputs=4), data).series_info  # one class is too rare to be seen


@pytest.mark.parametrize("labels", [ROWS / 7, F.one_hot(ROWS % 3), (ROWS[:, None] % WEIGHTS == 0).float()])
def test_an_encoder_keeps_labels_of_any_shape(record, mlp, data, labels):
    run = record(mlp(outputs=32), (data[0], labels))
    assert (run.probes["train"].task, run.series_info, len(run.labels())) == ("none", {}, 96)


def test_rows_of_length_one_are_no_class_scores(record, mlp, data):
    assert not record(mlp(), data, forward=lambda model, batch: F.normalize(model(batch[0]))).series_info


def trained(model, x, y, loss):
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(30):
        optimizer.zero_grad()
        loss(model(x), y).backward()
        optimizer.step()
    return model


def test_a_classifier_that_predicts_its_labels_is_scored_however_few_classes_occur(record, mlp, data):
    model = trained(mlp(outputs=32), *data, F.cross_entropy)
    assert loss_of(record(model, data)) == pytest.approx(F.cross_entropy(model(data[0]), data[1]).item(), rel=1e-4)


@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize("loss", [F.mse_loss, F.binary_cross_entropy_with_logits])
def test_targets_from_0_to_1_are_a_question_until_the_outputs_show_the_task(record, mlp, data, outputs, loss):
    model, x, y = mlp(outputs=outputs), data[0], data[0][:, :outputs].sigmoid()
    with pytest.raises(InputError, match="fit two tasks"):
        record(model, (x, y))
    assert loss_of(record(trained(model, x, y, loss), (x, y))) == pytest.approx(loss(model(x), y).item(), rel=1e-4)


def test_a_loss_that_is_a_distance_makes_targets_from_0_to_1_a_regression(record, mlp, data):
    model, labelled = mlp(outputs=1).append(nn.Sigmoid()), (data[0], ROWS[:, None] / 96)
    assert (
        record(model, labelled, loss_fn=lambda z, y: (z - y).square().mean().sqrt()).probes["train"].task
        == "regression"
    )
    with pytest.raises(InputError, match="fit two tasks"):
        record(model, labelled, loss_fn=lambda z, y: F.binary_cross_entropy(z, y))


def test_a_given_loss_never_passes_for_the_tasks_own(record, mlp, data):
    assert not has_own_loss(record(mlp(), data, loss_fn=partial(F.cross_entropy, weight=WEIGHTS)).probes["train"])
    assert has_own_loss(record(mlp(), data, loss_fn=F.cross_entropy).probes["train"])


def test_the_models_loss_is_recorded_where_the_labels_change_what_it_returns(record, data):
    class Smoothing(nn.Sequential):
        def forward(self, x, labels=None):
            logits = super().forward(x)
            return logits if labels is None else (F.cross_entropy(logits, labels, label_smoothing=0.3), logits)

    model = Smoothing(nn.Linear(12, 3))
    assert loss_of(record(model, data, loss_fn="model")) == pytest.approx(model(*data)[0].item())
    with pytest.raises(InputError, match="give every probe labels"):
        record(model, {"train": data, "test": data[0]}, loss_fn="model")


def test_an_encoder_without_a_head_gives_its_output(record, mlp, data):
    encoder = mlp()[:4].append(nn.LayerNorm(24))
    assert_allclose(record(encoder, data, task="none").activations(1)[:], encoder(data[0]).detach(), atol=1e-5)


def test_two_heads_that_fit_are_a_question_unless_one_is_called_auxiliary(record, data):
    class Deep(nn.ModuleDict):
        def forward(self, x):
            early, final = self.values()
            return [early(x), final(x.tanh())]

    with pytest.raises(InputError, match=r"several heads.*final, side.*forward="):
        record(Deep({"side": nn.Linear(12, 3), "final": nn.Linear(12, 3)}), data)
    assert (
        record(Deep({"aux": nn.Linear(12, 3), "final": nn.Linear(12, 3)}), data).layers["penultimate"].reader == "final"
    )


def test_labels_that_are_mostly_the_input_are_a_question(record):
    model, x = nn.Sequential(nn.Embedding(11, 6), nn.Linear(6, 11)), torch.randint(10, (7, 9))
    y = x.where(torch.arange(9) != 4, 10)
    with pytest.raises(InputError, match="fits two tasks"):
        record(model, (x, y))
    for task, expected in (("next-token", (model(x)[:, :-1].mT, y[:, 1:])), ("single-label", (model(x).mT, y))):
        assert loss_of(record(model, (x, y), task=task)) == pytest.approx(F.cross_entropy(*expected).item())


def test_row_scores_on_the_device_are_the_tasks():
    logits, labels = torch.randint(3, (200, 4)).float(), np.resize([0, 1, 2, 3, -100], 200)  # with many ties
    logits[:5, 1] = torch.nan
    assert_allclose(
        scorer._class_scores(logits, labels), TASKS["single-label"].row_scores(logits.numpy(), labels), 1e-5
    )


def test_another_default_device_changes_nothing(record, mlp):
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 3))
    samples = [{"x": torch.randn(1, 8, 8), "label": index % 3} for index in range(9)]
    options = {"loss_fn": nn.CrossEntropyLoss(WEIGHTS), "previews": True}
    expected = record(model, samples, **options)
    with torch.device("meta"):
        run = record(model, samples, **options)
    assert (run.probes, run.scalars().to_dict()) == (expected.probes, expected.scalars().to_dict())


def test_lengths_and_class_weights_go_where_they_are_needed():
    """The meta device stands in for a GPU."""

    class Packing(nn.Linear):
        def forward(self, x, lengths):
            return nn.utils.rnn.pack_padded_sequence(super().forward(x), lengths, batch_first=True).data

    class Dividing(nn.Linear):
        def forward(self, x, lengths):
            return super().forward(x).sum(1) / lengths[:, None]

    batch = torch.randn(2, 3, 4), torch.tensor([3, 2])
    for model, rows in ((Packing(4, 2, device="meta"), 5), (Dividing(4, 2, device="meta"), 2)):
        feeder = Feeder(model, declared_by(model), batch, None)
        feeder.find_lengths_device(model, batch)
        assert feeder.call(model, batch).shape == (rows, 2)
    loss = nn.CrossEntropyLoss(WEIGHTS)
    assert losses._moved_to(torch.empty(1, device="meta"), loss).weight.is_meta and loss.weight.is_cpu


def test_a_model_that_deepspeed_has_partitioned_is_refused_at_once(record, mlp, data):
    model = mlp()
    model[0].weight.ds_id = 0
    with pytest.raises(InputError, match="sharded"):
        record(model, data)


@pytest.mark.parametrize(
    ("options", "change"),
    [
        ({"task": "none"}, "task 'single-label', not 'none'"),
        ({"loss_fn": nn.MultiMarginLoss()}, "loss"),
        ({"task": "next-token"}, None),
    ],
)
def test_a_run_goes_on_only_with_scores_that_mean_the_same(tmp_path, mlp, data, options, change):
    with Recorder(mlp(), tmp_path / "run.zarr", data) as recorder:
        recorder.capture(1)
    refusal = pytest.raises(ConflictError, match=change) if change else nullcontext()
    with Recorder(mlp(), tmp_path / "run.zarr", data, **options) as recorder, refusal:
        recorder.capture(2)
    assert open_run(tmp_path / "run.zarr").steps == ([1] if change else [1, 2])
