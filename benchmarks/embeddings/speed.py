"""Times the embeddings beside their peers, on the activations of three small Fashion-MNIST networks.

python -m benchmarks.embeddings.speed FOLDER CASE... [--methods tsne,mds] [--max-rows N] [--data DIR]

The networks are trained into FOLDER on first use. Penult always starts from an empty result cache. No peer scores its
picture, so Penult's scoring is timed apart, except in whole processes, which count everything.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from scipy.spatial import procrustes
from sklearn.decomposition import PCA, IncrementalPCA
from sklearn.neighbors import NearestNeighbors

from benchmarks.embeddings.peers import NEIGHBOURS, aligned_umap, peer_embedding
from benchmarks.tables import show
from benchmarks.timing import run_penult
from penult.analyze import embed, trajectory
from penult.analyze.embedding import METHODS
from penult.store import Run, create_run, open_run

Row = dict[str, object]
CASES = "main", "wide", "large", "disk", "trajectories", "aligned", "adam", "process", "memory"
WIDE_ROWS, LATE_FRAMES = 2_000, 3
PEERS = "benchmarks.embeddings.peers"


def recall(data: np.ndarray, coords: np.ndarray) -> float:
    """Independent of Penult's own score: scikit-learn's neighbours of up to 5,000 evenly spaced rows."""
    rows = slice(None, None, -(-len(data) // 5_000))
    near, shown = (
        NearestNeighbors(n_neighbors=NEIGHBOURS + 1).fit(each).kneighbors(each[rows])[1][:, 1:]
        for each in (data, coords)
    )
    return float((near[:, :, None] == shown[:, None, :]).any(axis=2).mean())


@contextmanager
def empty_cache() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, PENULT_CACHE_DIR=folder):
        yield Path(folder)


def timed(*stages: Callable[[], Any]) -> tuple[list[float], Any]:
    """Each stage's time, from one empty cache, and the last one's result. Quick work is the best of up to five runs."""
    runs: list[list[float]] = []
    while len(runs) < 5 and np.sum(runs) < 0.6:
        with empty_cache():
            marks = [time.perf_counter()]
            for stage in stages:
                result = stage()
                marks.append(time.perf_counter())
        runs.append(np.diff(marks).tolist())
    return np.min(runs, axis=0).tolist(), result


def then_scored(function: Callable[..., Any], *arguments: Any, **options: Any) -> list[Callable[[], np.ndarray]]:
    """Two stages for `timed`. The second finds the picture in the cache, and only scores it."""
    return [lambda scored=scored: function(*arguments, quality=scored, **options).coords for scored in (False, True)]


def compare(data: np.ndarray, ours: Sequence[Callable[[], np.ndarray]], peer: Callable[[], np.ndarray]) -> Row:
    (seconds, *scoring), coords = timed(*ours)
    (peer_seconds,), peer_coords = timed(peer)
    row: Row = {"Penult s": seconds, "Peer s": peer_seconds, "Ratio": peer_seconds / seconds}
    row |= {"Ratio with scoring": peer_seconds / (seconds + scoring[0])} if scoring else {}
    row |= {"Recall": recall(data, coords), "Peer's recall": recall(data, peer_coords)}
    print(row, file=sys.stderr)
    return row


def whole_process(method: str, peer: str, data: np.ndarray, labels: np.ndarray) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        given, made = Path(folder, "given.npz"), Path(folder, "made.npz")
        np.savez(given, activations=data, labels=labels)

        def ours() -> np.ndarray:
            run_penult("embed", given, "-m", method, "-o", made)
            return np.load(made)["coords"]

        def theirs() -> np.ndarray:
            subprocess.run([sys.executable, "-m", PEERS, peer, given, made], check=True, capture_output=True)
            return np.load(made)["coords"]

        first_use = {}
        if method in ("tsne", "umap"):
            timed(ours)  # leaves the compiled code in its usual place
            with patch.dict(os.environ, NUMBA_CACHE_DIR=folder):
                first_use = {"Penult's first use, compiling, s": timed(ours)[0][0]}
        return compare(data, [ours], theirs) | first_use


def frames_row(name: str, seconds: float, steps: Sequence[np.ndarray], frames: Sequence[np.ndarray]) -> Row:
    """Recall and Procrustes disparity are means over the last few frames."""
    steps, frames = steps[-LATE_FRAMES:], frames[-LATE_FRAMES:]
    return {
        "Trajectory": name,
        "Seconds": seconds,
        "Late recall": float(np.mean(list(map(recall, steps, frames)))),
        "Late disparity": float(np.mean([procrustes(*pair)[2] for pair in itertools.pairwise(frames)])),
    }


@cache
def warm_up(method: str, rows: int) -> None:
    """Imports and compiling happen here, on both sides. The case `process` counts them."""
    data = np.random.default_rng(0).standard_normal((rows, 20), np.float32)
    with empty_cache():
        embed(data[:100], method, labels=np.arange(100) % 3)
    if method == "tsne":
        import openTSNE  # noqa: F401
    else:
        peer_embedding(method, data, np.arange(rows) % 3)


@dataclass
class Benchmark:
    folder: Path
    data_folder: Path | None
    methods: list[str]
    max_rows: int

    def run(self, network: str) -> Run:
        if not (path := self.folder / f"{network}.zarr").exists():
            from benchmarks.embeddings.data import record

            record(network, path, self.data_folder)
        return open_run(path)

    def data(self, network: str, rows: int, index: int = -1) -> tuple[np.ndarray, np.ndarray]:
        run, probe, rows = self.run(network), "train" if rows <= 5_000 else "train-all", min(rows, self.max_rows)
        return run.activations(run.steps_with(probe)[index], probe)[:rows], run.labels(probe)[:rows]

    def in_memory(self, data: np.ndarray, labels: np.ndarray, among: Sequence[str] = tuple(METHODS)) -> Iterator[Row]:
        for method in filter(among.__contains__, self.methods):
            # From 4,096 rows, umap-learn compiles a different search for neighbours.
            warm_up(method, 4_096 if method == "umap" and len(data) >= 4_096 else 100)
            ours, peer = then_scored(embed, data, method, labels=labels), partial(peer_embedding, method, data, labels)
            yield {"Method": method, **compare(data, ours, peer)}

    def main(self) -> None:
        data, labels = self.data("mlp", 5_000)
        show(self.in_memory(data, labels), f"An MLP's activations, {_shape(data)}, in memory")

    def wide(self) -> None:
        for network, (index, age) in itertools.product(["cnn", "transformer"], [(0, "first"), (-1, "last")]):
            data, labels = self.data(network, WIDE_ROWS, index)
            name = "CNN" if network == "cnn" else network
            show(self.in_memory(data, labels), f"A {name}'s activations after the {age} epoch, {_shape(data)}")

    def large(self) -> None:
        rows = []
        for count, among in (20_000, ["lle", "spectral"]), (60_000, ["tsne"]):
            data, labels = self.data("mlp", count)
            rows += [{"Rows": f"{len(data):,}", **row} for row in self.in_memory(data, labels, among)]
        show(rows, "More rows of the MLP")

    def disk(self) -> None:
        data = self.data("cnn", 50_000)[0]
        exact = PCA(2, svd_solver="covariance_eigh").fit_transform(data.astype(float))
        with tempfile.TemporaryDirectory() as folder:
            with create_run(path := Path(folder, "run.zarr")) as writer:
                writer.add(1, data)
            stored = open_run(path).activations(1)

            def incremental() -> np.ndarray:
                solver, size = IncrementalPCA(2), 5 * data.shape[1]  # its own default size of batch
                for start in range(0, len(data), size):
                    solver.partial_fit(stored[start : start + size])
                return np.concatenate([solver.transform(block) for block in stored.blocks()])

            results = {
                "IncrementalPCA": timed(incremental),
                "Penult": timed(lambda: embed(path, quality=False).coords),
                "Penult, with scoring": timed(lambda: embed(path).coords),
            }
        rows = [
            {
                "Tool": name,
                "Seconds": seconds,
                "Ratio": results["IncrementalPCA"][0][0] / seconds,
                "Largest error, in standard deviations": float(np.abs(abs(coords) - abs(exact)).max() / exact.std()),
            }
            for name, ((seconds,), coords) in results.items()
        ]
        show(rows, f"PCA from disk, {_shape(data)}")

    def against_frames(self, method: str, steps: list[np.ndarray], peer: Row) -> None:
        warm_up(method, 100)
        (seconds, scoring), frames = timed(*then_scored(trajectory, steps, method))
        ratios = {"Ratio": peer["Seconds"] / seconds, "Ratio with scoring": peer["Seconds"] / (seconds + scoring)}
        title = f"A {METHODS[method].title} trajectory of the MLP, {len(steps)} steps of {_shape(steps[0])}"
        show([peer, frames_row("Penult", seconds, steps, frames) | ratios], title)

    def trajectories(self) -> None:
        steps = [self.data("mlp", 5_000, index)[0] for index in range(30)]
        warm_up("tsne", 100)
        (seconds,), frames = timed(lambda: [peer_embedding("tsne", data, data) for data in steps[-LATE_FRAMES:]])
        name = f"openTSNE on each step, extrapolated from the last {LATE_FRAMES}"
        self.against_frames("tsne", steps, frames_row(name, seconds * len(steps) / LATE_FRAMES, steps, frames))

    def aligned(self) -> None:
        steps = [self.data("mlp", WIDE_ROWS, index)[0] for index in range(-8, 0)]
        (compiling,), _ = timed(partial(aligned_umap, [data[:100] for data in steps[:3]]))
        (seconds,), frames = timed(partial(aligned_umap, steps))
        name = f"AlignedUMAP, without {compiling:.0f} s of compiling"
        self.against_frames("umap", steps, frames_row(name, seconds, steps, frames))

    def adam(self) -> None:
        data, labels = self.data("mlp", 5_000)
        rows = []
        for peer, name in ("umap", "Default"), ("umap-adam", "Adam"):
            stages, theirs = then_scored(embed, data, "umap"), partial(peer_embedding, peer, data, labels)
            timed(*stages, theirs)  # both sides compile
            rows.append({"Peer's optimiser": name, "Timed": "In memory", **compare(data, stages, theirs)})
        rows.append({"Peer's optimiser": "Adam", "Timed": "Whole process", **whole_process("umap", peer, data, labels)})
        show(rows, f"UMAP beside both of umap-learn's optimisers, {_shape(data)}")

    def process(self) -> None:
        rows = []
        for method in self.methods:
            for count in (500, 5_000) if method == "umap" else (500,):
                data, labels = self.data("mlp", count)
                rows.append({"Method": method, "Rows": f"{len(data):,}", **whole_process(method, method, data, labels)})
        show(rows, "Whole processes, from an .npz file to an .npz file, with whatever compiled code each keeps on disk")

    def memory(self) -> None:
        rows, options = [], [self.run("cnn").address, "--probe", "train-all", "--max-rows", self.max_rows]
        for method in self.methods:
            with empty_cache() as folder:
                done = run_penult("embed", *options, "-m", method, "-o", folder / "made.npz")
                made = dict(np.load(folder / "made.npz"))
            scores = {"Recall": float(made["recall"]), "Trustworthiness": float(made["trustworthiness"])}
            rows.append({"Method": method, "Peak MB": done.peak_megabytes, **scores})
            print(rows[-1], file=sys.stderr)
        show(rows, f"Memory of `penult embed` on the CNN's activations, {len(made['coords']):,} x 512, with scoring")


def _shape(data: np.ndarray) -> str:
    return f"{len(data):,} x {data.shape[1]}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--methods", default=",".join(METHODS))
    parser.add_argument("--max-rows", type=int, default=60_000, help="Fewer rows in every case, for a quick look.")
    parser.add_argument("--data", type=Path, help="The folder of Fashion-MNIST's IDX files.")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    benchmark = Benchmark(arguments.folder, arguments.data, arguments.methods.split(","), arguments.max_rows)
    for case in arguments.cases:
        getattr(benchmark, case)()


if __name__ == "__main__":
    main()
