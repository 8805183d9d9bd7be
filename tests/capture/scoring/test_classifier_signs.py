"""An encoder whose projection is as wide as the class count, beside classifiers that look the same at first."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from penult.capture import Recorder, replay
from penult.store import open_run

_generator = torch.Generator().manual_seed(0)
Y = torch.arange(300) % 10
X = torch.randn(10, 16, generator=_generator)[Y] + 0.4 * torch.randn(300, 16, generator=_generator)


def build():
    return nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 10))


def contrastive(model):
    first, second = (F.normalize(model(X + 0.3 * torch.randn_like(X))) for _ in range(2))
    return F.cross_entropy(first @ second.T / 0.5, torch.arange(len(X)))


def supervised(model):
    return F.cross_entropy(model(X), Y, label_smoothing=0.1)


def squared_error(model):
    return F.mse_loss(model(X), F.one_hot(Y).float())


def epochs(model, loss, rate):
    optimizer = torch.optim.Adam(model.parameters(), rate)
    for epoch in (1, 2):
        for _ in range(15):
            loss(model).backward()
            optimizer.step()
            optimizer.zero_grad()
        yield epoch


@pytest.mark.parametrize(
    ("loss", "rate", "task"),
    [
        (contrastive, 0.01, "none"),
        (supervised, 0.01, "single-label"),
        (supervised, 1e-7, "single-label"),  # it never learns
        (supervised, 30, "single-label"),  # it diverges
        (squared_error, 0.01, "single-label"),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_the_training_shows_what_the_output_is(tmp_path, loss, rate, task, seed):
    torch.manual_seed(seed)
    model, saved, names = build(), tmp_path / "saved", {"class_names": list("abcdefghij")} if seed else {}
    saved.mkdir()
    torch.save(model.state_dict(), saved / "epoch_0.pt")
    with Recorder(model, tmp_path / "live.zarr", (X, Y), **names) as recorder:
        for epoch in epochs(model, loss, rate):
            recorder.capture(epoch)
            torch.save(model.state_dict(), saved / f"epoch_{epoch}.pt")
    for exclude in ("epoch_1.pt", ()):  # the second replay goes on as the first began
        replay(saved, tmp_path / "replayed.zarr", model=build, data=(X, Y), exclude=exclude, **names)
    live, replayed = (open_run(tmp_path / name) for name in ("live.zarr", "replayed.zarr"))
    assert (live.probes["train"].task, replayed.probes["train"].task, replayed.steps) == (task, task, [0, 1, 2])
    assert ("train_loss" in live.series_info) == ("train_loss" in replayed.series_info) == (task != "none")
    assert (live.activations(1)[:] == replayed.activations(1)[:]).all()


@pytest.mark.parametrize("loss", [contrastive, supervised])
def test_a_run_that_began_before_the_training_says_when_its_task_is_in_doubt(run_path, caplog, loss):
    with Recorder(model := build(), run_path, (X, Y)) as recorder:
        recorder.capture(0)
        for epoch in epochs(model, loss, 0.01):
            recorder.capture(epoch)
    assert caplog.text.count("record a new run with task='none'") == (loss is contrastive)


def test_a_classifier_of_many_classes_is_scored_early_though_its_loss_has_no_softmax(run_path):
    y = torch.arange(2000) % 500
    x, model = torch.randn(500, 16)[y] + 2 * torch.randn(2000, 16), nn.Linear(16, 500)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    with Recorder(nn.Sequential(model), run_path, (x, y)) as recorder:
        for _ in range(9):
            optimizer.zero_grad()
            F.binary_cross_entropy_with_logits(model(x), F.one_hot(y).float(), pos_weight=torch.tensor(99.0)).backward()
            optimizer.step()
        assert recorder.capture(1)["train_accuracy"] < 0.1
