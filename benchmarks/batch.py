"""`penult batch` on two workers, beside a loop that calls the same analyses for one run after another.

    python -m benchmarks.batch WORK [--shrink N]

Every time starts from an empty result cache, with the runs in the page cache. Dask's scheduler and workers are
processes on loopback, which share the machine's cores with the client and are started before the clock.
"""

import argparse
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.tables import show
from benchmarks.timing import run_python
from penult.store import find_runs, open_run, verify
from tests.service.batch.archives import record
from tests.service.batch.clusters import cluster_in

WORKERS = 2
FEW_METRICS = "vovu,diversity,rankme"

_BATCH = """
import sys, time
from penult.service import run_batch
root, output, metrics, where = sys.argv[1:]
where = {"workers": int(where)} if where.isdecimal() else {"scheduler": where}
start = time.perf_counter()
done = run_batch(root, output, metrics=None if metrics == "all" else metrics.split(","), **where)
assert not done.problems, done.problems
print(time.perf_counter() - start)
"""

# The first run is left out of the time, since it pays for the imports.
_LOOP = """
import sys, time
from penult.analyze import best_step, correlate, metrics
from penult.store import find_runs, open_run
first, root, names = sys.argv[1:]
names = None if names == "all" else names.split(",")
def analyse(address):
    start, run = time.perf_counter(), open_run(address)
    scores = [name for name, info in run.series_info.items() if info.role != "test"]  # as a batch correlates them
    measured = metrics(run, names).dropna(axis="columns", how="all")
    correlate(run, signals=[*measured, *scores]), best_step(run)
    return time.perf_counter() - start
analyse(first)
print(sum(map(analyse, find_runs(root).values())))
"""


@contextmanager
def afresh(work: Path) -> Iterator[Path]:
    """An empty folder, which also holds the result cache."""
    with tempfile.TemporaryDirectory(dir=work) as folder:
        os.environ["PENULT_CACHE_DIR"] = f"{folder}/cache"
        yield Path(folder)


def batch(root: Path, scratch: Path, metrics: str, where: int | str) -> float:
    """The time of the call, which includes the start of its local workers."""
    return float(run_python(_BATCH, root, scratch / "results", metrics, where).output)


def archive(folder: Path, seeds: range, **shape: Any) -> Path:
    if not (ready := folder / ".ready").exists():
        for seed in seeds:
            record(folder / f"{seed:04}.zarr", seed, **shape)
        ready.touch()
    for address in find_runs(folder).values():
        verify(address)  # into the page cache, or the first contender alone would wait for the disk
    return folder


def race(title: str, root: Path, metrics: str, work: Path) -> dict[str, object]:
    first = archive(work / "first", range(1), steps=range(1, 11), rows=250, units=32)
    megabytes = sum(open_run(address).nbytes for address in find_runs(root).values()) / 1e6
    with afresh(work):
        loop = float(run_python(_LOOP, next(first.glob("*.zarr")), root, metrics).output)
    with afresh(work) as scratch:
        local = batch(root, scratch, metrics, WORKERS)
        with afresh(work):
            again = batch(root, scratch, metrics, WORKERS)
    with afresh(work) as scratch, cluster_in(scratch, WORKERS) as cluster:
        on_dask = batch(root, scratch, metrics, cluster.file)
    return {
        "Archive": title,
        "Batch, s (on Dask)": f"{local:.1f} ({on_dask:.1f})",
        "Loop, s": loop,
        "Ratio": loop / local,
        "Rerun, s": again,
        "MB/s a worker": megabytes / local / WORKERS,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path, help="where to keep 1 GB of runs")
    parser.add_argument("--shrink", type=int, default=1, help="divide the sizes by this, for a trial")
    options = parser.parse_args()
    work, shrink = options.work.absolute(), options.shrink
    table = []
    for runs, steps, rows, units, metrics in [
        (200 // shrink, 10, 250, 32, FEW_METRICS),
        (2, 10, 5000 // shrink, 512, "all"),
        (2, 8, 50_000 // shrink, 256, FEW_METRICS),
    ]:
        folder = work / f"{runs}-{steps}-{rows}-{units}"
        root = archive(folder, range(runs), steps=range(1, steps + 1), rows=rows, units=units)
        title = f"{runs} runs of {steps} steps of {rows:,} x {units}, {'all' if metrics == 'all' else 'three'} metrics"
        table.append(race(title, root, metrics, work))
    show(table)


if __name__ == "__main__":
    main()
