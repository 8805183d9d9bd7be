"""`penult batch`: two workers beside one, many small runs beside a plain loop, reruns, and ten times the runs.

    python -m benchmarks.batch WORK runs|workers [--prepare] [--shrink N]

Every time starts from an empty result cache, with the runs in the page cache. Dask's scheduler and workers are
processes on loopback. They share the machine's cores with the client, and their start is timed apart.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.tables import show
from benchmarks.timing import run_python
from penult.store import find_runs, verify
from tests.service.batch.archives import record
from tests.service.batch.clusters import cluster_in

FEW_METRICS = "vovu,diversity,rankme"

_BATCH = """
import resource, sys, time
from penult.service import run_batch
root, output, metrics, where = sys.argv[1:]
where = {"workers": int(where)} if where.isdecimal() else {"scheduler": where}
start = time.perf_counter()
done = run_batch(root, output, metrics=None if metrics == "all" else metrics.split(","), **where)
assert not done.problems, done.problems
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)
"""

# The first run is left out of the time, since it pays for the imports.
_LOOP = """
import os, sys, time
os.environ.update(PENULT_THREADS="1", OPENBLAS_NUM_THREADS="1")
from penult.analyze import best_step, correlate, metrics
from penult.store import find_runs, open_run
first, root, names = sys.argv[1], sys.argv[2], sys.argv[3].split(",")
def analyse(address):
    start, run = time.perf_counter(), open_run(address)
    scores = [name for name, info in run.series_info.items() if info.role != "test"]  # as a batch correlates them
    metrics(run, names), correlate(run, signals=[*names, *scores]), best_step(run)
    return time.perf_counter() - start
analyse(first)
print(sum(map(analyse, find_runs(root).values())))
"""


class Timed(NamedTuple):
    seconds: float  # of the whole process
    call_seconds: float  # of run_batch alone, with the start of its local workers
    client_megabytes: float
    worker_megabytes: float


@contextmanager
def afresh(work: Path) -> Iterator[Path]:
    """An empty folder, which also holds the result cache."""
    with tempfile.TemporaryDirectory(dir=work) as folder:
        os.environ["PENULT_CACHE_DIR"] = f"{folder}/cache"
        yield Path(folder)


def batch(root: Path, scratch: Path, metrics: str, where: int | str) -> Timed:
    done = run_python(_BATCH, root, scratch / "results", metrics, where)
    inside, worker = map(float, done.output.split())
    print(f"{root.name}, {where}: {done.seconds:.1f} s", file=sys.stderr)
    return Timed(done.seconds, inside, done.peak_megabytes, worker)


def on_dask(root: Path, work: Path, metrics: str, workers: int) -> tuple[Timed, float]:
    """Also the time that the cluster took to start."""
    with afresh(work) as scratch:
        start = time.perf_counter()
        with cluster_in(scratch, workers) as cluster:
            started = time.perf_counter() - start
            return batch(root, scratch, metrics, cluster.file), started


def archive(folder: Path, seeds: range, **shape: Any) -> Path:
    if not (ready := folder / ".ready").exists():
        for seed in seeds:
            record(folder / f"{seed:04}.zarr", seed, **shape)
        ready.touch()
    for address in find_runs(folder).values():
        verify(address)  # into the page cache, or the first contender alone would wait for the disk
    return folder


def small_runs(work: Path, shrink: int, prepare: bool) -> None:
    count = 1000 // shrink
    shape = {"steps": range(1, 11), "rows": 250, "units": 32}
    root = work / f"small-{count}"
    tenth = archive(root / "tenth", range(count // 10), **shape)
    archive(root / "rest", range(count // 10, count), **shape)
    first = archive(work / "first", range(count, count + 1), **shape)
    if prepare:
        return
    with afresh(work):
        summed = float(run_python(_LOOP, next(first.glob("*.zarr")), root, FEW_METRICS).output)
    with afresh(work) as scratch:
        fewer = batch(tenth, scratch, FEW_METRICS, 1)
    with afresh(work) as scratch:
        one = batch(root, scratch, FEW_METRICS, 1)
        with afresh(work):
            again = batch(root, scratch, FEW_METRICS, 1)
    times = {"Batch, one worker": one, "Rerun, with an empty result cache": again}
    times["Batch, one Dask worker"] = on_dask(root, work, FEW_METRICS, 1)[0]
    rows = [
        {"Job": name, "Seconds": t.seconds, "Of which imports": t.seconds - t.call_seconds, "Ratio": t.seconds / summed}
        for name, t in times.items()
    ]
    title = f"{count:,} runs of 10 steps of 250 x 32, with {FEW_METRICS}, correlations and verdicts"
    show([{"Job": "Summed analysis time, in a warm loop", "Seconds": summed}, *rows], title)
    rows = [
        {"Runs": runs, "Seconds": t.seconds, "Ratio": t.seconds / fewer.seconds}
        | {"Client, MB": t.client_megabytes, "Worker, MB": t.worker_megabytes}
        for runs, t in ((count // 10, fewer), (count, one))
    ]
    show(rows, "Ten times the runs, on one worker")


def two_workers(work: Path, shrink: int, prepare: bool) -> None:
    rows, steps = 1_000_000 // shrink, 30 // shrink
    usual = archive(work / f"usual-{steps}", range(2), steps=range(1, steps + 1), rows=5000, units=512)
    huge = archive(work / f"huge-{rows}", range(1), steps=[1, 2], rows=rows, units=256)
    if prepare:
        return
    jobs = [
        (f"2 runs of {steps} steps of 5,000 x 512, all metrics", usual, "all", 2 * steps * 5000 * 512 * 4),
        (f"2 steps of {rows:,} x 256, {FEW_METRICS}", huge, FEW_METRICS, 2 * rows * 256 * 4),
    ]
    table = []
    for title, root, metrics, size in jobs:
        for place in ("processes", "Dask"):
            times, started = [], {}
            for workers in (1, 2):
                if place == "Dask":
                    timed, started["Cluster start, s"] = on_dask(root, work, metrics, workers)
                else:
                    with afresh(work) as scratch:
                        timed = batch(root, scratch, metrics, workers)
                times.append(timed)
            one, two = times
            table.append(
                {"Archive": title, "Workers": place, "One, s": one.seconds, "Two, s": two.seconds}
                | {
                    "Speed-up": one.seconds / two.seconds,
                    "Without imports": one.call_seconds / two.call_seconds,
                }
                | {"MB/s a worker": size / 1e6 / two.call_seconds / 2, **started}
            )
    show(table, "Two single-threaded workers beside one")


def main() -> None:
    parts = {"runs": small_runs, "workers": two_workers}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path, help="where to keep up to 4 GB of runs")
    parser.add_argument("part", choices=parts)
    parser.add_argument("--prepare", action="store_true", help="only write the runs")
    parser.add_argument("--shrink", type=int, default=1, help="divide the sizes by this, for a trial")
    options = parser.parse_args()
    parts[options.part](options.work.absolute(), options.shrink, options.prepare)


if __name__ == "__main__":
    main()
