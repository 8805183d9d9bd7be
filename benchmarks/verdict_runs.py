"""The trainings of the regret benchmark (see verdict.py): their list, data, models and loop, in plain torch."""

import functools
import gzip
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

VALIDATION_ROWS = 250
TEST_ROWS = 5000


@dataclass(frozen=True)
class Training:
    name: str
    data: str  # fashion, cifar or digits
    model: str  # mlp or cnn
    rows: int
    optimizer: str
    rate: float
    epochs: int = 30
    every: int = 1  # epochs between checkpoints
    widths: tuple[int, ...] = (256, 128)
    batch: int = 64
    dropout: float = 0.0
    batch_norm: bool = False
    weight_decay: float = 0.0
    shift: int = 0  # augmentation: random shifts of up to so many pixels
    mirror: bool = False  # augmentation: random mirror images
    noise: float = 0.0  # the share of training labels drawn at random
    cosine: bool = False
    init: float | None = None  # the deviation of truncated normal weights
    rows_of: str | None = None  # trainings that give the same word here draw the same rows

    @property
    def seed(self) -> int:
        return zlib.crc32(self.name.encode())

    @property
    def steps(self) -> range:
        return range(self.every, self.epochs + 1, self.every)


T = Training
PAPER = {"widths": (400, 200, 100), "batch": 128, "init": 0.1}
SMALL = {"widths": (12, 24, 96)}  # a CNN's two convolutions and its hidden layer

# Every third training, counting from the second, is the final check: the rule was designed without them.
TRAININGS = [
    T("fashion-mlp-paper", "fashion", "mlp", 55000, "sgd", 0.01, 100, 2, **PAPER),
    T("fashion-mlp-adam", "fashion", "mlp", 20000, "adam", 1e-3, 36, batch=128),
    T("fashion-mlp-little", "fashion", "mlp", 1000, "sgd", 0.01, 120, 3),
    T("fashion-mlp-dropout", "fashion", "mlp", 8000, "adam", 1e-3, 80, 2, batch=128, dropout=0.3),
    T("fashion-mlp-noisy-sgd", "fashion", "mlp", 8000, "sgd", 0.02, 60, 2, noise=0.1),
    T("fashion-mlp-noisy-adam", "fashion", "mlp", 6000, "adam", 1e-3, 60, 2, batch=128, noise=0.3),
    T("fashion-mlp-batchnorm", "fashion", "mlp", 10000, "sgd", 0.003, batch=128, batch_norm=True),
    T("fashion-mlp-decay", "fashion", "mlp", 10000, "sgd", 0.02, 60, 2, weight_decay=5e-4, cosine=True),
    T("fashion-mlp-shifts", "fashion", "mlp", 3000, "adam", 1e-3, 150, 5, batch=128, shift=1),
    T("fashion-mlp-slow", "fashion", "mlp", 20000, "sgd", 0.002, widths=(64, 32), batch=128),
    T("fashion-cnn-sgd", "fashion", "cnn", 4000, "sgd", 0.02, **SMALL),
    T("fashion-cnn-adam", "fashion", "cnn", 5000, "adam", 2e-3, **SMALL),
    T("fashion-cnn-batchnorm", "fashion", "cnn", 3000, "sgd", 0.005, batch_norm=True, **SMALL),
    T("fashion-cnn-shifts", "fashion", "cnn", 4000, "adam", 1e-3, shift=2, mirror=True, **SMALL),
    T("fashion-cnn-noisy", "fashion", "cnn", 4000, "adam", 2e-3, noise=0.2, **SMALL),
    T("cifar-mlp-sgd", "cifar", "mlp", 8000, "sgd", 0.005, widths=(128, 128), batch=128),
    T("cifar-mlp-adam", "cifar", "mlp", 6000, "adam", 3e-4, widths=(128, 64), batch=128, dropout=0.2),
    T("cifar-cnn-sgd", "cifar", "cnn", 8000, "sgd", 0.01, **SMALL),
    T("cifar-cnn-adam-dropout", "cifar", "cnn", 6000, "adam", 2e-3, 36, dropout=0.3, **SMALL),
    T("cifar-cnn-batchnorm", "cifar", "cnn", 5000, "adam", 3e-4, batch_norm=True, **SMALL),
    T("cifar-cnn-shifts", "cifar", "cnn", 2000, "adam", 2e-3, 120, 4, shift=4, mirror=True, **SMALL),
    T("cifar-cnn-decay", "cifar", "cnn", 5000, "sgd", 0.02, weight_decay=2e-3, cosine=True, **SMALL),
    T("cifar-cnn-little", "cifar", "cnn", 1500, "adam", 1e-3, 60, 2, **SMALL),
    T("cifar-cnn-short", "cifar", "cnn", 8000, "sgd", 0.004, 20, shift=2, mirror=True, **SMALL),
    T("digits-mlp-adam", "digits", "mlp", 300, "adam", 2e-3, 200, 5, batch=32),
    T("digits-mlp-sgd", "digits", "mlp", 150, "sgd", 0.05, 200, 5, batch=32),
    T("digits-mlp-noisy", "digits", "mlp", 800, "adam", 1e-3, 80, 2, batch=32, noise=0.2),
    T("digits-mlp-decay", "digits", "mlp", 800, "sgd", 0.01, 80, 2, batch=32, weight_decay=3e-3),
    T("digits-cnn-noisy", "digits", "cnn", 600, "sgd", 0.03, 120, 3, batch=32, noise=0.15, **SMALL),
    T("digits-cnn-adam", "digits", "cnn", 250, "adam", 3e-3, 160, 4, batch=32, **SMALL),
    T("digits-mlp-few-wrong", "digits", "mlp", 900, "sgd", 0.02, 80, 2, batch=32, noise=0.1),
]
FINAL_CHECK = {training.name for training in TRAININGS[1::3]}

