"""How well a step and a layer of a self-supervised encoder are chosen, with labels and without.

    python -m benchmarks.verdict.encoders WORK design final --data FOLDER --fashion FOLDER

Points lost are those of a linear probe on test rows, against the best step. A second call resumes.
"""

import argparse
from pathlib import Path

import pandas as pd
import torch
from torch import nn
from torch.nn.functional import cosine_similarity, cross_entropy, normalize

from penult.analyze import best_step, transfer
from penult.capture import Recorder
from penult.store import open_run

from ..tables import show
from .rows import Folders, load
from .train import add_folders, augment
from .trainings import Training

EPOCHS, EVERY, BATCH = 24, 2, 128
PARTS = {"design": {"digits": 800, "fashion": 2000}, "final": {"cifar": 2000}}


def _simclr(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    similarity, own = normalize(first) @ normalize(second).T / 0.2, torch.arange(len(first))
    return cross_entropy(similarity, own) + cross_entropy(similarity.T, own)


def _barlow_twins(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    first, second = ((each - each.mean(0)) / (each.std(0) + 1e-5) for each in (first, second))
    misfit = (first.T @ second / len(first) - torch.eye(first.shape[1])) ** 2
    return misfit.trace() + 0.02 * (misfit.sum() - misfit.trace())


def _no_negatives(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Nothing keeps two images apart, so this collapses."""
    return -cosine_similarity(first, second).mean()


# The loss and the learning rate.
METHODS = {
    "simclr": (_simclr, 2e-3),
    "simclr-fast": (_simclr, 1e-2),
    "barlow-twins": (_barlow_twins, 2e-3),
    "no-negatives": (_no_negatives, 2e-3),
}


class Encoder(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.backbone = nn.Sequential(
            *(nn.Conv2d(channels, 16, 3, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU()),
            *(nn.Flatten(), nn.LazyLinear(96), nn.ReLU()),
        )
        self.projector = nn.Sequential(nn.Linear(96, 64), nn.ReLU(), nn.Linear(64, 32))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.projector(self.backbone(images))


def train(method: str, data: str, rows: int, folders: Folders, address: Path) -> None:
    loss, rate = METHODS[method]
    digits = data == "digits"
    training = Training(address.stem, data, "cnn", rows, "adam", rate, shift=1 if digits else 4, mirror=not digits)
    probes, _ = load(training, folders)
    del probes["validation"]
    images = probes["train"][0]
    torch.manual_seed(training.seed)
    model = Encoder(images.shape[1])
    model(images[:1])  # sizes the lazy layer
    optimizer = torch.optim.Adam(model.parameters(), rate)

    def view(batch: torch.Tensor) -> torch.Tensor:
        contrast = 0.6 + 0.8 * torch.rand(len(batch), 1, 1, 1)
        return model(contrast * augment(batch, training) + 0.1 * torch.randn_like(batch))

    with Recorder(model, address, probes, task="none", layers=["backbone", "penultimate"], overwrite=True) as recorder:
        for epoch in range(1, EPOCHS + 1):
            for batch in images[torch.randperm(len(images))].split(BATCH):
                optimizer.zero_grad()
                loss(view(batch), view(batch)).backward()
                optimizer.step()
            if epoch % EVERY == 0:
                recorder.capture(epoch)


def judged(address: Path) -> dict[str, float | str]:
    truth = 100 * transfer(address, held_out="test")["linear_accuracy"]
    backbone = truth.xs("backbone", level="layer")
    labelled, ranked = best_step(address), best_step(address, signal="rankme", layer="backbone")
    row: dict[str, float | str] = {"run": address.stem, "best accuracy": truth.max(), "state": labelled.state}
    if labelled.confidence == "none":
        return row
    return row | {
        "with labels": truth.max() - truth[labelled.step, labelled.layer],
        "rankme": backbone.max() - backbone[ranked.step],
        "rankme, last layer": backbone.max() - backbone[best_step(address, signal="rankme").step],
        "last step": backbone.max() - backbone.iloc[-1],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    add_folders(parser)
    arguments = parser.parse_args()
    for part in arguments.parts:
        found = []
        for data, rows in PARTS[part].items():
            for method in METHODS:
                address = arguments.work / f"{data}-{method}.zarr"
                if not (address.exists() and EPOCHS in open_run(address).steps):
                    train(method, data, rows, Folders(arguments.data, arguments.fashion), address)
                found.append(judged(address))
        show(pd.DataFrame(found).round(1).to_dict("records"), f"Points of accuracy lost, {part} runs")


if __name__ == "__main__":
    main()
