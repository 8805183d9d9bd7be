"""Trains the three Fashion-MNIST networks whose activations the embedding benchmarks use."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

from penult.store import create_run
from penult.studies.data.datasets import fashion_mnist

PROBE_ROWS = 5_000


class Transformer(nn.Module):
    """Two encoder layers over sixteen 7 x 7 patches, averaged."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.patches, self.positions = nn.Conv2d(1, width, 7, 7), nn.Parameter(0.02 * torch.randn(16, width))
        layer = nn.TransformerEncoderLayer(width, 4, width, dropout=0, batch_first=True, norm_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, nn.LayerNorm(width), enable_nested_tensor=False)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.encoder(self.patches(images).flatten(2).mT + self.positions).mean(1)


def mlp(width: int) -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(784, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())


def cnn(width: int) -> nn.Module:
    convolutions = [nn.Conv2d(1, 16, 5, 2, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU()]
    return nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(32 * 7 * 7, width), nn.ReLU())


# Body, width, training rows and epochs. The larger networks learn only the probe's rows, which they end up memorising.
NETWORKS = {
    "mlp": (mlp, 100, 60_000, 30),
    "cnn": (cnn, 512, PROBE_ROWS, 30),
    "transformer": (Transformer, 256, PROBE_ROWS, 15),
}


def record(name: str, path: Path, data_folder: Path | None) -> None:
    """Write a run: 5,000 rows at each epoch and, but for the transformer, all 60,000 at the last."""
    data = fashion_mnist(data_folder)
    images, labels = torch.from_numpy(data.train_images), data.train_labels
    build, width, rows, epochs = NETWORKS[name]
    torch.manual_seed(0)
    body, head, targets = build(width), nn.Linear(width, 10), torch.tensor(labels)
    optimiser = torch.optim.Adam([*body.parameters(), *head.parameters()], 1e-3)

    @torch.no_grad()
    def activations(count: int) -> np.ndarray:
        return torch.cat([body(batch) for batch in images[:count].split(500)]).numpy()

    with create_run(path) as writer:
        for epoch in range(1, epochs + 1):
            for batch in torch.randperm(rows).split(128):
                optimiser.zero_grad()
                nn.functional.cross_entropy(head(body(images[batch])), targets[batch]).backward()
                optimiser.step()
            if name == "mlp" or epoch in (1, epochs):
                writer.add(epoch, activations(PROBE_ROWS), labels=labels[:PROBE_ROWS], probe="train")
        if name != "transformer":
            writer.add(epochs, activations(len(images)), labels=labels, probe="train-all")