# One network on one set of rows, as in a search for hyperparameters.
SWEEP = [
    T(
        f"sweep-{rate}-{decay}-{dropout}",
        "fashion",
        "mlp",
        3000,
        "adam",
        rate,
        45,
        3,
        (128, 64),
        128,
        dropout,
        weight_decay=decay,
        rows_of="sweep",
    )
    for rate in (1e-4, 1e-3, 1e-2)
    for decay in (0.0, 3e-3)
    for dropout in (0.0, 0.4)
]

Rows = tuple[torch.Tensor, torch.Tensor]


@functools.cache
def _source(data: str, folder: Path | None) -> tuple[Rows, Rows | None]:
    """The training rows that runs draw from, and the test rows where the data set sets some apart."""
    if data == "digits":
        from sklearn.datasets import load_digits

        digits = load_digits()
        return (torch.tensor(digits.images[:, None] / 16).float(), torch.tensor(digits.target)), None
    assert folder is not None
    if data == "fashion":

        def idx(part: str, rows: int) -> Rows:
            pixels = gzip.decompress((folder / f"{part}-images-idx3-ubyte.gz").read_bytes())[16:]
            labels = gzip.decompress((folder / f"{part}-labels-idx1-ubyte.gz").read_bytes())[8:]
            images = torch.tensor(np.frombuffer(pixels, np.uint8)).reshape(-1, 1, 28, 28)
            return images[:rows] / 255, torch.tensor(np.frombuffer(labels, np.uint8))[:rows].long()

        return idx("train", 60000), idx("t10k", TEST_ROWS)

    from PIL import Image

    def jpegs(part: str, per_class: int) -> Rows:
        classes = sorted((folder / part).iterdir())
        files = [file for name in classes for file in sorted(name.iterdir())[:per_class]]
        images = torch.tensor(np.stack([np.asarray(Image.open(file)) for file in files])).permute(0, 3, 1, 2)
        return (images / 255 - 0.47) / 0.25, torch.arange(len(classes)).repeat_interleave(per_class)

    return jpegs("train", 1000), jpegs("test", TEST_ROWS // 10)


def load(training: Training, folders: dict[str, Path]) -> dict[str, Rows]:
    """The train, validation and test rows. Noise reaches the first two, as it would in practice."""
    (images, labels), test = _source(training.data, folders.get(training.data))
    random = torch.Generator().manual_seed(zlib.crc32((training.rows_of or training.name).encode()))
    order = torch.randperm(len(labels), generator=random)
    train, validation, rest = order.tensor_split([training.rows, training.rows + VALIDATION_ROWS])
    redrawn = torch.rand(len(labels), generator=random) < training.noise
    noisy = torch.where(redrawn, torch.randint(10, labels.shape, generator=random), labels)
    return {
        "train": (images[train], noisy[train]),
        "validation": (images[validation], noisy[validation]),
        "test": test or (images[rest], labels[rest]),
    }


def build(training: Training) -> nn.Module:
    channels, side = {"fashion": (1, 28), "cifar": (3, 32), "digits": (1, 8)}[training.data]
    layers: list[nn.Module] = []
    convolutions = 2 if training.model == "cnn" else 0
    for width in training.widths[:convolutions]:
        layers += [nn.Conv2d(channels, width, 3, padding=1), nn.MaxPool2d(2)]
        layers += [nn.BatchNorm2d(width)] * training.batch_norm + [nn.ReLU()]
        channels, side = width, side // 2
    layers.append(nn.Flatten())
    units = channels * side * side
    for width in training.widths[convolutions:]:
        layers += [nn.Linear(units, width)] + [nn.BatchNorm1d(width)] * training.batch_norm + [nn.ReLU()]
        layers += [nn.Dropout(training.dropout)] * bool(training.dropout)
        units = width
    model = nn.Sequential(*layers, nn.Linear(units, 10))
    for layer in model:
        if training.init and isinstance(layer, nn.Linear):
            nn.init.trunc_normal_(layer.weight, std=training.init, a=-2 * training.init, b=2 * training.init)
            nn.init.zeros_(layer.bias)
    return model.to(memory_format=torch.channels_last)


def _augment(images: torch.Tensor, training: Training) -> torch.Tensor:
    count, _, side, _ = images.shape
    if training.mirror:
        images = torch.where(torch.rand(count, 1, 1, 1) < 0.5, images.flip(3), images)
    if training.shift:
        padded = nn.functional.pad(images, (training.shift,) * 4)
        down, across = torch.randint(2 * training.shift + 1, (2, count))
        images = padded.unfold(2, side, 1).unfold(3, side, 1)[torch.arange(count), :, down, across]
    return images


def train(training: Training, folders: dict[str, Path], out: Path) -> None:
    """Train, saving `epoch_N.pt` under `out`. A finished training is not repeated."""
    if (out / f"epoch_{training.steps[-1]}.pt").exists():
        return
    out.mkdir(parents=True, exist_ok=True)
    images, labels = load(training, folders)["train"]
    torch.manual_seed(training.seed)
    model = build(training)
    kind = torch.optim.Adam if training.optimizer == "adam" else functools.partial(torch.optim.SGD, momentum=0.9)
    optimizer = kind(model.parameters(), lr=training.rate, weight_decay=training.weight_decay, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, training.epochs)
    torch.set_flush_denormal(True)  # the momentum of dead units decays into numbers that are slow to multiply
    for epoch in range(1, training.epochs + 1):
        for rows in torch.randperm(len(labels)).split(training.batch):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(_augment(images[rows], training)), labels[rows]).backward()
            optimizer.step()
        if training.cosine:
            schedule.step()
        if epoch in training.steps:
            torch.save(model.state_dict(), out / f"epoch_{epoch}.pt")
    torch.set_flush_denormal(False)
