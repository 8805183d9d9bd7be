import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from penult.store import ConflictError, open_run
from penult.studies import trials
from penult.studies.networks import NETWORKS, build_network
from penult.studies.papers import memorization, vovu
from penult.studies.training import Setting, Training
from penult.studies.trials import Recording, Trial, TrialRunner

SETTING = Setting(
    widths=(16, 12),
    dropout=0.2,
    epochs=6,
    learning_rate=0.003,
    batch_size=32,
    train_samples=129,
    optimiser="rmsprop",
    decay=0.01,
)
TRIAL = Trial(
    SETTING,
    (Recording("last", {"train": 40, "validation": 30}), Recording("all", {"train": 20}, layers="hidden")),
    capture_every=2,
    score_every_epoch=True,
    capture_untrained=True,
)
CPU = torch.device("cpu")


def full_size(network):
    with torch.device("meta"):
        model = build_network(replace(SETTING, network=network, widths=(384, 192), dropout=0), (3, 32, 32), 10, None)
    return model, lambda kind: sum(isinstance(layer, kind) for layer in model)


def test_the_networks_are_as_the_papers_describe_them():
    normalisations = (nn.BatchNorm1d, nn.BatchNorm2d)
    model, count = full_size("vgg")
    assert (count(nn.Conv2d), count(normalisations), count(nn.Dropout), model[-1].in_features) == (13, 0, 0, 512)
    model, count = full_size("small-net")
    assert (count(nn.Conv2d), count(nn.Linear) - 1, count(nn.Dropout), count(normalisations)) == (4, 1, 3, 0)
    model, count = full_size("tnet")
    assert sum(weight.numel() for weight in model.parameters()) == pytest.approx(67_716_666, rel=0.001)
    assert count(normalisations) == count(nn.ReLU) and not count((nn.Dropout, nn.MaxPool2d))
    model, count = full_size("convnet")
    assert count(normalisations) and count(nn.Dropout) and count(nn.MaxPool2d) and model[-1].in_features < 512
    model, count = full_size("quick-cifar")
    assert (count(nn.Conv2d), count(nn.MaxPool2d), count(nn.Linear) - 1) == (2, 2, 2)


@pytest.mark.parametrize("network", NETWORKS)
def test_each_network_runs_on_cifar_images(network):
    model = build_network(replace(SETTING, network=network, narrowing=8), (3, 32, 32), 7, torch.Generator())
    assert model(torch.rand(2, 3, 32, 32)).shape == (2, 7)


def test_the_paper_scales_cover_the_papers_grids():
    protocol = vovu.SCALES["paper"]
    assert len({replace(protocol.mlp, **change) for change in protocol.mlp_changes}) == 50
    networks = memorization.SCALES["paper"].networks
    assert list(networks) == list(range(2, 11))
    assert {(each.epochs, each.batch_size, each.narrowing) for four in networks.values() for each in four} == {
        (250, 512, 1)
    }


def test_initial_scales_are_standard_deviations_cut_at_two():
    weight = build_network(replace(SETTING, widths=(400,), initial_std=0.15), (1, 28, 28), 10, torch.Generator())[
        1
    ].weight
    assert weight.abs().max() <= 0.3 and weight.std().item() == pytest.approx(0.15 * 0.8796, rel=0.01)


class Stop(Exception):
    pass


def stopped_at(folder, digits, last, device=CPU):
    def progress(epoch, epochs):
        if epoch == last:
            raise Stop

    with pytest.raises(Stop):
        TrialRunner(folder, device, progress).run(TRIAL, digits)


def finished(folder, digits, device=CPU):
    trained = []
    runs = TrialRunner(folder, device, lambda epoch, epochs: trained.append(epoch)).run(TRIAL, digits)
    assert not list(folder.glob("unfinished/*"))
    return runs, trained


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, digits):
    return finished(tmp_path_factory.mktemp("unbroken"), digits)[0]


def test_a_trial_records_what_a_plain_training_reaches(unbroken, digits):
    training = Training(SETTING, digits)
    list(training.epochs())
    last, hidden = unbroken
    assert last.steps == [0, 2, 4, 6] and list(last.series("test_loss").index) == list(range(7))
    np.testing.assert_array_equal(last.head(6).weight, training.model[-1].weight.detach())
    np.testing.assert_array_equal(last.labels("validation"), digits.train_labels[129:159])
    predicted = training.model.eval()(torch.from_numpy(digits.test_images)).argmax(1).numpy()
    assert last.series("test_accuracy")[6] == pytest.approx((predicted == digits.test_labels).mean())
    assert [layer.units for layer in hidden.layers.values()] == [16, 12]


@pytest.mark.parametrize(
    ("mishap", "first"), [("none", 5), ("old state", 3), ("no state", 1), ("damaged state", 1), ("lost run", 1)]
)
def test_a_stopped_training_ends_exactly_as_an_unbroken_one(tmp_path, monkeypatch, digits, unbroken, mishap, first):
    monkeypatch.setattr(trials, "SAVE_EVERY_SECONDS", 0)
    state = tmp_path / "unfinished" / "last.pt"
    stopped_at(tmp_path, digits, 3)
    old = state.read_bytes()
    stopped_at(tmp_path, digits, 5)
    if mishap == "no state":
        state.unlink()
    elif mishap == "lost run":
        shutil.rmtree(tmp_path / "runs" / "all.zarr")
    elif mishap != "none":
        state.write_bytes(old if mishap == "old state" else old[:1000])
    runs, trained = finished(tmp_path, digits)
    assert trained == list(range(first, 7))
    for run, expected in zip(runs, unbroken, strict=True):
        assert run.steps == expected.steps and run.scalars().equals(expected.scalars()[run.scalars().columns])
        np.testing.assert_array_equal(run.activations(6)[:], expected.activations(6)[:])
    assert finished(tmp_path, digits)[1] == []


def test_other_data_or_settings_never_reuse_or_replace_a_run(tmp_path, digits):
    (run, _), _ = finished(tmp_path, digits)
    with pytest.raises(ConflictError, match="other data"):
        TrialRunner(tmp_path, CPU).run(TRIAL, digits.subset(9))
    with pytest.raises(ConflictError, match="other settings"):
        TrialRunner(tmp_path, CPU).run(replace(TRIAL, setting=replace(SETTING, widths=(16, 13))), digits)
    assert open_run(run.address).scalars().equals(run.scalars())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_training_moves_from_the_cpu_to_a_gpu(tmp_path, monkeypatch, digits, unbroken):
    monkeypatch.setattr(trials, "SAVE_EVERY_SECONDS", 0)
    stopped_at(tmp_path, digits, 3)
    (run, _), trained = finished(tmp_path, digits, torch.device("cuda"))
    assert trained == [3, 4, 5, 6]
    assert run.series("test_loss")[6] == pytest.approx(unbroken[0].series("test_loss")[6], rel=0.1)
