"""Restarts: a run follows the training that it holds, and never joins two."""

import copy

import pytest
import torch
from torch.nn import functional as F

from penult.capture import Recorder
from penult.capture.restarts.settings import changed_settings
from penult.store import ConflictError, open_run


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.zarr"


@pytest.fixture
def train(path, mlp, data):
    """Run a training script over `epochs`, and return its checkpoints. Each call shuffles differently."""
    shuffler = torch.Generator().manual_seed(0)

    def script(epochs, load=None, *, seed=0, lr=0.05, every=1, late=False, by_hand=False, record=True, **options):
        model, checkpoints = mlp(seed), {}
        optimizer = torch.optim.SGD(model.parameters(), lr)
        if load and not late:
            model.load_state_dict(load)
        with Recorder(model, path, data, rank=0 if record else 1, **options) as recorder:
            if load and late:
                model.load_state_dict(load)
            for epoch in epochs:
                for number, rows in enumerate(torch.randperm(96, generator=shuffler).split(16) if epoch else ()):
                    model.zero_grad()
                    F.cross_entropy(model(data[0][rows]), data[1][rows]).backward()
                    if by_hand:
                        for parameter in model.parameters():
                            parameter.data -= lr * parameter.grad
                    else:
                        optimizer.step()
                    if number == 2:
                        checkpoints[epoch - 0.5] = copy.deepcopy(model.state_dict())
                checkpoints[epoch] = copy.deepcopy(model.state_dict())
                if epoch % every == 0:
                    recorder.log(epoch, lr=lr)  # before the capture that rewinds or refuses
                    recorder.capture(epoch)
        return checkpoints

    return script


def history(path):
    run = open_run(path)
    assert run.series("lr").index.tolist() == run.series("train_loss").index.tolist() == run.steps
    return run.steps, run.superseded


@pytest.mark.parametrize("seed", [0, 5], ids=["same seed", "other seed"])
@pytest.mark.parametrize("late", [False, True], ids=["loaded first", "loaded after the Recorder is made"])
@pytest.mark.parametrize("by_hand", [False, True], ids=["optimizer", "updates by hand"])
def test_a_restart_continues_or_supersedes(train, path, seed, late, by_hand):
    checkpoints = train(range(4), by_hand=by_hand)
    train(range(4, 7), checkpoints[3], seed=seed, late=late, by_hand=by_hand)
    assert history(path) == ([0, 1, 2, 3, 4, 5, 6], [])
    old = open_run(path).activations(3).digest
    train([3], checkpoints[2], seed=seed, late=late, by_hand=by_hand)
    assert history(path) == ([0, 1, 2, 3], [[3, 4, 5, 6]])
    assert open_run(path, history=0).activations(3).digest == old != open_run(path).activations(3).digest


@pytest.mark.parametrize(
    ("every", "saved", "epochs", "expected"),
    [
        (3, 4, range(5, 7), ([3, 6], [[6, 9]])),
        (3, 10, range(11, 13), ([3, 6, 9, 12], [])),
        (3, 1, range(2, 4), ([3], [[3, 6, 9]])),
        (1, 8.5, [9], (list(range(1, 10)), [[9, 10]])),
        (9, 10, range(11, 19), ([9, 18], [])),
    ],
)
def test_a_checkpoint_saved_between_captures_is_recognised(train, path, every, saved, epochs, expected):
    train(epochs, train(range(1, 11), every=every)[saved], every=every, seed=7, late=True)
    assert history(path) == expected


@pytest.mark.parametrize("first", [0, 1])
def test_a_restart_from_the_same_seed_supersedes_the_whole_training(train, path, first):
    train(range(first, 5), settings={"lr": 0.05})
    with pytest.raises(ConflictError, match="another lr"):
        train(range(first, 3), lr=0.5, settings={"lr": 0.5})
    train(range(first, 3), settings={"lr": 0.05})
    assert history(path) == (list(range(first, 3)), [[1, 2, 3, 4]])


