"""Small real trainings, by scikit-learn, with faults planted in their data."""

from typing import NamedTuple

import numpy as np
from sklearn.neural_network import MLPClassifier

from penult.store import create_run

NAMES = ["ant", "bee", "cat", "dog"]


class Data(NamedTuple):
    inputs: np.ndarray
    labels: np.ndarray


def blobs(rows, seed, spread=1.0):
    """Four classes in 20 dimensions."""
    generator, centres = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(4, 20))
    labels = generator.integers(4, size=rows)
    return Data(centres[labels] + spread * generator.normal(size=(rows, 20)), labels)


def train(path, probes, steps=12, updates=3):
    """Gives the logits, by probe, as steps by rows by classes."""
    model = MLPClassifier((96,), learning_rate_init=0.004, batch_size=len(probes["train"].labels), random_state=0)
    logits = {name: [] for name in probes}
    with create_run(path) as writer:
        for step in range(1, steps + 1):
            for _ in range(updates * step):
                model.partial_fit(*probes["train"], classes=range(4))
            (first, last), (first_bias, last_bias) = model.coefs_, model.intercepts_
            for name, (inputs, labels) in probes.items():
                hidden = np.maximum(inputs @ first + first_bias, 0)
                logits[name].append(hidden @ last + last_bias)
                head = {"weight": last.T, "bias": last_bias}
                writer.add(step, hidden, probe=name, labels=labels, class_names=NAMES, **head)
    return {name: np.array(values) for name, values in logits.items()}


def write_outputs(path, outputs, labels, task, **more):
    """A run whose head passes these outputs, given by step, through unchanged. Its middle step is the best."""
    with create_run(path) as writer:
        for step, values in enumerate(outputs, 1):
            writer.add(step, values, labels=labels, weight=np.eye(values.shape[1]), task=task, **more)
            writer.log(step, val_loss=1 + abs(step - (len(outputs) + 1) // 2))
    return path
