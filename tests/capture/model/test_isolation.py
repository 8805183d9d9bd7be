"""A training must not be able to tell that it is recorded."""

import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset

from penult.capture import Recorder
from penult.store import InputError


class Augmented(Dataset):
    """Draws from every global generator and from three of its own."""

    def __init__(self):
        self.x, self.y = torch.randn(48, 1, 8, 8), torch.randint(3, (48,))
        self.transforms = [{"numpy": np.random.default_rng(1), "python": random.Random(2)}]
        self.generator = torch.Generator().manual_seed(3)

    def __len__(self):
        return 48

    def __getitem__(self, index):
        own = sum(each.random() for each in self.transforms[0].values()) + torch.rand((), generator=self.generator)
        return self.x[index] + own + random.random() + np.random.rand() + torch.rand(()), self.y[index]


class Restless(nn.Module):
    """Changes its input, a buffer, an attribute and the random state, in evaluation mode too."""

    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(()))
        self.calls = 0

    def forward(self, x):
        self.seen += 1
        self.calls += 1
        return F.dropout(x.mul_(0.5), 0.1, training=True) + (self.seen + self.calls) / 100


def build():
    return nn.Sequential(
        Restless(), nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Dropout(),
        nn.utils.parametrizations.spectral_norm(nn.Linear(144, 8)), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3),
    )  # fmt: skip


def train(path):
    random.seed(0), np.random.seed(0), torch.manual_seed(0)
    model = build()
    model[2].eval()
    loader = DataLoader(Augmented(), 16, shuffle=True, generator=torch.Generator().manual_seed(4))
    optimizer = torch.optim.Adam(model.parameters())
    recorder = path and Recorder(model, path, loader, layers="hidden")
    for step, (x, y) in enumerate(batch for _ in range(2) for batch in loader):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        if recorder:
            assert "perturbed_warp_loss" in recorder.capture(step)  # between the forward and the backward pass
        loss.backward()
        optimizer.step()
    return model.state_dict(), (random.random(), np.random.rand(), torch.rand(()).item())


def test_training_is_bit_identical(tmp_path):
    (plain, plain_draws), (recorded, recorded_draws) = train(None), train(tmp_path / "run.zarr")
    assert plain_draws == recorded_draws
    assert all(torch.equal(plain[name], recorded[name]) for name in plain)


SCRIPT_GENERATOR = np.random.default_rng(0)


def jitter(x):
    return x + SCRIPT_GENERATOR.random()


def test_generators_in_globals_and_closures_are_untouched(record, mlp, data):
    local = random.Random(0)

    class Jittered(torch.utils.data.TensorDataset):
        def __getitem__(self, index):
            return jitter(self.tensors[0][index]) + local.random()

    before = SCRIPT_GENERATOR.bit_generator.state, local.getstate()
    record(mlp(), Jittered(data[0]))
    assert (SCRIPT_GENERATOR.bit_generator.state, local.getstate()) == before


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_part_runs_in_evaluation_mode(record, data):
    model = nn.Sequential(torch.jit.script(nn.Sequential(nn.Dropout(), nn.BatchNorm1d(12))), nn.Linear(12, 3))
    run = record(model, data)
    assert all(module.training for module in model.modules())
    np.testing.assert_allclose(run.activations(1)[:], model.eval()[0](data[0]).detach(), atol=1e-6)
    with pytest.raises(InputError, match="TorchScript"):
        record(torch.jit.script(model), data)


def test_every_mode_is_restored_after_an_exception_too(run_path):
    model = build()
    model[2].eval()
    modes = [module.training for module in model.modules()]
    with Recorder(model, run_path, Augmented()) as recorder:
        recorder.capture(1)
        assert [module.training for module in model.modules()] == modes
        failing = model[8].register_forward_hook(lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            recorder.capture(2)
        failing.remove()
    assert [module.training for module in model.modules()] == modes
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())


def test_the_same_weights_give_the_same_step_whatever_the_model_does_to_its_input(run_path):
    with Recorder(build(), run_path, Augmented()) as recorder:
        assert recorder.capture(1) == recorder.capture(2)


def test_an_embedding_that_renormalises_itself_keeps_its_weights(record):
    model = nn.Sequential(nn.EmbeddingBag(20, 8, max_norm=0.5), nn.Linear(8, 3))
    weight = model[0].weight.clone()
    record(model, torch.randint(20, (10, 4)))
    assert torch.equal(model[0].weight, weight)


def test_a_capture_in_inference_mode_leaves_a_model_that_trains(run_path, mlp, data):
    model = mlp()
    with torch.inference_mode():
        recorder = Recorder(model, run_path, data)
        first = recorder.capture(1)
    model(data[0]).sum().backward()
    assert recorder.capture(2) == first
    recorder.close()
