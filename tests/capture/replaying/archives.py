"""A small model, its data, and checkpoints of it as a plain training script saves them."""

import copy
import functools

import numpy as np
import torch
from torch import nn

from penult.capture import replay
from penult.store import open_run

_generator = torch.Generator().manual_seed(0)
X = torch.randn(40, 6, generator=_generator)
Y = X[:, :3].argmax(1)


class Net(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(6, width), nn.BatchNorm1d(width), nn.ReLU())
        self.head = nn.Linear(width, 3)

    def forward(self, x):
        return self.head(self.body(x))


def load():
    return {"train": (X, Y)}


@functools.cache
def _training(seed, width):
    torch.manual_seed(seed)
    model, states = Net(width), []
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    for _ in range(13):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(X), Y).backward()
        optimizer.step()
        states.append(copy.deepcopy(model.state_dict()))
    return states


def state(epoch, seed=0, width=16):
    return copy.deepcopy(_training(seed, width)[epoch])


def trained(epoch, seed=0):
    model = Net().eval()
    model.load_state_dict(state(epoch, seed))
    return model


def save_epochs(folder, epochs=(1, 2, 3), name="epoch_{}.pt", wrap=lambda weights, epoch: weights, seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    for epoch in epochs:
        torch.save(wrap(state(epoch, seed), epoch), folder / name.format(epoch))
    return folder


def replayed(checkpoints, path, **options):
    replay(checkpoints, path, **{"model": Net, "data": load} | options)
    return open_run(path)


def assert_holds(run, epochs):
    """`epochs` gives, for each step of the run, the epoch whose weights it must show."""
    epochs = epochs if isinstance(epochs, dict) else {epoch: epoch for epoch in epochs}
    assert run.steps == list(epochs)
    for step, epoch in epochs.items():
        model = trained(epoch)
        with torch.no_grad():
            np.testing.assert_allclose(run.activations(step)[:], model.body(X), atol=1e-6)
            loss = nn.functional.cross_entropy(model(X), Y).item()
        np.testing.assert_allclose(run.series("train_loss", "computed")[step], loss, rtol=1e-5)
