import argparse
import copy
import gc
import logging
import pickle
from contextlib import suppress

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import accuracy_score, log_loss
from torch import nn
from torch.nn import functional as F

from penult.capture import Recorder
from penult.store import InputError, RunBusyError, open_run


def test_a_loop_is_recorded_with_activations_head_scores_and_provenance(run_path, mlp, data):
    model, (x, y) = mlp(), data
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    settings = argparse.Namespace(lr=0.1, data="/home/someone/digits", api_key="secret")
    expected = {}
    with Recorder(
        model, run_path, {"train": (x[:64], y[:64]), "test": (x[64:], y[64:])}, settings=settings
    ) as recorder:
        for epoch in (1, 2, 3):
            optimizer.zero_grad()
            F.cross_entropy(model(x), y).backward()
            optimizer.step()
            scores = recorder.capture(epoch, updates=10 * epoch, lr=torch.tensor(0.5), checkpoint=f"/abs/{epoch}.pt")
            with torch.no_grad():
                expected[epoch] = (
                    model[:4](x[64:]),
                    model(x[64:]).double().softmax(1).numpy(),
                    model[4].weight.clone(),
                    scores,
                )

    run = open_run(recorder.address)
    assert run.steps == [1, 2, 3]
    for epoch, (hidden, probabilities, weight, scores) in expected.items():
        assert_allclose(run.activations(epoch, "test")[:], hidden, atol=1e-6)
        assert_array_equal(run.head(epoch).weight, weight)
        assert run.series("test_loss")[epoch] == scores["test_loss"] == pytest.approx(log_loss(y[64:], probabilities))
        assert scores["test_accuracy"] == accuracy_score(y[64:].numpy(), probabilities.argmax(1))
        info = run.step_info(epoch)
        assert (info.epoch, info.updates, info.checkpoint) == (epoch, 10 * epoch, f"{epoch}.pt")
    assert len({run.step_info(step).fingerprint for step in run.steps}) == 3
    assert {name: (info.role, info.origin) for name, info in run.series_info.items() if "acc" not in name} == {
        "train_loss": ("train", "computed"),
        "test_loss": ("test", "computed"),
        "lr": (None, "logged"),
    }
    layer, probe = run.layers["penultimate"], run.probes["test"]
    assert (layer.module, layer.side, layer.reader, layer.last, layer.units) == ("4", "input", "4", True, 24)
    assert (probe.task, probe.loss) == ("single-label", "cross_entropy")
    assert run.provenance.settings == {"lr": 0.1, "data": "digits"}
    assert run.provenance.parameters == 13 * 32 + 33 * 24 + 25 * 3
    assert run.provenance.versions["torch"] == torch.__version__


def test_a_lone_probe_is_train_and_says_so(record, mlp, data, caplog):
    with caplog.at_level(logging.INFO, "penult"):
        probe = record(mlp(), data).probes["train"]
    assert (probe.role, probe.role_assumed) == ("train", True)
    assert "taken to be train" in caplog.text


def test_roles_come_from_names_or_as_told(record, mlp, data):
    run = record(mlp(), {"dev": data, "shifted": data, "held": data}, roles={"held": "validation"})
    assert [probe.role for probe in run.probes.values()] == ["validation", "test", "validation"]
    assert run.series_info["held_loss"].role == "validation"


def test_without_with_the_run_is_closed_when_the_recorder_goes(tmp_path, mlp, data):
    recorder = Recorder(mlp(), tmp_path / "run.h5", data, step_unit="update")
    recorder.capture(50)
    with pytest.raises(RunBusyError):
        Recorder(mlp(), tmp_path / "run.h5", data)
    del recorder
    gc.collect()
    assert [path.name for path in tmp_path.iterdir()] == ["run.h5"]
    info = open_run(tmp_path / "run.h5").step_info(50)
    assert (info.updates, info.epoch) == (50, None)


def test_the_model_can_be_copied_and_saved_while_it_is_recorded(run_path, mlp, data):
    model = mlp()
    before = pickle.dumps(copy.deepcopy(model))
    with Recorder(model, run_path, data) as recorder:
        recorder.capture(1)
        assert len(pickle.dumps(copy.deepcopy(model))) == len(before)
    with pytest.raises(InputError, match="closed"):
        recorder.capture(2)


def test_a_diverged_step_is_stored_and_flagged(run_path, mlp, data):
    model = mlp()
    with Recorder(model, run_path, data) as recorder:
        recorder.capture(1)
        model[0].weight.data.fill_(torch.nan)
        recorder.capture(2)
    run = open_run(run_path)
    assert [run.is_finite(step) for step in (1, 2)] == [True, False]
    assert run.series("train_loss").isna().tolist() == run.series("train_accuracy").isna().tolist() == [False, True]


def test_a_model_that_diverged_before_its_first_capture_is_recorded(record, mlp, data):
    model = mlp()
    model[0].weight.data.fill_(torch.nan)
    run = record(model, data)
    assert run.layers["penultimate"].module == "4"
    assert not run.is_finite(1)


