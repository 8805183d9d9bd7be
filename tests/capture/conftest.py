import itertools

import pytest
import torch
from torch import nn

from penult.capture import Recorder
from penult.store import open_run


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def data():
    generator = torch.Generator().manual_seed(1)
    x = torch.randn(96, 12, generator=generator)
    return x, (x @ torch.randn(12, 3, generator=generator)).argmax(1)


@pytest.fixture
def mlp():
    def build(seed=0, outputs=3):
        torch.manual_seed(seed)
        return nn.Sequential(
            nn.Linear(12, 32), nn.ReLU(inplace=True), nn.Linear(32, 24), nn.ReLU(inplace=True), nn.Linear(24, outputs)
        )

    return build


@pytest.fixture
def record(tmp_path):
    """Capture step 1 into a new run, and open it."""
    numbers = itertools.count()

    def capture(model, probes, **options):
        with Recorder(model, tmp_path / f"{next(numbers)}.zarr", probes, **options) as recorder:
            recorder.capture(1)
        return open_run(recorder.address)

    return capture


@pytest.fixture
def logits():
    """What the stored head makes of the stored activations."""

    def compute(run, step=1, probe=None, layer=None):
        weight, bias = run.head(step, layer)
        return run.activations(step, probe, layer)[:] @ weight.T + bias

    return compute
