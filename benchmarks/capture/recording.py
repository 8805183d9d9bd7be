"""What recording costs in the VOVU paper's setting: time inside Recorder over time in training, in one process.

python -m benchmarks.capture.recording [--data FOLDER] [--epochs 100]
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

from penult.capture import Recorder
from penult.store import open_run
from penult.studies.data.datasets import fashion_mnist
from penult.studies.training import VOVU_PAPER, Training

# The run's name, whether perturbed probes are scored, and the most that recording may add.
CASES = [("plain.zarr", False, 0.05), ("plain.h5", False, 0.05), ("both.zarr", True, 0.12), ("both.h5", True, 0.12)]

seconds: dict[tuple[str, str], list[float]] = defaultdict(list)


@contextmanager
def timed(who: str, what: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds[who, what].append(time.perf_counter() - start)


def measure(training: Training, folder: Path) -> None:
    recorders = {}
    for name, perturb, _ in CASES:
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
    for name, perturb, _ in CASES:
        with timed(name, "ends"):
            recorders[name].close()
        run = open_run(folder / name)
        assert len(run.steps) == training.setting.epochs and run.activations(1).shape == (5000, 100)
        assert any(info.role == "perturbed" for info in run.series_info.values()) == perturb


def report() -> None:
    training = seconds["training", "epoch"]
    print(f"{len(training)} epochs: median {median(training):.2f} s, fastest {min(training):.2f} s\n")
    print("| Format | Perturbed probes | A capture | Opening and closing | All of it, over training | Target |")
    print("|---|---|---|---|---|---|")
    for name, perturb, target in CASES:
        captures, ends = seconds[name, "epoch"], sum(seconds[name, "ends"])
        print(
            f"| {'HDF5' if name.endswith('.h5') else 'Zarr'} | {'on' if perturb else 'off'} "
            f"| {median(captures) * 1000:.0f} ms | {ends:.2f} s | {(sum(captures) + ends) / sum(training):.1%} "
            f"| {target:.0%} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder with Fashion-MNIST's IDX files")
    parser.add_argument("--epochs", type=int, default=VOVU_PAPER.epochs)
    parser.add_argument("--work", type=Path, help="where to write the runs; by default the temporary folder")
    arguments = parser.parse_args()
    training = Training(replace(VOVU_PAPER, epochs=arguments.epochs), fashion_mnist(arguments.data))
    with tempfile.TemporaryDirectory(dir=arguments.work) as folder:
        measure(training, Path(folder))
    report()


if __name__ == "__main__":
    main()
