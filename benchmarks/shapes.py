"""Every command that reads a run, on runs of one size and very different shapes.

    python -m benchmarks.shapes WORK [--shrink N] [--each] [--only SHAPE]

Times are CPU-seconds in a warm process, with an empty result cache. To see how a command grows, compare `--each`
with and without `--shrink`, which divides only the side that a shape is named for.
"""

import argparse
import io
import os
import sys
import time
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from benchmarks.tables import show
from penult.cli.main import main as penult
from penult.common.threads import one_blas_thread
from penult.store import create_run


class Shape(NamedTuple):
    steps: int
    layers: int
    rows: int
    units: int
    classes: int = 10


# Each has 4 million values in each of two probes.
SHAPES = {
    "usual": Shape(8, 1, 2000, 250),
    "rows": Shape(4, 1, 125_000, 8),
    "units": Shape(4, 1, 125, 8000),
    "classes": Shape(4, 1, 10_000, 100, 5000),
    "steps": Shape(500, 1, 250, 32),
    "layers": Shape(4, 50, 400, 50),
}
# Each with what follows the run.
COMMANDS = {
    "batch": "-o results --workers 0",
    "best": "",
    "best --using train": "",
    "changes": "--step 1",
    "cka": "",
    "cka --by-layer": "",
    "classes": "",
    "compare": "twin.zarr",
    "convert": "copy.h5 --share",
    "correlate": "",
    "duplicates": "",
    "embed": "-m pca --all-steps",
    "export": "-o rows.parquet -m pca",
    "info": "",
    "metrics": "",
    "neighbours": "0",
    "plot": "-o loss.png",
    "report": "-o report.html -m pca",
    "samples": "",
    "slices": "",
    "transfer": "",
    "units": "",
    "verify": "",
}


def record(path: Path, shape: Shape) -> None:
    """Classes that draw apart, and a head that grows too sure of them."""
    random = np.random.default_rng(0)
    centres = random.standard_normal((shape.classes, shape.units), np.float32) * (16 / shape.units) ** 0.5
    labels = np.arange(shape.rows) % shape.classes
    noise = {probe: random.standard_normal((shape.rows, shape.units), np.float32) for probe in ("train", "val")}
    layers = [*map(str, range(shape.layers - 1)), "penultimate"]
    with create_run(path, overwrite=True, job="shapes") as writer:
        for number in range(1, shape.steps + 1):
            done = number / shape.steps
            with writer.step(number) as step:
                for depth, layer in enumerate(layers, 1):
                    head = centres * (0.2 + 2 * done) if layer == "penultimate" else None
                    for probe, pace in (("train", 1.0), ("val", 0.4)):
                        values = noise[probe] + centres[labels] * (0.3 + pace * done * depth / shape.layers)
                        step.add(values.clip(-1), probe=probe, layer=layer, labels=labels, weight=head)


def timed(command: str, run: Path) -> float:
    with TemporaryDirectory() as folder, chdir(folder), redirect_stdout(io.StringIO()):
        os.environ["PENULT_CACHE_DIR"] = f"{folder}/cache"
        os.symlink(run, "twin.zarr")
        start = time.process_time()
        with redirect_stderr(io.StringIO()) as notes:
            try:
                penult([*command.split(), str(run), *COMMANDS[command].split()])
            except SystemExit as stop:
                status = stop.code
        seconds = time.process_time() - start
    # A command may refuse a shape that is past one of its stated limits.
    print(f"{run.stem}: {command} {seconds:.2f}", *notes.getvalue().splitlines()[-1:] * bool(status), file=sys.stderr)
    return seconds


def time_commands(work: Path, shape: Shape) -> dict[str, float]:
    if not (run := work / f"{'-'.join(map(str, shape))}.zarr").joinpath("series").exists():
        record(run, shape)
    return {command: timed(command, run) for command in COMMANDS}


def summary(name: str, shape: Shape, seconds: dict[str, float]) -> dict[str, object]:
    first, second, *_ = sorted(seconds, key=seconds.__getitem__, reverse=True)
    return {
        "Shape": name if name == "usual" else f"many {name}",
        "Steps x layers x rows x units, classes": " x ".join(f"{n:,}" for n in shape[:4]) + f", {shape.classes:,}",
        "Median command, s": median(seconds.values()),
        "Slowest, s": f"{first} {seconds[first]:.2g}",
        "Next, s": f"{second} {seconds[second]:.2g}",
        "All together, s": sum(seconds.values()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path, help="where to keep 200 MB of runs")
    parser.add_argument("--shrink", type=int, default=1, help="divide each shape's long side by this")
    parser.add_argument("--each", action="store_true", help="print every command's time")
    parser.add_argument("--only", action="append", choices=SHAPES, help="time only this shape")
    options = parser.parse_args()
    work, shapes = options.work.absolute(), {name: SHAPES[name] for name in options.only or SHAPES}
    for side in shapes.keys() & Shape._fields:
        shapes[side] = shapes[side]._replace(**{side: getattr(shapes[side], side) // options.shrink})
    time_commands(work, Shape(6, 2, 300, 20))  # pays for imports and compiling
    with one_blas_thread():  # BLAS's idle threads spin, which would count as work
        times = {name: time_commands(work, shape) for name, shape in shapes.items()}
    if options.each:
        show({"CPU-seconds": each} | {name: times[name][each] for name in times} for each in COMMANDS)
    else:
        show(summary(name, shapes[name], times[name]) for name in times)


if __name__ == "__main__":
    main()
