"""Train and record the benchmark's runs.

    python -m benchmarks.verdict.train WORK --data FOLDER --fashion FOLDER [--only PATTERN ...]

WORK gets NAME.zarr for each training, and NAME.truth.npz with the training probe's labels as published.
A second call resumes.
"""

import argparse
import functools
import time
from dataclasses import asdict
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.optim import lr_scheduler

from penult.capture import Recorder
from penult.store import open_run

from .networks import build
from .rows import Folders, load
from .trainings import BOOKS, PRETRAINED, SWEEP, TRAININGS, Training

OPTIMIZERS = {
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "sgd": functools.partial(torch.optim.SGD, momentum=0.9),
}
# The learning rate's factor, by the share of the training that is done.
SCHEDULES = {
    "constant": lambda done: 1.0,
    "cosine": lambda done: (1 + np.cos(np.pi * done)) / 2,
    "linear": lambda done: 1 - done,
    "steps": lambda done: 0.2 ** ((done >= 0.5) + (done >= 0.75)),
    "cycle": lambda done: np.interp(done, [0, 0.3, 1], [0.1, 1, 0]),
}


def augment(images: torch.Tensor, training: Training) -> torch.Tensor:
    count = len(images)
    if training.mirror:
        images = torch.where(torch.rand(count, 1, 1, 1) < 0.5, images.flip(3), images)
    if training.shift:
        side = images.shape[2]
        padded = nn.functional.pad(images, (training.shift,) * 4)
        down, across = torch.randint(2 * training.shift + 1, (2, count))
        images = padded.unfold(2, side, 1).unfold(3, side, 1)[torch.arange(count), :, down, across]
    return images


def _loss(model: nn.Module, inputs: torch.Tensor, labels: torch.Tensor, training: Training) -> torch.Tensor:
    if labels.is_floating_point():
        return nn.functional.mse_loss(model(inputs), labels)
    entropy = functools.partial(nn.functional.cross_entropy, label_smoothing=training.smoothing)
    if training.mixup:
        share = float(torch.distributions.Beta(training.mixup, training.mixup).sample())
        logits = model(share * inputs + (1 - share) * inputs.roll(1, 0))
        return share * entropy(logits, labels) + (1 - share) * entropy(logits, labels.roll(1))
    return entropy(model(inputs).flatten(0, -2), labels.flatten())


def train(training: Training, folders: Folders, address: Path) -> None:
    probes, _ = load(training, folders)
    inputs, labels = probes["train"]
    torch.manual_seed(training.seed)
    classes = 1 if labels.is_floating_point() else max(int(each.max()) for _, each in probes.values()) + 1
    model = build(training, inputs.shape[1:], classes)
    optimizer = OPTIMIZERS[training.optimizer](
        model.parameters(), lr=training.rate, weight_decay=training.weight_decay, fused=True
    )
    schedule = lr_scheduler.LambdaLR(optimizer, lambda epoch: SCHEDULES[training.schedule](epoch / training.epochs))
    halved = functools.partial(torch.autocast, "cpu", torch.bfloat16, enabled=training.model in PRETRAINED)
    options = {"task": "next-token", "max_tokens": 8000} if training.data in BOOKS else {}
    torch.set_flush_denormal(True)  # the momentum of dead units decays into numbers that are slow to multiply
    with Recorder(model, address, probes, settings=asdict(training), overwrite=True, **options) as recorder:
        for epoch in range(training.epochs + 1):
            if epoch:
                for rows in torch.randperm(len(labels)).split(training.batch):
                    optimizer.zero_grad()
                    with halved():
                        loss = _loss(model, augment(inputs[rows], training), labels[rows], training)
                    loss.backward()
                    optimizer.step()
                schedule.step()
            if epoch in training.steps:
                with halved():
                    recorder.capture(epoch)
    torch.set_flush_denormal(False)


def save_truth(training: Training, folders: Folders, address: Path) -> None:
    ids = open_run(address).sample_ids("train")
    _, published = load(training, folders)
    if training.data not in BOOKS:
        np.savez(address.with_suffix(".truth.npz"), sample_id=ids, label=published.numpy()[ids])


def add_folders(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, required=True, help="holds cifar10/ and text-and-tables/")
    parser.add_argument("--fashion", type=Path, required=True, help="Fashion-MNIST's four IDX files")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    add_folders(parser)
    parser.add_argument("--only", nargs="+", default=["*"], metavar="PATTERN", help="names, such as 'trec-*'")
    arguments = parser.parse_args()
    folders = Folders(arguments.data, arguments.fashion)
    for training in [*TRAININGS, *SWEEP]:
        if any(fnmatch(training.name, pattern) for pattern in arguments.only):
            address, start = arguments.work / f"{training.name}.zarr", time.process_time()
            if not (address.exists() and open_run(address).steps == training.steps):
                train(training, folders, address)
            save_truth(training, folders, address)
            print(f"{training.name}: {time.process_time() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
