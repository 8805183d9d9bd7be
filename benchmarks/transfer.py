"""`transfer` beside the scikit-learn loop that it replaces, on Fashion-MNIST networks.

python -m benchmarks.transfer WORK [--data DIR] [--epochs N]
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits
from torch import nn

from benchmarks.tables import show
from benchmarks.timing import best_times
from penult.analyze import transfer
from penult.store import Run, create_run, open_run
from penult.studies.data.datasets import fashion_mnist

PROBE_ROWS = 5_000


def mlp(width: int) -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(784, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())


def cnn(width: int) -> nn.Module:
    convolutions = [nn.Conv2d(1, 16, 5, 2, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU()]
    return nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(32 * 7 * 7, width), nn.ReLU())


NETWORKS = {"MLP": (mlp, 128), "CNN": (cnn, 512)}


def record(name: str, path: Path, epochs: int, data_folder: Path | None) -> None:
    """Train on the first rows, and hold out as many more."""
    data, (build, width) = fashion_mnist(data_folder), NETWORKS[name]
    images, labels = torch.from_numpy(data.train_images), torch.tensor(data.train_labels)
    torch.manual_seed(0)
    body, head = build(width), nn.Linear(width, 10)
    optimiser = torch.optim.Adam([*body.parameters(), *head.parameters()], 1e-3)
    with create_run(path) as writer:
        for epoch in range(1, epochs + 1):
            for batch in torch.randperm(PROBE_ROWS).split(128):
                optimiser.zero_grad()
                nn.functional.cross_entropy(head(body(images[batch])), labels[batch]).backward()
                optimiser.step()
            for probe, rows in ("train", slice(PROBE_ROWS)), ("validation", slice(PROBE_ROWS, 2 * PROBE_ROWS)):
                writer.add(epoch, body(images[rows]), labels=labels[rows], probe=probe)


def with_scikit_learn(run: Run) -> np.ndarray:
    peers = (
        KNeighborsClassifier(20, metric="cosine", weights="distance", n_jobs=-1),
        make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
    )
    scores = []
    for step in run.steps:
        fitted, scored = ((run.activations(step, probe)[:], run.labels(probe)) for probe in ("train", "validation"))
        # With several BLAS threads, its small products take about ten times as long.
        with threadpool_limits(1, "blas"):
            scores.append([peer.fit(*fitted).score(*scored) for peer in peers])
    return np.array(scores)


def compare(name: str, run: Run) -> dict[str, object]:
    found = {}
    contenders = {
        "ours": lambda: found.update(ours=transfer(run, cache=False).to_numpy()),
        "theirs": lambda: found.update(theirs=with_scikit_learn(run)),
    }
    times = best_times(contenders, 1)
    return {
        "Work": f"`transfer`, {name}, {len(run.steps)} steps of 2 x {PROBE_ROWS:,} x {NETWORKS[name][1]}",
        "Penult s": times["ours"],
        "scikit-learn s": times["theirs"],
        "Ratio": times["theirs"] / times["ours"],
        "Largest difference in accuracy, points": float(100 * np.abs(found["ours"] - found["theirs"]).max()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder for the runs, which later calls reuse")
    parser.add_argument("--data", type=Path, help="a folder with Fashion-MNIST's IDX files")
    parser.add_argument("--epochs", type=int, default=10)
    options = parser.parse_args()
    rows = []
    for name in NETWORKS:
        path = options.work / f"{name}-{options.epochs}.zarr"
        if not path.exists():
            record(name, path, options.epochs, options.data)
        rows.append(compare(name, open_run(path)))
    show(rows)


if __name__ == "__main__":
    main()
