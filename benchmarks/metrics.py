"""VOVU and diversity from disk, beside the loops that people write, and how they scale.

    python -m benchmarks.metrics WORK [speed] [commands] [memory] [scale] [long-run]

The activations are those of the VOVU paper's network on Fashion-MNIST. WORK keeps them, and needs 15 GB for `memory`.
"""

import argparse
import itertools
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import dask.array
import h5py
import numpy as np
import zarr

from benchmarks.tables import show
from benchmarks.timing import best_times, run_penult, run_python
from penult.analyze import metrics
from penult.store import convert, create_run, open_run

# Steps, rows and units: two runs of 1 GB, and one of the demo's size.
SHAPES = {"narrow": (50, 50_000, 100), "wide": (25, 20_000, 512), "small": (20, 2000, 100)}


def prepare(folder: Path, steps: int, rows: int, units: int) -> None:
    """One training as a run in each format, and as the plain arrays that the peers read."""
    if (folder / "run.h5").exists():
        return
    from penult.capture import Recorder
    from penult.studies.data.datasets import fashion_mnist
    from penult.studies.training import VOVU_PAPER, Training

    images = fashion_mnist()
    training = Training(replace(VOVU_PAPER, widths=(400, 200, units), epochs=steps, train_samples=5000), images)
    probe = images.train_images[:rows], images.train_labels[:rows]
    with Recorder(
        training.model, folder / "run.zarr", probe, max_samples=None, perturb=False, overwrite=True
    ) as recorder:
        for epoch in training.epochs():
            recorder.capture(epoch)
    run = open_run(folder / "run.zarr")
    layout: dict[str, Any] = {"shape": (steps, rows, units), "dtype": "float32"}
    layout["chunks"] = (1, run.activations(1).chunk_rows, units)
    plain = zarr.create_array(folder / "plain.zarr", overwrite=True, **layout)
    with h5py.File(folder / "plain.h5", "w") as file:
        dataset = file.create_dataset("activations", **layout)
        for index, step in enumerate(run.steps):
            plain[index] = dataset[index] = run.activations(step)[:]
    convert(run, folder / "run.h5")


def peer_metric(name: str, values: Any, weight: np.ndarray) -> Any:
    """One step's value, from a NumPy or a Dask array."""
    if name == "vovu":
        return values.var(axis=0).var()
    sizes = np.abs(weight)
    return ((values**2).mean(axis=0) @ sizes.T * sizes.sum(axis=1) - ((values @ weight.T) ** 2).mean(axis=0)).mean()


def race(folder: Path, name: str, repeats: int) -> Iterator[dict[str, object]]:
    run = open_run(folder / "run.zarr")
    weights = [run.head(step).weight for step in run.steps]
    expected = metrics(run, name, cache=False)[name]  # also loads the compiled kernel

    def peer(array: Callable[[], Any], finish: Callable[..., Any] = lambda *values: values) -> Callable[[], None]:
        def compute() -> None:
            stored = array()
            found = finish(*(peer_metric(name, stored[index], weight) for index, weight in enumerate(weights)))
            np.testing.assert_allclose(found, expected, rtol=1e-2)  # the peers sum in float32

        return compute

    times = best_times(
        {
            "Zarr": lambda: metrics(folder / "run.zarr", name, cache=False),
            "HDF5": lambda: metrics(folder / "run.h5", name, cache=False),
            "NumPy": peer(lambda: zarr.open_array(folder / "plain.zarr")),
            "Dask": peer(lambda: dask.array.from_zarr(folder / "plain.zarr"), dask.compute),
            "h5py": peer(lambda: h5py.File(folder / "plain.h5")["activations"]),
        },
        repeats,
    )
    for store, peers in (("Zarr", ("NumPy", "Dask")), ("HDF5", ("h5py",))):
        yield {
            "Run": " x ".join(f"{size:,}" for size in SHAPES[folder.name]),
            "Work": f"`{name}`, {store}",
            "Penult, s": times[store],
            "Peers, s": ", ".join(f"{each} {times[each]:.3g}" for each in peers),
            "Ratio": f"{min(times[each] for each in peers) / times[store]:.1f}x",
        }


def speed(work: Path) -> None:
    show(row for shape in SHAPES for name in ("vovu", "diversity") for row in race(work / shape, name, repeats=2))


