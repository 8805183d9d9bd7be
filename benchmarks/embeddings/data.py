"""Trains the Fashion-MNIST network whose activations the embedding benchmarks use."""

from itertools import product
from pathlib import Path

import numpy as np
import torch
from torch import nn

from penult.studies.data.datasets import fashion_mnist

_EPOCHS, _UNITS, _STEP_ROWS = 10, 128, 5_000


def record(folder: Path, rows: int) -> None:
    """Write `steps.npy`, a few rows at each epoch, and `last.npy`. Past 60,000 rows, the images are shifted."""
    data = fashion_mnist(None)
    images, labels = torch.from_numpy(data.train_images), torch.tensor(data.train_labels)
    torch.manual_seed(0)
    body = nn.Sequential(nn.Flatten(), nn.Linear(784, _UNITS), nn.ReLU(), nn.Linear(_UNITS, _UNITS), nn.ReLU())
    network = nn.Sequential(body, nn.Linear(_UNITS, 10))
    optimiser, steps = torch.optim.Adam(network.parameters()), []
    for _ in range(_EPOCHS):
        for batch in torch.randperm(len(images)).split(128):
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(images[batch]), labels[batch]).backward()
            optimiser.step()
        steps.append(body(images[:_STEP_ROWS]).detach().numpy())
    shifts = sorted(product(range(-2, 3), repeat=2), key=np.linalg.norm)[: -(-rows // len(images))]
    last = np.concatenate([body(images.roll(shift, (-2, -1))).detach().numpy() for shift in shifts])
    np.save(folder / "steps.npy", np.stack(steps))
    np.save(folder / "labels.npy", labels.numpy())
    np.save(folder / "last.npy", last)
