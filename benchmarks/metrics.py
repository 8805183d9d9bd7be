"""VOVU and diversity from disk, beside the loops that people write.

    python -m benchmarks.metrics WORK

The activations are those of the VOVU paper's network on Fashion-MNIST. WORK keeps them, in 9 GB.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import dask.array
import h5py
import numpy as np
import zarr

from benchmarks.tables import show
from benchmarks.timing import best_times, run_penult, run_python
from penult.analyze import metrics
from penult.store import convert, open_run

# Steps, rows and units: two runs of 1 GB, and one of the demo's size.
SHAPES = {"narrow": (50, 50_000, 100), "wide": (25, 20_000, 512), "small": (20, 2000, 100)}
# The peers' Zarr arrays: with chunks as Penult stores them, and with zarr's default codec.
UNCOMPRESSED, COMPRESSED = "uncompressed.zarr", "plain.zarr"
SCRIPT = "import sys, zarr; a = zarr.open_array(sys.argv[1]); print([a[i].var(0).var() for i in range(a.shape[0])])"


def prepare(folder: Path, steps: int, rows: int, units: int) -> None:
    """One training as a run in each format, and as the plain arrays that the peers read."""
    if not (folder / "run.h5").exists():
        train(folder, steps, rows, units)
    run = open_run(folder / "run.zarr")
    layout: dict[str, Any] = {"shape": (steps, rows, units), "dtype": "float32"}
    layout["chunks"] = (1, run.activations(1).chunk_rows, units)

    def fill(array: Any) -> None:
        for index, step in enumerate(run.steps):
            array[index] = run.activations(step)[:]

    for name in (UNCOMPRESSED, COMPRESSED, "plain.h5"):
        if (folder / name).exists():
            continue
        draft = folder / f"draft-{name}"
        if name == "plain.h5":
            with h5py.File(draft, "w") as file:
                fill(file.create_dataset("activations", **layout))
        else:
            fill(zarr.create_array(draft, overwrite=True, compressors="auto" if name == COMPRESSED else None, **layout))
        draft.rename(folder / name)


def train(folder: Path, steps: int, rows: int, units: int) -> None:
    from penult.capture import Recorder
    from penult.studies.data.datasets import fashion_mnist
    from penult.studies.settings import VOVU_PAPER
    from penult.studies.training import Training

    images = fashion_mnist()
    training = Training(replace(VOVU_PAPER, widths=(400, 200, units), epochs=steps, train_samples=5000), images)
    probe = images.train_images[:rows], images.train_labels[:rows]
    with Recorder(
        training.model, folder / "run.zarr", probe, max_samples=None, perturb=False, overwrite=True
    ) as recorder:
        for epoch in training.epochs():
            recorder.capture(epoch)
    convert(folder / "run.zarr", folder / "run.h5")


def peer_metric(name: str, values: Any, weight: np.ndarray) -> Any:
    """One step's value, from a NumPy or a Dask array."""
    if name == "vovu":
        return values.var(axis=0).var()
    sizes = np.abs(weight)
    return ((values**2).mean(axis=0) @ sizes.T * sizes.sum(axis=1) - ((values @ weight.T) ** 2).mean(axis=0)).mean()


def race(folder: Path, name: str) -> Iterator[dict[str, object]]:
    run = open_run(folder / "run.zarr")
    weights = [run.head(step).weight for step in run.steps]
    expected = metrics(run, name, cache=False)[name]

    def peer(array: Callable[[], Any], finish: Callable[..., Any] = lambda *values: values) -> Callable[[], None]:
        def compute() -> None:
            stored = array()
            found = finish(*(peer_metric(name, stored[index], weight) for index, weight in enumerate(weights)))
            np.testing.assert_allclose(found, expected, rtol=1e-2)  # the peers sum in float32

        return compute

    contenders: dict[Any, Callable[[], object]] = {
        "Zarr": lambda: metrics(folder / "run.zarr", name, cache=False),
        "HDF5": lambda: metrics(folder / "run.h5", name, cache=False),
        "h5py": peer(lambda: h5py.File(folder / "plain.h5")["activations"]),
    }
    for stored in (UNCOMPRESSED, COMPRESSED):
        contenders["zarr", stored] = peer(partial(zarr.open_array, folder / stored))
        contenders["Dask", stored] = peer(partial(dask.array.from_zarr, folder / stored), dask.compute)
    times = best_times(contenders, 3)
    fastest = min(("zarr", "Dask"), key=lambda each: times[each, UNCOMPRESSED])
    compressed = min(times["zarr", COMPRESSED], times["Dask", COMPRESSED])
    work = f"`{name}`, {shape_of(folder)}"
    yield row(f"{work}, Zarr", times["Zarr"], fastest, times[fastest, UNCOMPRESSED], compressed)
    yield row(f"{work}, HDF5", times["HDF5"], "h5py", times["h5py"])


def whole_process(folder: Path) -> dict[str, object]:
    ours = partial(run_penult, "metrics", folder / "run.zarr", "-m", "vovu", "--no-cache")
    scripts = {stored: partial(run_python, SCRIPT, folder / stored) for stored in (UNCOMPRESSED, COMPRESSED)}
    times = best_times({"Penult": ours, **scripts}, 5)
    work = f"`vovu` with start-up, {shape_of(folder)}"
    return row(work, times["Penult"], "zarr", times[UNCOMPRESSED], times[COMPRESSED])


def shape_of(folder: Path) -> str:
    return " x ".join(f"{size:,}" for size in SHAPES[folder.name])


def row(work: str, ours: float, peer: str, theirs: float, compressed: float | None = None) -> dict[str, object]:
    return {
        "Steps x rows x units": work,
        "Penult, s": ours,
        "Fastest peer, s": f"{peer} {theirs:.3g}",
        "Ratio": f"{theirs / ours:.1f}x",
        "If the peer decompresses": f"{compressed / ours:.1f}x" if compressed else "",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    work = parser.parse_args().work
    for name, shape in SHAPES.items():
        prepare(work / name, *shape)
    rows = [each for size in ("narrow", "wide") for name in ("vovu", "diversity") for each in race(work / size, name)]
    show([*rows, whole_process(work / "narrow"), whole_process(work / "small")])


if __name__ == "__main__":
    main()
