"""The files and names that a docstring's example may take to exist. Each is made only if the example mentions it."""

import ast
import functools
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from penult.capture import Recorder
from penult.store import convert, create_run, open_run

ROWS = {"train": slice(300), "val": slice(300, 450), "test": slice(450, 600)}
WRONG_LABELS = slice(0, 300, 10)


@functools.cache
def digits(probe):
    """Images of 8 by 8 and their labels. A tenth of the training labels is wrong; training image 1 is also tested."""
    images, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    order[ROWS["test"].start] = order[1]
    images, labels = images[order] / 16, labels[order]
    labels[WRONG_LABELS] = (labels[WRONG_LABELS] + 5) % 10
    return torch.tensor(images[ROWS[probe]], dtype=torch.float32), torch.tensor(labels[ROWS[probe]])


def build(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))


def train_one_epoch(model, lr=0.2, data=None):
    """In double precision, so that the figures which examples show are the same on every processor."""
    inputs, labels = data or digits("train")
    inputs = inputs.double() if inputs.is_floating_point() else inputs
    optimiser = torch.optim.SGD(model.double().parameters(), lr, momentum=0.9)
    for batch in torch.arange(2 * len(inputs)).remainder(len(inputs)).split(20):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(inputs[batch]).flatten(0, -2), labels[batch].flatten()).backward()
        optimiser.step()
    model.float()


def classifier_run(path, lr=0.05, seed=0, epochs=12, probes=tuple(ROWS), **options):
    model = build(seed)
    with Recorder(model, path, {name: digits(name) for name in probes}, settings={"lr": lr}, **options) as recorder:
        for epoch in range(1, epochs + 1):
            train_one_epoch(model, lr)
            recorder.capture(epoch, checkpoint=f"epoch_{epoch}.pt", lr=lr)


def main_run(path):
    sites = {
        name: {"site": np.resize(["north", "south"], rows.stop - (rows.start or 0))} for name, rows in ROWS.items()
    }
    classifier_run(path, layers=["1", "penultimate"], previews=True, metadata=sites, image_shape=(8, 8))


def sweep(path):
    for lr in (0.002, 0.01, 0.05):
        classifier_run(path / f"lr-{lr}.zarr", lr, epochs=6, probes=("train", "val"), perturb=False)


def encoder_run(path):
    model = build()
    with Recorder(model[:4], path, {name: digits(name) for name in ("train", "test")}, task="none") as recorder:
        for epoch in range(1, 5):
            train_one_epoch(model, 0.02)
            recorder.capture(epoch)


def language_run(path):
    """A bigram model of 20 tokens, on sequences in which a token is mostly followed by the next."""
    torch.manual_seed(0)
    tokens = torch.multinomial(torch.tensor([0.7, 0.2, 0.1]), 60 * 17, True).add(1).view(60, 17).cumsum(1) % 20
    probes = {"train": (tokens[:40, :-1], tokens[:40, 1:]), "val": (tokens[40:, :-1], tokens[40:, 1:])}
    model = nn.Sequential(nn.Embedding(20, 16), nn.Tanh(), nn.Linear(16, 20))
    with Recorder(model, path, probes, step_unit="update") as recorder:
        for update in (100, 200, 300, 400):
            train_one_epoch(model, 0.5, probes["train"])
            recorder.capture(update)


def checkpoints(path):
    path.mkdir()
    model = build()
    for epoch in (1, 2, 3):
        train_one_epoch(model, 0.05)
        torch.save(model.state_dict(), path / f"epoch_{epoch}.pt")


def dumps(path):
    path.mkdir()
    for epoch in (1, 2, 3):
        np.save(path / f"epoch_{epoch}.npy", activations() * epoch)


def images(path):
    for probe in ("train", "test"):
        for number, (image, label) in enumerate(zip(*digits(probe), strict=True)):
            if label < 2:
                (folder := path / probe / ("zero", "one")[label]).mkdir(parents=True, exist_ok=True)
                Image.fromarray(image.mul(255).byte().view(8, 8).numpy()).save(folder / f"{number}.png")


def activations():
    return np.random.default_rng(0).random((100, 32), np.float32)


def labels():
    return np.arange(100) % 10


def table(path, **columns):
    pd.DataFrame(columns).to_csv(path, index=False)


def writer():
    writer = create_run("new.zarr")
    writer.add(1, activations(), labels=labels(), weight=NAMES["weight"]())
    return writer


FILES = {
    "run.zarr": main_run,
    "run.h5": lambda path: convert(original(path.parent, "run.zarr"), path),
    "other.zarr": lambda path: classifier_run(path, lr=0.01, seed=1, perturb=False),
    "encoder.zarr": encoder_run,
    "lm.zarr": language_run,
    "sweep": sweep,
    "checkpoints": checkpoints,
    "dumps": dumps,
    "images": images,
    "labels.npy": lambda path: np.save(path, labels()),
    "history.csv": lambda path: table(path, epoch=range(1, 13), val_f1=np.linspace(0.6, 0.82, 12).round(2)),
    "samples.csv": lambda path: table(path, id=range(150), text=[f"Scan {n}" for n in range(150)], age=range(150)),
}
NAMES = {
    "np": lambda: np,
    "pd": lambda: pd,
    "torch": lambda: torch,
    "run": lambda: open_run("run.zarr"),
    "writer": writer,
    "activations": activations,
    "labels": labels,
    "weight": lambda: np.random.default_rng(1).normal(size=(10, 32)).astype(np.float32),
    "build": lambda: build,
    "model": build,
    "train_one_epoch": lambda: train_one_epoch,
    "train_set": lambda: TensorDataset(*digits("train")),
    "val_set": lambda: TensorDataset(*digits("val")),
    "test_set": lambda: TensorDataset(*digits("test")),
    "train_loader": lambda: DataLoader(TensorDataset(*digits("train")), 50),
    "val_loader": lambda: DataLoader(TensorDataset(*digits("val")), 50),
    "recorder": lambda: Recorder(build(), "new.zarr", {name: digits(name) for name in ("train", "val")}),
}


def original(folder: Path, name):
    """Examples get copies, so each file is made once."""
    if not (folder / name).exists():
        FILES[name](folder / name)
    return folder / name


def prepare(source, originals: Path):
    """Copies the files that the source mentions to the working folder, and returns the names that it uses."""
    found = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name) and node.id in NAMES]
    names = {node.id for node in found} - {node.id for node in found if isinstance(node.ctx, ast.Store)}
    for file in FILES:
        if re.search(rf"[\"']{re.escape(file)}[\"'/]", source) or (file == "run.zarr" and "run" in names):
            made = original(originals, file)
            (shutil.copytree if made.is_dir() else shutil.copy)(made, file)
    return {name: NAMES[name]() for name in names}
