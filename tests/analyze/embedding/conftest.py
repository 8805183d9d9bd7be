import numpy as np
import pytest
from sklearn.datasets import load_digits

from penult.analyze.embedding import METHODS
from penult.store import create_run


@pytest.fixture(params=list(METHODS))
def method(request):
    return request.param


@pytest.fixture(scope="session")
def digits():
    """300 real images as rows, and their classes. The noise breaks ties between whole-number distances."""
    images, classes = load_digits(return_X_y=True)
    noise = np.random.default_rng(0).normal(0, 0.05, (300, 64))
    return (images[:300] + noise).astype(np.float32), classes[:300]


@pytest.fixture(scope="session")
def drifting(digits):
    """Five steps of the digits through a ReLU layer whose weights wander a little."""
    random = np.random.default_rng(1)
    weights = random.normal(size=(64, 40)) + 0.04 * random.normal(size=(5, 64, 40)).cumsum(axis=0)
    return np.maximum((digits[0] - digits[0].mean(axis=0)) @ weights, 0).astype(np.float32)


@pytest.fixture
def write_run(tmp_path, digits):
    """Writes arrays as steps 1, 2, ... of a labelled run, and returns its path."""

    def write(steps, path=tmp_path / "run.zarr", first=1, **options):
        with create_run(path) as writer:
            for step, activations in enumerate(steps, first):
                writer.add(step, activations, **{"labels": digits[1], **options})
        return path

    return write
