"""What recording costs in the VOVU paper's setting: time inside Recorder over time in training, in one process.

python -m benchmarks.capture.recording [--data FOLDER] [--epochs 50]
"""

import argparse
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median

from benchmarks.tables import show
from penult.capture import Recorder
from penult.store import open_run
from penult.studies.data.datasets import fashion_mnist
from penult.studies.training import VOVU_PAPER, Training

# The run's name, and whether perturbed probes are scored.
CASES = {"default.zarr": True, "default.h5": True, "plain.zarr": False, "plain.h5": False}

seconds: dict[tuple[str, str], list[float]] = defaultdict(list)


@contextmanager
def timed(who: str, what: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds[who, what].append(time.perf_counter() - start)


def measure(training: Training, folder: Path) -> None:
    recorders = {}
    for name, perturb in CASES.items():
        with timed(name, "ends"):
            recorders[name] = Recorder(training.model, folder / name, {"train": training.train_set}, perturb=perturb)
    names, epochs = list(recorders), training.epochs()
    for _ in range(training.setting.epochs):
        with timed("training", "epoch"):
            epoch = next(epochs)
        names = [*names[1:], names[0]]  # each takes its turn at the cold caches that training leaves
        for name in names:
            with timed(name, "epoch"):
                recorders[name].capture(epoch)
    for name, perturb in CASES.items():
        with timed(name, "ends"):
            recorders[name].close()
        run = open_run(folder / name)
        assert len(run.steps) == training.setting.epochs and run.activations(1).shape == (5000, 100)
        assert any(info.role == "perturbed" for info in run.series_info.values()) == perturb


def report() -> None:
    training = sum(seconds["training", "epoch"])
    show(
        {
            "Recording": ("HDF5" if name.endswith(".h5") else "Zarr") + ("" if perturb else ", `perturb=False`"),
            "A capture, ms": 1000 * median(seconds[name, "epoch"]),
            "An epoch of training, ms": 1000 * median(seconds["training", "epoch"]),
            "Added in all": f"{(sum(seconds[name, 'epoch']) + sum(seconds[name, 'ends'])) / training:.1%}",
        }
        for name, perturb in CASES.items()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder with Fashion-MNIST's IDX files")
    parser.add_argument("--epochs", type=int, default=50)
    parser.add_argument("--work", type=Path, help="where to write the runs; by default the temporary folder")
    arguments = parser.parse_args()
    training = Training(replace(VOVU_PAPER, epochs=arguments.epochs), fashion_mnist(arguments.data))
    with tempfile.TemporaryDirectory(dir=arguments.work) as folder:
        measure(training, Path(folder))
    report()


if __name__ == "__main__":
    main()