def commands(work: Path) -> None:
    large, small = work / "narrow" / "run.zarr", work / "small" / "run.zarr"
    script = "import sys, zarr; a = zarr.open_array(sys.argv[1]); print([a[i].var(0).var() for i in range(a.shape[0])])"
    cases: dict[str, Callable[[], object]] = {
        "`penult --help`": lambda: run_penult("--help"),
        "`penult info`, 1 GB": lambda: run_penult("info", large),
        "`penult verify`, 1 GB": lambda: run_penult("verify", large),
        "`penult metrics`, 1 GB, cached": lambda: run_penult("metrics", large, "-m", "vovu,diversity"),
        "`penult metrics -m vovu`, 1 GB": lambda: run_penult("metrics", large, "-m", "vovu", "--no-cache"),
        "The NumPy loop as a script, 1 GB": lambda: run_python(script, large.with_name("plain.zarr")),
        "`penult metrics -m vovu`, 16 MB": lambda: run_penult("metrics", small, "-m", "vovu", "--no-cache"),
        "The NumPy loop as a script, 16 MB": lambda: run_python(script, small.with_name("plain.zarr")),
    }
    show({"Whole process": name, "Seconds": seconds} for name, seconds in best_times(cases, 3).items())


def tiled(work: Path, path: Path, steps: int, rows: int) -> Path:
    """A larger run, of the narrow run's rows over and over."""
    source = open_run(work / "narrow" / "run.zarr")
    with create_run(path, overwrite=True) as writer:
        for step, given in zip(range(steps), itertools.cycle(source.steps)):
            values, head = source.activations(given)[:rows], source.head(given)
            writer.add(step, itertools.repeat(values, rows // len(values)), weight=head.weight, bias=head.bias)
    return path


def memory(work: Path) -> None:
    write = "import sys, pathlib; from benchmarks.metrics import tiled\n"
    write += "tiled(*map(pathlib.Path, sys.argv[1:3]), *map(int, sys.argv[3:]))"
    rows = []
    for name, steps, count in (("1 GB run", 50, 50_000), ("10 GB run", 500, 50_000), ("One 5 GB step", 1, 12_500_000)):
        path = work / "huge.zarr"
        peaks = {
            "Writing": run_python(write, work, path, steps, count),
            "`metrics -m vovu,diversity`": run_penult("metrics", path, "-m", "vovu,diversity", "--no-cache"),
            "`verify`": run_penult("verify", path),
        }
        rows.append({"Peak memory, MB": name} | {job: process.peak_megabytes for job, process in peaks.items()})
        shutil.rmtree(path)
    show(rows)


def scale(work: Path) -> None:
    rows = []
    for grown, sizes in (("rows", [(5, 50_000), (5, 500_000)]), ("steps", [(100, 2000), (1000, 2000)])):
        paths = [tiled(work, work / f"scale-{index}.zarr", *size) for index, size in enumerate(sizes)]
        for names in ("vovu,diversity", "all"):
            asked = None if names == "all" else names.split(",")
            times = best_times({path: lambda p=path, a=asked: metrics(p, a, cache=False) for path in paths}, 2)
            peaks = [run_penult("metrics", path, "--no-cache", *(["-m", names] if asked else [])) for path in paths]
            rows.append(
                {
                    "Ten times the": f"{grown}, from {sizes[0][0]} x {sizes[0][1]:,} x 100",
                    "Metrics": names,
                    "Seconds": " to ".join(f"{seconds:.3g}" for seconds in times.values()),
                    "Ratio": f"{times[paths[1]] / times[paths[0]]:.1f}x",
                    "Peak MB": " to ".join(f"{process.peak_megabytes:.0f}" for process in peaks),
                }
            )
        for path in paths:
            shutil.rmtree(path)
    show(rows)


def long_run(work: Path) -> None:
    source = open_run(work / "small" / "run.zarr")
    values, labels, head = source.activations(1)[:100], source.labels()[:100], source.head(1)
    rows = []
    for store, suffix in (("Zarr", ".zarr"), ("HDF5", ".h5")):
        with tempfile.TemporaryDirectory(dir=work) as folder:
            path, moments = Path(folder, f"run{suffix}"), [time.perf_counter()]
            with create_run(path) as writer:
                for step in range(10_000):
                    writer.add(step, values + step, labels=labels, weight=head.weight + step)
                    moments.append(time.perf_counter())
            closing, adds = time.perf_counter() - moments[-1], 1000 * np.diff(moments)
            rows.append(
                {
                    "10,000 steps": store,
                    "First 100 steps, ms each": median(adds[:100]),
                    "Last 100 steps, ms each": median(adds[-100:]),
                    "Closing, s": closing,
                    "Opening, s": best_times({store: lambda path=path: open_run(path)}, 3)[store],
                }
            )
    show(rows)


def main() -> None:
    parts = {part.__name__.replace("_", "-"): part for part in (speed, commands, memory, scale, long_run)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}")
    options = parser.parse_args()
    os.environ["PENULT_CACHE_DIR"] = str(options.work / "cache")
    for name, shape in SHAPES.items():
        prepare(options.work / name, *shape)
    for name in options.parts:
        parts[name](options.work)


if __name__ == "__main__":
    main()
