"""Audits the published labels of all 60,000 Fashion-MNIST training images, and pictures the thirty most suspect.

python -m benchmarks.samples.fashion WORK docs/images/fashion-suspects.png
"""

import argparse
import io
from pathlib import Path

import torch
from matplotlib.figure import Figure
from PIL import Image
from torch import nn

from penult.analyze import samples
from penult.capture import Recorder
from penult.store import open_run
from penult.studies.data.datasets import fashion_mnist

EPOCHS = 10


def train(path: Path) -> None:
    torch.manual_seed(0)
    data = fashion_mnist()
    images, labels = torch.from_numpy(data.train_images), torch.from_numpy(data.train_labels)
    probes = {"train": (images, labels), "test": (torch.from_numpy(data.test_images), data.test_labels)}
    hidden = [nn.Linear(784, 400), nn.ReLU(), nn.Dropout(0.2), nn.Linear(400, 128), nn.ReLU()]
    model = nn.Sequential(nn.Flatten(), *hidden, nn.Linear(128, 10))
    optimiser = torch.optim.Adam(model.parameters())
    with Recorder(model, path, probes, class_names=data.class_names, previews=True, score_all=True) as recorder:
        for epoch in range(1, EPOCHS + 1):
            for batch in torch.randperm(len(labels)).split(256):
                optimiser.zero_grad()
                nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
                optimiser.step()
            recorder.capture(epoch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    if not (path := options.work / "fashion.zarr").exists():
        train(path)
    table = samples(path)
    worst = table.nlargest(30, "suspicion")
    figure = Figure((11, 4.6), layout="constrained")
    previews = open_run(path).previews("train", worst["sample_id"].tolist())
    for axes, row, preview in zip(figure.subplots(3, 10).flat, worst.itertuples(), previews, strict=True):
        axes.imshow(Image.open(io.BytesIO(preview)))
        axes.set_title(f"{row.sample_id}: {row.label_name}\n→ {row.suggested_label_name}", fontsize=8)
        axes.set_axis_off()
    figure.savefig(options.picture, dpi=100)
    print(f"{table['suspect'].sum():,} of {len(table):,} labels are flagged.")


if __name__ == "__main__":
    main()