def test_bfloat16_weights_are_widened(record, mlp, data):
    model = mlp().bfloat16()
    run = record(model, data)
    assert run.activations(1).dtype == np.float32
    assert_array_equal(run.activations(1)[:], model[:4](data[0].bfloat16()).detach().float())
    assert_array_equal(run.head(1).weight, model[4].weight.detach().float())


def test_autocast_is_widened_and_training_inside_it_still_gets_gradients(record, mlp, data):
    model, (x, y) = mlp(), data
    with torch.autocast("cpu", torch.bfloat16):
        run = record(model, data)
        F.cross_entropy(model(x), y).backward()
        assert_array_equal(run.activations(1)[:], model[:4](x).detach().float())
    assert run.activations(1).dtype == np.float32
    assert run.head(1) is not None
    assert all(parameter.grad is not None for parameter in model.parameters())


def test_a_float16_store_refuses_70000(run_path, mlp, data):
    model = mlp()
    with Recorder(model, run_path, data, dtype=torch.float16) as recorder:
        recorder.capture(1)
        model[2].bias.data.fill_(70_000)
        with pytest.raises(InputError, match="float16"):
            recorder.capture(2)
    assert open_run(run_path).steps == [1]
    assert open_run(run_path).activations(1).dtype == np.float16


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_samples": 0}, "max_samples must be"),
        ({"batch_size": "big"}, "batch_size must be"),
        ({"layer": "2"}, "no option 'layer'"),
        ({"layers": [nn.ReLU()]}, "names of modules"),
        ({"layers": "9"}, "not in the model"),
        ({"pooling": "median"}, "pooling must be"),
        ({"task": "ranking"}, "task must be"),
        ({"roles": {"other": "test"}}, "roles names 'other'"),
        ({"loss_fn": "mse"}, "must be a function"),
        ({"perturb": "shift"}, "perturb must be"),
        ({"settings": 3}, "settings must be"),
    ],
)
def test_a_bad_option_is_named_and_leaves_no_run(tmp_path, record, mlp, data, options, message):
    with pytest.raises(InputError, match=message):
        record(mlp(), data, **options)
    assert not list(tmp_path.iterdir())


def test_models_that_cannot_be_watched_are_refused(record, data):
    with pytest.raises(InputError, match=r"must be a torch\.nn\.Module"):
        record(lambda x: x, data)
    with pytest.raises(InputError, match="lazy layers"):
        record(nn.Sequential(nn.LazyLinear(3)), data)
    with pytest.raises(InputError, match="failed on a batch"):
        record(nn.Linear(5, 3), data)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_gives_the_cpu_values_and_keeps_its_random_state(record, mlp, data):
    class Noisy(nn.Module):
        def forward(self, x):
            return x + 0 * torch.rand_like(x)

    on_cpu = record(nn.Sequential(Noisy(), mlp()), data)
    model = nn.Sequential(Noisy(), mlp()).cuda()
    state = torch.cuda.get_rng_state()
    on_gpu = record(model, data, loss_fn=nn.CrossEntropyLoss(torch.ones(3, device="cuda")))
    with torch.autocast("cuda"):
        halved = record(model, tuple(part.cuda() for part in data))
    assert torch.equal(torch.cuda.get_rng_state(), state)
    assert on_gpu.step_info(1).fingerprint == on_cpu.step_info(1).fingerprint
    assert on_gpu.series("train_loss")[1] == pytest.approx(on_cpu.series("train_loss")[1], rel=1e-3)
    for run in (on_gpu, halved):
        assert_allclose(run.activations(1)[:], on_cpu.activations(1)[:], atol=1e-2)
        assert run.head(1) is not None


def test_a_series_can_be_declared(run_path, mlp, data):
    with Recorder(mlp(), run_path, data) as recorder:
        recorder.declare("score", role="validation", direction="higher", rows=40)
        recorder.capture(1, score=0.5)
        for facts, message in (({"direction": "up"}, "direction"), ({"kind": "luck"}, "kind"), ({"unit": 1}, "'unit'")):
            with pytest.raises(InputError, match=message):
                recorder.declare("score", **facts)
    info = open_run(run_path).series_info["score"]
    assert (info.role, info.direction, info.rows) == ("validation", "higher", 40)


@pytest.mark.parametrize("fails", [False, True])
def test_overwrite_keeps_the_old_run_until_a_step_is_captured(run_path, mlp, data, fails):
    with Recorder(mlp(), run_path, data) as recorder:
        recorder.capture(1)
    with suppress(ZeroDivisionError), Recorder(mlp(1), run_path, data, overwrite=True) as recorder:
        recorder.log(0, ratio=1 / (not fails))
    assert open_run(run_path).steps == [1]


def test_activations_that_are_not_finite_are_traced_to_the_data_or_the_weights(record, mlp, data, caplog):
    record(mlp(), data)
    assert "NaN" not in caplog.text
    record(mlp(), (data[0].index_fill(1, torch.tensor(2), torch.nan), data[1]))
    assert "step 1 hold NaN or infinity: so do the inputs of probe 'train'" in caplog.text
    (model := mlp())[0].weight.data.fill_(torch.nan)
    record(model, data)
    assert caplog.text.count("seems to have diverged") == 1
