"""Times the embeddings beside their peers, on the activations of a Fashion-MNIST network.

python -m benchmarks.embeddings.speed FOLDER neighbourhoods|others [--most-rows N]

Each contender has a process of its own. It first embeds a few other rows, which is its start-up: imports, and
compiling or loading compiled code. Penult's result cache is empty, and it scores no picture, as no peer does.
"""

import argparse
import math
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

from benchmarks.embeddings.peers import NEIGHBOURS, Contender, peers
from benchmarks.tables import show
from benchmarks.timing import run_python

_QUICK_SECONDS = 3  # work is repeated for this long, and its best time counts
_OTHERS = "pca", "svd", "random-projection", "spectral", "random-trees", "lle", "modified-lle", "isomap", "nca", "mds"
_SMALL_JOB = """
import sys, numpy
from benchmarks.embeddings.speed import penult
penult(sys.argv[1], numpy.random.rand(300, 9), None)
"""


class Timing(NamedTuple):
    seconds: float
    start_up: float
    peak_megabytes: float
    coords: np.ndarray


def penult(method: str, data: np.ndarray, labels: np.ndarray) -> np.ndarray:
    from penult.analyze import embed, trajectory

    with tempfile.TemporaryDirectory() as empty, patch.dict(os.environ, PENULT_CACHE_DIR=empty):
        function = trajectory if data.ndim == 3 else embed
        return function(data, method, labels=labels if method == "nca" else None, quality=False).coords


def each_step(contender: Contender, steps: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.stack([contender(data, labels) for data in steps])


def load(folder: Path, file: str, rows: int) -> np.ndarray:
    return np.array(np.load(folder / file, mmap_mode="r")[..., :rows, :])


def measure(contender: Contender, folder: Path, file: str, rows: int, warm_rows: int, limit: int) -> Timing:
    data, labels = load(folder, file, rows), np.load(folder / "labels.npy")[:rows]
    start = time.perf_counter()
    contender(np.ascontiguousarray(data[:1, :warm_rows] if data.ndim == 3 else data[:warm_rows]), labels[:warm_rows])
    start_up, times = time.perf_counter() - start, []
    while sum(times) < _QUICK_SECONDS and len(times) < 5:
        signal.alarm(limit)
        start = time.perf_counter()
        coords = contender(data, labels)
        times.append(time.perf_counter() - start)
        signal.alarm(0)
    for worker in multiprocessing.active_children():  # joblib's, which would idle for five minutes
        worker.terminate()
    return Timing(min(times), start_up, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6, coords)


def in_a_process(contender: Contender, *arguments: object) -> Timing:
    # The fork server is small, and a child's peak memory starts from its parent's.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(measure, contender, *arguments).result()


def recall(data: np.ndarray, coords: np.ndarray) -> float:
    """Independent of Penult's own score: scikit-learn's exact neighbours of up to 5,000 evenly spaced rows."""
    from sklearn.neighbors import NearestNeighbors

    rows = slice(None, None, -(-len(data) // 5_000))
    near, shown = (
        NearestNeighbors(n_neighbors=NEIGHBOURS + 1).fit(each).kneighbors(each[rows])[1][:, 1:]
        for each in (data, coords)
    )
    return float((near[:, :, None] == shown[:, None, :]).any(axis=2).mean())


def race(work: str, method: str, folder: Path, file: str, rows: int, rivals: dict[str, Contender]) -> dict[str, object]:
    # From 4,096 rows, umap-learn compiles other loops.
    job = folder, file, rows, min(rows, 4_200) if method == "umap" else 300
    ours, finished = in_a_process(partial(penult, method), *job, 0), {}
    for name, rival in rivals.items():
        limit = math.ceil(min((timing.seconds for timing in finished.values()), default=0))
        try:
            finished[name] = in_a_process(rival, *job, limit)
        except BrokenProcessPool:
            if not limit:
                raise
        print(work, name, finished[name][:3] if name in finished else f"stopped after {limit} s", file=sys.stderr)
    name, peer = min(finished.items(), key=lambda item: item[1].seconds)
    data = load(folder, file, rows)
    last = -1 if data.ndim == 3 else ...
    recalls = [recall(data[last], each.coords[last]) for each in (ours, peer)]
    return {
        "Work": work,
        "Penult, s": ours.seconds,
        "Fastest peer": name,
        "Ratio": peer.seconds / ours.seconds,
        "Recall": f"{recalls[0]:.3f} ({recalls[1]:.3f})",
        "Start-up, s": f"{ours.start_up:.1f} ({peer.start_up:.1f})",
        "Peak MB": f"{ours.peak_megabytes:,.0f} ({peer.peak_megabytes:,.0f})",
    }


def neighbourhoods(folder: Path, most_rows: int) -> Iterator[dict[str, object]]:
    few = min(5_000, most_rows)
    for method, title in ("tsne", "t-SNE"), ("umap", "UMAP"):
        with tempfile.TemporaryDirectory() as empty, patch.dict(os.environ, NUMBA_CACHE_DIR=empty):
            compiling = run_python(_SMALL_JOB, method).seconds
        run_python(_SMALL_JOB, method)  # leaves the compiled code in its usual place
        sizes = sorted({few, min(60_000, most_rows), most_rows})
        races = [
            race(f"{title}, {rows:,} rows", method, folder, "last.npy", rows, peers(method, rows)) for rows in sizes
        ]
        yield from races
        fastest = str(races[0]["Fastest peer"])
        # Its pictures are not even aligned. AlignedUMAP is far slower.
        rival = {f"{fastest}, on each": partial(each_step, peers(method, few)[fastest])}
        yield race(f"{title}, 10 steps of {few:,}", method, folder, "steps.npy", few, rival)
        yield {"Work": f"{title}, first use, compiling", "Start-up, s": f"{compiling:.1f}"}


def others(folder: Path, most_rows: int) -> Iterator[dict[str, object]]:
    rows = min(5_000, most_rows)
    for method in _OTHERS:
        row = race(f"`{method}`", method, folder, "last.npy", rows, peers(method, rows))
        yield {name: value for name, value in row.items() if name not in ("Fastest peer", "Peak MB")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("job", choices=["neighbourhoods", "others"])
    parser.add_argument("--most-rows", type=int, default=1_000_000, help="Fewer rows, for a quick look.")
    arguments = parser.parse_args()
    if not (arguments.folder / "last.npy").exists():
        from benchmarks.embeddings.data import record

        record(arguments.folder, 1_000_000)
    show({"neighbourhoods": neighbourhoods, "others": others}[arguments.job](arguments.folder, arguments.most_rows))


if __name__ == "__main__":
    main()
