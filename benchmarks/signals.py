"""Every metric in one pass, beside the same quantities one by one; then few rows, many classes and a huge step.

    python -m benchmarks.signals WORK

The first activations are those of networks trained on Fashion-MNIST, and the rest are generated. It needs 6 GB.
"""

import argparse
import itertools
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.metrics import pairwise_distances_argmin

from benchmarks import signals_peers
from benchmarks.generated import generated_run
from benchmarks.tables import show
from benchmarks.timing import best_times, run_penult
from penult.analyze import known_metrics, metrics
from penult.store import create_run, open_run

# Steps, rows, the hidden layers' widths, and classes.
RUNS = {
    "paper": (10, 5_000, (400, 200, 100), 10),
    "broad": (6, 5_000, (400, 200, 512), 10),
    "hundred": (6, 5_000, (400, 200, 256), 100),
}
NAMES = [name for name, metric in known_metrics().items() if "reference" not in metric.needs]
SPECTRAL, FEW_ROWS = ("rankme", "participation_ratio", "saturation", "alpha"), (700, 6_144)
MANY_CLASSES = 40_000, 256, 20_000  # rows, units and classes
HUGE_STEP_ROWS = 12_500_000


def prepared(work: Path, name: str) -> Path:
    path, (steps, rows, widths, classes) = work / f"{name}.zarr", RUNS[name]
    if path.exists() and len(open_run(path).steps) == steps:
        return path
    from penult.capture import Recorder
    from penult.studies.data.datasets import fashion_mnist
    from penult.studies.settings import VOVU_PAPER
    from penult.studies.training import Training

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


def row(work: str, ours: float, peer: str = "", theirs: float = 0) -> dict[str, object]:
    compared = {"Peer, s": f"{peer} {theirs:.3g}", "Ratio": f"{theirs / ours:.1f}x"} if peer else {}
    return {"Steps x rows x units": work, "Penult, s": ours, **compared}


def peak(path: Path, *options: str) -> dict[str, object]:
    return {"Peak MB": run_penult("metrics", path, "--no-cache", *options).peak_megabytes}


def all_metrics(work: Path, name: str) -> dict[str, object]:
    (steps, rows, widths, classes), path = RUNS[name], prepared(work, name)
    times = race(path)
    title = f"All {len(NAMES)}, {steps} x {rows:,} x {widths[-1]:,}, {classes} classes"
    return row(title, times.pop("Penult"), "one by one", sum(times.values())) | peak(path)


def spectral(work: Path) -> Iterator[dict[str, object]]:
    path = generated_run(work / "few-rows.zarr", 1, *FEW_ROWS, 10)
    values = open_run(path).activations(1)[:].astype(np.float64)
    for name in SPECTRAL:
        # LAPACK is much quicker one way up than the other, so the peer has the better of the two.
        peers = {way: partial(signals_peers.by_svd, name, values, way) for way in (False, True)}
        ours = partial(metrics, path, name, cache=False)
        times = best_times({"Penult": ours, **peers}, 3)
        np.testing.assert_allclose(ours()[name], peers[True](), rtol=1e-6)
        title = f"`{name}`, 1 x {len(values):,} x {values.shape[1]:,}"
        yield row(title, times.pop("Penult"), "NumPy's SVD", min(times.values()))


def many_classes(work: Path) -> dict[str, object]:
    path = generated_run(work / "classes.zarr", 1, *MANY_CLASSES)
    started = time.process_time()
    seconds = best_times({"Penult": partial(metrics, path, cache=False)}, 2)["Penult"]
    both = f"{seconds:.3g} ({(time.process_time() - started) / 2:.2g} of CPU)"
    return row("All, 1 x {:,} x {:,}, {:,} classes".format(*MANY_CLASSES), seconds) | {"Penult, s": both} | peak(path)


def huge_step(work: Path) -> dict[str, object]:
    source = open_run(prepared(work, "paper"))
    values, head = source.activations(source.steps[-1])[:], source.head(source.steps[-1])
    assert head
    with tempfile.TemporaryDirectory(dir=work) as folder:
        with create_run(path := Path(folder, "huge.zarr")) as writer:
            writer.add(1, itertools.repeat(values, HUGE_STEP_ROWS // len(values)), weight=head.weight)
        process = run_penult("metrics", path, "-m", "vovu,diversity", "--no-cache")
    title = f"`vovu` and `diversity` with start-up, 1 x {HUGE_STEP_ROWS:,} x {values.shape[1]}"
    return row(title, process.seconds) | {"Peak MB": process.peak_megabytes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    work = parser.parse_args().work
    show([*(all_metrics(work, name) for name in RUNS), *spectral(work), many_classes(work), huge_step(work)])


if __name__ == "__main__":
    main()