@pytest.mark.parametrize("recorded", [[1], range(2), range(1, 6)])
@pytest.mark.parametrize("epochs", [[0], [1], [2], [6]])
def test_an_unrelated_training_is_refused_and_changes_nothing(train, path, recorded, epochs):
    train(recorded)
    digest = open_run(path).digest
    with pytest.raises(ConflictError, match="holds another training"):
        train(epochs, seed=1)
    assert open_run(path).digest == digest


def test_a_checkpoint_of_a_sibling_with_the_same_seed_is_refused_unless_vouched_for(train, path):
    train(range(1, 6))
    sibling = train(range(1, 4), lr=0.4, record=False)[3]
    with pytest.raises(ConflictError, match="resume_from="):
        train([4], sibling)
    train([4], sibling, resume_from=3)
    assert history(path) == ([1, 2, 3, 4], [[4, 5]])


def test_a_changed_setting_is_another_experiment_unless_it_goes_on_from_the_last_step(train, path, caplog):
    checkpoints = train(range(1, 6), settings={"lr": 0.05, "resume": None, "epochs": 5})
    for epoch, start in ((5, 4.5), (4, 3)):
        with pytest.raises(ConflictError, match=r"another lr.*resume_from="):
            train([epoch], checkpoints[start], settings={"lr": 0.04})
    train([5], checkpoints[4.5], settings={"lr": 0.05, "resume": "last.pt", "epochs": 9})
    last = train([4], checkpoints[3], settings={"lr": 0.04}, resume_from=3)[4]
    train([5], last, settings={"lr": 0.03})
    assert history(path) == ([1, 2, 3, 4, 5], [[5], [4, 5]])
    assert "though lr changed" in caplog.text


@pytest.mark.parametrize("recorded", [[], [0], [1, 2]])
@pytest.mark.parametrize("changed", [{"drop_path_rate": 0.2}, {"warmup_epochs": 5}, {"bidirectional": True}])
def test_the_same_seed_with_another_setting_is_refused(train, path, recorded, changed):
    settings = {"drop_path_rate": 0.1, "warmup_epochs": 1, "bidirectional": False}
    train(recorded, settings=settings)
    digest = open_run(path).digest
    with pytest.raises(ConflictError, match=f"another {min(changed)}"):
        train([1], settings=settings | changed)
    assert open_run(path).digest == digest


def test_a_fresh_start_shows_its_own_length(train, path):
    train([1, 2], settings={"lr": 0.05, "epochs": 2})
    train([1], settings={"lr": 0.05, "epochs": 1})
    assert open_run(path).provenance.settings == {"lr": 0.05, "epochs": 1}


EXPERIMENTS = {
    "drop_path": (0.1, 0.2),
    "output_dim": (8, 16),
    "output_activation": ("relu", "tanh"),
    "warmup.epochs": (1, 2),
    "steps_per_epoch": (1, 2),
    "num_steps": (10, 20),
    "start_lr": (0.1, 0.2),
    "swa_start_epoch": (1, 2),
    "dirichlet_alpha": (1, 2),
    "lora_rank": (4, 8),
    "per_device_train_batch_size": (4, 8),
    "mixup": (None, 0.2),
    "学习率": (0.1, 0.2),
}
BOOKKEEPING = {
    "output_dir": ("a", "b"),
    "data.root": ("a", "b"),
    "savePath": ("a", "b"),
    "ckpt_path": (None, "last.ckpt"),
    "resume": (False, True),
    "device": ("cpu", "cuda"),
    "data.num_workers": (0, 4),
    "epochs": (1, 2),
    "trainer.max_epochs": (1, 2),
    "num_train_epochs": (1, 2),
    "max_steps": (1, 2),
    "num_training_steps": (1, 2),
    "start_epoch": (0, 2),
}


def test_only_locations_and_the_length_may_change():
    before, now = ({k: v[n] for k, v in (EXPERIMENTS | BOOKKEEPING).items() if v[n] is not None} for n in (0, 1))
    assert changed_settings(before, now) == changed_settings(now, before) == sorted(EXPERIMENTS)
    assert changed_settings(before, {}) == changed_settings(now, now) == []


