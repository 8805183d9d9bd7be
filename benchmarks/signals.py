"""Every signal in one pass, beside the same quantities one by one; then ten times the rows, and a very wide layer.

    python -m benchmarks.signals WORK [speed] [scale] [wide]

The activations are those of networks trained on Fashion-MNIST. WORK keeps them, in 1.1 GB.
"""

import argparse
import json
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.metrics import pairwise_distances_argmin

from benchmarks import signals_peers
from benchmarks.tables import show
from benchmarks.timing import best_times, run_penult
from penult.analyze import known_metrics, metrics
from penult.store import open_run

# Steps, rows, the hidden layers' widths, and classes.
RUNS = {
    "paper": (10, 5_000, (400, 200, 100), 10),
    "broad": (6, 5_000, (400, 200, 512), 10),
    "hundred": (6, 5_000, (400, 200, 256), 100),
    "tall": (2, 50_000, (400, 200, 100), 10),
    "wide": (2, 25_000, (256, 4096), 1000),
}
NAMES = [name for name, metric in known_metrics().items() if "reference" not in metric.needs]


def prepared(work: Path, name: str) -> Path:
    path, (steps, rows, widths, classes) = work / f"{name}.zarr", RUNS[name]
    if path.exists() and len(open_run(path).steps) == steps:
        return path
    from penult.capture import Recorder
    from penult.studies.data.datasets import fashion_mnist
    from penult.studies.training import VOVU_PAPER, Training

    print(f"Training the {name} network", file=sys.stderr)
    data = fashion_mnist()
    images, labels = data.train_images[:rows], data.train_labels[:rows]
    if classes > 10:  # an image's class is the nearest of the first few images
        flat = images.reshape(rows, -1)
        labels = pairwise_distances_argmin(flat, flat[:classes])
    data = replace(data, train_images=images, train_labels=labels, class_names=[*map(str, range(classes))])
    spread = min(0.1, 2 / max(widths) ** 0.5)
    training = Training(replace(VOVU_PAPER, widths=widths, epochs=steps, train_samples=5_000, initial_std=spread), data)
    with Recorder(training.model, path, (images, labels), max_samples=None, perturb=False, overwrite=True) as recorder:
        for epoch in training.epochs():
            recorder.capture(epoch)
    return path


def shape(name: str, rows: int | None = None) -> str:
    steps, stored, widths, classes = RUNS[name]
    return f"{steps} x {rows or stored:,} x {widths[-1]:,}, {classes:,} classes"


def race(path: Path) -> dict[str, float]:
    """The seconds that Penult takes, from disk, and each peer, from memory. Their values must agree."""
    run, steps = open_run(path), list[signals_peers.Step]()
    for step in run.steps:
        values, previous = run.activations(step)[:], steps[-1] if steps else None
        steps.append(signals_peers.Step(values, values.astype(np.float64), run.labels(), *run.head(step), previous))
    ours, found = metrics(path, NAMES, cache=False), {}

    def peer(name: str) -> None:
        found[name] = [getattr(signals_peers, name)(step) for step in steps]

    contenders: dict[str, Callable[[], object]] = {name: partial(peer, name) for name in NAMES}
    times = best_times({"Penult": partial(metrics, path, NAMES, cache=False), **contenders}, 3)
    for name in NAMES:
        np.testing.assert_allclose(ours[name], found[name], rtol=1e-3, atol=1e-9, err_msg=name)
    return times


def speed(work: Path) -> None:
    rows = []
    for name in ("paper", "broad", "hundred"):
        path = prepared(work, name)
        times = race(path)
        ours, slowest = times.pop("Penult"), sorted(times, key=times.__getitem__, reverse=True)[:3]
        rows.append(
            {
                "Steps x rows x units": shape(name),
                f"All {len(NAMES)} signals, s": ours,
                "One by one, s": sum(times.values()),
                "Ratio": f"{sum(times.values()) / ours:.1f}x",
                "Slowest of those, s": ", ".join(f"`{each}` {times[each]:.2g}" for each in slowest),
                "`penult metrics` with start-up, s": run_penult("metrics", path, "--no-cache").seconds,
            }
        )
    show(rows)


def scale(work: Path) -> None:
    path, rows = prepared(work, "tall"), []
    runs = {count: partial(metrics, path, max_rows=count, cache=False) for count in (5_000, 50_000)}
    for count, seconds in best_times(runs, 3).items():
        peak = run_penult("metrics", path, "--max-rows", count, "--no-cache").peak_megabytes
        rows.append({"Ten times the rows": shape("tall", count), "All signals, s": seconds, "Peak MB": peak})
    show(rows)


def wide(work: Path) -> None:
    process = run_penult("metrics", prepared(work, "wide"), "--no-cache", "--format", "json")
    found = sum(value is not None for name, value in json.loads(process.output)[-1].items() if name in NAMES)
    row = {"Signals with a value": found, "Whole process, s": process.seconds, "Peak MB": process.peak_megabytes}
    show([{"A wide layer": shape("wide"), **row}])


def main() -> None:
    parts = {part.__name__: part for part in (speed, scale, wide)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}; none only prepares")
    options = parser.parse_args()
    os.environ["PENULT_CACHE_DIR"] = str(options.work / "cache")
    for name in RUNS:
        prepared(options.work, name)
    for name in options.parts:
        parts[name](options.work)


if __name__ == "__main__":
    main()
