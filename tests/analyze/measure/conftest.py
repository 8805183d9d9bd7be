from typing import NamedTuple

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

from penult.store import LazyArray, create_run


class Snapshot(NamedTuple):
    first: np.ndarray
    values: np.ndarray
    labels: np.ndarray
    weight: np.ndarray
    bias: np.ndarray


@pytest.fixture(scope="session")
def training():
    """By step, both hidden layers and the head of a network that learns 450 digits. The last has a dead unit."""
    images, labels = load_digits(return_X_y=True)
    images, labels, snapshots = images[:450] / 16, labels[:450], {}
    network = MLPClassifier((48, 32), learning_rate_init=0.01, batch_size=50, random_state=0)
    for step in 1, 2, 3:
        network.partial_fit(images, labels, classes=range(10))
        first = np.maximum(images @ network.coefs_[0] + network.intercepts_[0], 0)
        values = np.maximum(first @ network.coefs_[1] + network.intercepts_[1], 0) * (np.arange(32) != 5)
        first, values = (layer.astype(np.float32).astype(np.float64) for layer in (first, values))
        snapshots[step] = Snapshot(first, values, labels, network.coefs_[2].T.copy(), network.intercepts_[2].copy())
    return snapshots


@pytest.fixture
def record(training, tmp_path):
    """Writes the training as a run. Keywords replace what `writer.add` gets: with a value, or a function of it."""

    def write(name="run.zarr", steps=(1, 2, 3), **changes):
        with create_run(tmp_path / name) as writer:
            for step in steps:
                snapshot = training[step]
                given = {"activations": snapshot.values.astype(np.float32), "labels": snapshot.labels}
                given |= {"weight": snapshot.weight, "bias": snapshot.bias}
                given |= {key: change(given[key]) if callable(change) else change for key, change in changes.items()}
                writer.add(step, given.pop("activations"), **given)
        return tmp_path / name

    return write


@pytest.fixture
def reads(monkeypatch):
    """The shape of the array behind each chunk that is read."""
    shapes, read = [], LazyArray.chunk
    monkeypatch.setattr(LazyArray, "chunk", lambda self, index: shapes.append(self.shape) or read(self, index))
    return shapes


@pytest.fixture
def damage():
    """Flips a bit in a Zarr run's activations at a step. A second call mends it."""

    def flip(path, step):
        [chunk] = path.glob(f"activations/*/*/{step}/c.*")
        content = chunk.read_bytes()
        chunk.write_bytes(bytes([content[0] ^ 1]) + content[1:])

    return flip