@pytest.mark.parametrize("order", [(3, 2, 1), (3, 1, 2)])
def test_only_the_models_own_optimiser_counts_as_training(path, mlp, data, train, order):
    checkpoints, model, probe = train(range(1, 4), record=False), mlp(), torch.nn.Linear(3, 3)
    optimizer = torch.optim.SGD(probe.parameters(), 0.1)
    with Recorder(model, path, data) as recorder:
        for epoch in order:
            model.load_state_dict(checkpoints[epoch])
            F.cross_entropy(probe(model(data[0])), data[1]).backward()  # which leaves gradients in the model too
            optimizer.step()
            recorder.capture(epoch, lr=1)
    assert history(path) == ([1, 2, 3], [])


def test_each_checkpoint_may_be_captured_by_a_recorder_of_its_own(path, mlp, data, train):
    checkpoints = train(range(5), record=False)
    for epoch, made_with in ((4, 0), (2, 0), (1, 0), (3, 1), (0, 0)):
        (model := mlp()).load_state_dict(checkpoints[made_with])
        with Recorder(model, path, data) as recorder:
            model.load_state_dict(checkpoints[epoch])
            recorder.capture(epoch, lr=1)
    assert history(path) == ([0, 1, 2, 3, 4], [])


def test_the_same_seed_with_another_dropout_is_refused_without_settings(path, mlp, data):
    def record(rate):
        model = torch.nn.Sequential(torch.nn.Dropout(rate), mlp())
        with Recorder(model, path, data) as recorder:
            F.cross_entropy(model(data[0]), data[1]).backward()
            torch.optim.SGD(model.parameters(), 0.1).step()
            recorder.capture(1)

    record(0.1)
    with pytest.raises(ConflictError, match="another model definition"):
        record(0.5)


def test_overwrite_starts_afresh(train, path):
    train(range(1, 4))
    train([1], seed=1, overwrite=True)
    assert history(path) == ([1], [])


def test_a_resumed_loop_that_counts_from_one_again_is_refused(train):
    with pytest.raises(ConflictError, match="go on counting from 3"):
        train([1], train(range(1, 4))[3])


def test_one_recorder_follows_a_rollback_and_refuses_a_new_model(path, mlp, data, train):
    checkpoints, model = train(range(1, 5), record=False), mlp()
    optimizer = torch.optim.SGD(model.parameters(), 0.05)

    def go_on_from(weights):
        model.load_state_dict(weights)
        optimizer.zero_grad()
        F.cross_entropy(model(data[0]), data[1]).backward()
        optimizer.step()

    with Recorder(model, path, data) as recorder:
        for epoch, start in ((1, 1), (2, 2), (3, 3), (4, 4), (3, 2.5)):
            go_on_from(checkpoints[start])
            recorder.capture(epoch, lr=1)
        go_on_from(mlp(9).state_dict())
        with pytest.raises(ConflictError):
            recorder.capture(2)
    assert history(path) == ([1, 2, 3], [[3, 4]])


def test_checkpoints_loaded_by_hand_may_come_in_any_order_and_gain_a_probe(path, mlp, data, train):
    checkpoints, model = train(range(1, 5), record=False), mlp()
    model(data[0]).sum().backward()  # gradients that an earlier training left
    for probes, order in (({"train": data}, (4, 1, 2, 2)), ({"train": data, "test": data}, (2, 4, 3, 1))):
        with Recorder(model, path, probes) as recorder:
            for epoch in order:
                model.load_state_dict(checkpoints[epoch])
                recorder.capture(epoch, lr=1)
    assert history(path) == ([1, 2, 3, 4], [])
    assert open_run(path).steps_with("test") == [1, 2, 3, 4]


def test_another_architecture_is_refused_at_once(train, path, mlp, data):
    train([1])
    with pytest.raises(ConflictError, match="another architecture"):
        Recorder(mlp(outputs=4), path, data)
