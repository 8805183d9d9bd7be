"""Times the embeddings beside their peers, on the runs that embeddings_data.py writes.

python benchmarks/embeddings.py FOLDER CASE... [--methods tsne,mds] [--no-peers]

Penult always starts from an empty result cache, and its times include its quality scores unless a line says otherwise.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from embeddings_peers import NEIGHBOURS, peer_embedding
from scipy.spatial import procrustes
from sklearn.neighbors import NearestNeighbors

from penult.analyze import embed, trajectory
from penult.analyze.embedding import METHODS
from penult.store import create_run, open_run

PENULT = [sys.executable, "-m", "penult.cli"]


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
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PENULT_CACHE_DIR"] = folder
        yield Path(folder)


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """The best of three runs if they are quick, else one."""
    times: list[float] = []
    while len(times) < 3 and sum(times) < 1.2:
        with empty_cache():
            start = time.perf_counter()
            result = work()
            times.append(time.perf_counter() - start)
    return min(times), result


class Benchmark:
    def __init__(self, folder: Path, methods: list[str], peers: bool) -> None:
        self.folder, self.methods, self.peers = folder, methods, peers

    def data(self, network: str, index: int = -1, probe: str = "train") -> tuple[np.ndarray, np.ndarray]:
        run = open_run(self.folder / f"{network}.zarr")
        return run.activations(run.steps_with(probe)[index], probe)[:], run.labels(probe)

    def compare(self, name: str, data: np.ndarray, ours: Callable[[], Any], peer: Callable[[], Any]) -> None:
        seconds, coords = timed(ours)
        line = f"{name:44} penult {seconds:7.3f} s, recall {recall(data, coords):.3f}"
        if self.peers:
            peer_seconds, coords = timed(peer)
            line += f" | peer {peer_seconds:7.3f} s, recall {recall(data, coords):.3f} | {peer_seconds / seconds:.1f}x"
        print(line, flush=True)

    def in_memory(self, name: str, data: np.ndarray, labels: np.ndarray, methods: list[str]) -> None:
        for method in filter(self.methods.__contains__, methods):
            # Imports and compiling happen here, on both sides. `process` times them.
            with empty_cache():
                embed(data[:300], method, labels=labels[:300])
            if self.peers:
                rows = len(data) if method == "umap" else 100  # umap-learn compiles other code for large input
                peer_embedding(method, data[: min(rows, 5_000)], labels[:rows])
            # Scoring would take many times longer than a linear method, and no peer does it.
            scored = not METHODS[method].streams
            self.compare(
                f"{method}{'' if scored else ' (unscored)'}, {name} {len(data)} x {data.shape[1]}",
                data,
                lambda: embed(data, method, labels=labels, quality=scored).coords,  # noqa: B023
                partial(peer_embedding, method, data, labels),
            )

    def main(self) -> None:
        data, labels = self.data("mlp")
        self.in_memory("MLP", data, labels, self.methods)
        if "mds" in self.methods:
            peer = partial(peer_embedding, "mds-random-start", data, labels)
            self.compare("mds, the peer from a random start", data, lambda: embed(data, "mds").coords, peer)

    def wide(self) -> None:
        for network in "cnn", "transformer":
            for index, age in (0, "early"), (-1, "late"):
                data, labels = self.data(network, index)
                self.in_memory(f"{age} {network}", data[:3_000], labels[:3_000], self.methods)

    def large(self) -> None:
        data, labels = self.data("mlp", probe="train-all")
        self.in_memory("MLP", data[:20_000], labels[:20_000], ["lle", "spectral"])
        self.in_memory("MLP", data, labels, ["tsne"])

    def disk(self) -> None:
        from sklearn.decomposition import PCA, IncrementalPCA

        data = self.data("cnn", probe="train-all")[0][:50_000]
        exact = PCA(2, svd_solver="full").fit_transform(data.astype(float))
        with tempfile.TemporaryDirectory() as folder:
            with create_run(path := Path(folder, "run.zarr")) as writer:
                writer.add(1, data)
            stored = open_run(path).activations(1)

            def incremental() -> np.ndarray:
                solver, size = IncrementalPCA(2), 5 * data.shape[1]  # its own default size of batch
                for start in range(0, len(data), size):
                    solver.partial_fit(stored[start : start + size])
                return np.concatenate([solver.transform(block) for block in stored.blocks()])

            for name, work in {
                "pca from disk, 50000 x 512 (unscored)": lambda: embed(path, quality=False).coords,
                "pca from disk, 50000 x 512": lambda: embed(path).coords,
                **({"IncrementalPCA": incremental} if self.peers else {}),
            }.items():
                seconds, coords = timed(work)
                error = np.abs(np.abs(coords) - np.abs(exact)).max() / exact.std()
                print(f"{name:44} {seconds:7.3f} s, largest error {error:.1e} of a standard deviation", flush=True)

    def trajectories(self) -> None:
        run = open_run(self.folder / "mlp.zarr")
        steps = [run.activations(step)[:] for step in run.steps]
        for method in self.methods:
            with empty_cache():
                embed(steps[0][:300], method, labels=run.labels()[:300])
            seconds, result = timed(partial(trajectory, run, method))
            print(
                f"{method + ' trajectory, 30 steps':44} {describe(seconds, steps[-3:], result.coords[-3:])}", flush=True
            )
            if self.peers and method == "tsne":
                seconds, frames = timed(lambda: [peer_embedding("tsne", data, run.labels()) for data in steps[-3:]])
                print(f"{'openTSNE on the last 3 steps only':44} {describe(seconds, steps[-3:], frames)}", flush=True)

    def aligned(self) -> None:
        run = open_run(self.folder / "mlp.zarr")
        steps = [run.activations(step)[:2_000] for step in run.steps[-8:]]
        with empty_cache():
            embed(steps[0][:300], "umap")
        seconds, result = timed(partial(trajectory, steps, "umap"))
        print(f"{'umap trajectory, 8 steps of 2000 rows':44} {describe(seconds, steps, result.coords)}", flush=True)
        if self.peers:
            from umap import AlignedUMAP

            def fit(slices: list[np.ndarray]) -> list[np.ndarray]:
                same_rows = {row: row for row in range(len(slices[0]))}
                return list(AlignedUMAP().fit(slices, relations=[same_rows] * (len(slices) - 1)).embeddings_)

            compiling, _ = timed(lambda: fit([data[:100] for data in steps[:3]]))
            print(f"AlignedUMAP's compiling, not counted: {compiling:.0f} s")
            seconds, frames = timed(partial(fit, steps))
            print(f"{'AlignedUMAP':44} {describe(seconds, steps, frames)}", flush=True)

    def process(self) -> None:
        """Whole processes, with compiled code already on disk on both sides."""
        all_data, labels = self.data("mlp")
        with tempfile.TemporaryDirectory() as folder:
            given, made = Path(folder, "given.npz"), Path(folder, "made.npz")

            def run(*command: Any, **environment: str) -> np.ndarray:
                subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)
                return np.load(made)["coords"]

            for method in self.methods:
                ours = partial(run, *PENULT, "embed", given, "-m", method, "-o", made)
                peer = partial(
                    run, sys.executable, Path(__file__).with_name("embeddings_peers.py"), method, given, made
                )
                for rows in (500, 5_000) if method == "umap" else (500,):
                    np.savez(given, activations=all_data[:rows], labels=labels[:rows])
                    self.compare(f"{method}, whole process, {rows} rows", all_data[:rows], ours, peer)
                if method in ("tsne", "umap"):
                    first, _ = timed(partial(ours, NUMBA_CACHE_DIR=str(Path(folder, method))))
                    print(f"{method}, the same on first use, with compiling: {first:.1f} s", flush=True)

    def memory(self) -> None:
        for method in self.methods:
            with empty_cache() as folder:
                options = ["--probe", "train-all", "-m", method, "-o", folder / "made.npz"]
                start = time.perf_counter()
                child = subprocess.Popen(
                    [*PENULT, "embed", self.folder / "cnn.zarr", *options], stderr=subprocess.DEVNULL
                )
                gigabytes = os.wait4(child.pid, 0)[2].ru_maxrss * 1024 / 1e9
                seconds, scored = time.perf_counter() - start, np.load(folder / "made.npz")["recall"]
            print(
                f"{method + ', 60000 x 512':44} {seconds:5.1f} s, {gigabytes:.2f} GB, recall {scored:.3f}",
                flush=True,
            )


def describe(seconds: float, steps: list[np.ndarray], frames: Any) -> str:
    kept = np.mean([recall(data, coords) for data, coords in zip(steps, frames, strict=True)])
    disparity = np.mean([procrustes(before, after)[2] for before, after in itertools.pairwise(frames)])
    return f"{seconds:7.2f} s; last {len(steps)} frames: recall {kept:.3f}, disparity {disparity:.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    cases = ["main", "wide", "large", "disk", "trajectories", "aligned", "process", "memory"]
    parser.add_argument("cases", nargs="+", choices=cases)
    parser.add_argument("--methods", default=",".join(METHODS))
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    benchmark = Benchmark(arguments.folder, arguments.methods.split(","), not arguments.no_peers)
    for case in arguments.cases:
        getattr(benchmark, case)()


if __name__ == "__main__":
    main()
