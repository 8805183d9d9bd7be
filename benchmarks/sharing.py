"""Making a copy to hand over, and reading a distant run, beside h5py and Zarr.

    python -m benchmarks.sharing WORK [--size small]

The copied run is the one that `benchmarks.interfaces` keeps beside WORK. The web server is that of the tests, on
loopback, and holds each answer back for 20 ms.
"""

import argparse
import multiprocessing
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import fsspec
import h5py
import numpy as np
import zarr
from obstore.store import HTTPStore

from benchmarks.interfaces import SIZES, recorded
from benchmarks.tables import show
from benchmarks.timing import best_times, run_penult
from penult.analyze import metrics
from penult.store import convert, create_run, open_run
from tests.store.remote.servers import WebServer

Row = dict[str, object]

STEPS, ROWS, UNITS = 30, 1000, 256
DELAY_SECONDS = 0.02
FORMATS = ("zarr", "h5")


def prepare(work: Path) -> None:
    random, labels = np.random.default_rng(0), np.arange(ROWS) % 10
    if not (work / "run.h5").exists():
        with create_run(work / "run.zarr", overwrite=True) as writer:
            for step in range(STEPS):
                weight = random.standard_normal((10, UNITS), np.float32)
                for probe in ("train", "test"):
                    values = random.standard_normal((ROWS, UNITS), np.float32).clip(0)
                    writer.add(step, values, labels=labels, weight=weight, probe=probe)
                writer.log(step, val_loss=(step - 12) ** 2)
        convert(work / "run.zarr", work / "run.h5")


def _row(work: str, ours: float, peers: dict[str, float]) -> Row:
    peer = min(peers, key=peers.__getitem__)
    return {
        "Work": work,
        "Penult, s": ours,
        "Fastest peer, s": f"{peer} {peers[peer]:.2g}",
        "Ratio": peers[peer] / ours,
    }


def copies(source: Path, work: Path) -> Iterator[Row]:
    run, group = open_run(source), zarr.open_group(source, mode="r")
    chunk_shapes = {path: array.chunk_shape for path, array in run.contents.arrays.items()}

    def with_h5py(target: Path, **codec: Any) -> None:
        with h5py.File(target, "w") as file:
            for path, chunks in chunk_shapes.items():
                file.create_dataset(path, data=group[path][:], chunks=chunks, **codec)

    def with_zarr(target: Path) -> None:
        copy = zarr.open_group(target, mode="w")
        for path, chunks in chunk_shapes.items():
            copy.create_array(path, data=group[path][:], chunks=chunks)

    def timed(copy: Callable[[Path], object], end: str, repeats: int) -> tuple[float, float]:
        """The best time, and the copy's size in MB."""
        times = []
        for _ in range(repeats):
            with TemporaryDirectory(dir=work) as folder:
                times += best_times({"": partial(copy, Path(folder) / f"copy.{end}")}, 1).values()
                size = sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())
        return min(times), size / 1e6

    peers = {"h5": ("h5py, gzip 1", partial(with_h5py, compression=1)), "zarr": ("zarr, zstd", with_zarr)}
    for end, (name, peer) in peers.items():
        ours, size = timed(lambda target: convert(source, target, share=True), end, 3)
        command, _ = timed(lambda target: run_penult("convert", source, target, "--share"), end, 3)
        theirs, their_size = timed(peer, end, 2)
        yield _row(f"Share {run.nbytes / 1e6:.0f} MB as .{end}", ours, {name: theirs}) | {
            "As a command, s": command,
            "MB (peer's)": f"{size:.0f} ({their_size:.0f})",
        }


def _serve_slowly(work: Path, addresses: Any) -> None:
    server = WebServer(work)
    server.fault = lambda request: time.sleep(DELAY_SECONDS)
    addresses.put(server.url)
    server.serve_forever()


def distant_reads(work: Path) -> Iterator[Row]:
    context = multiprocessing.get_context("spawn")
    addresses = context.Queue()
    server = context.Process(target=_serve_slowly, args=(work, addresses), daemon=True)
    server.start()
    url = addresses.get()
    paths = [f"activations/train/penultimate/{step}" for step in range(STEPS)]
    zarr_store = zarr.storage.ObjectStore(HTTPStore(f"{url}/run.zarr", client_options={"allow_http": True}))
    web = fsspec.filesystem("http")
    size = (work / "run.h5").stat().st_size

    def with_zarr(wanted: list[str], use: Callable[[Any], Any]) -> list[Any]:
        return [use(zarr.open_array(zarr_store, path=path, mode="r", zarr_format=3)) for path in wanted]

    def with_h5py(wanted: list[str], use: Callable[[Any], Any], **caching: Any) -> list[Any]:
        with web.open(f"{url}/run.h5", size=size, **caching) as remote, h5py.File(remote) as file:
            return [use(file[path]) for path in wanted]

    def vovu(array: Any) -> float:
        return array[:].var(axis=0, dtype=np.float64).var()

    tasks: dict[str, tuple[Callable[[str], Any], list[str], Callable[[Any], Any]]] = {
        "Read 100 rows": (lambda run: [open_run(run).activations(20)[:100]], paths[20:21], lambda a: a[:100]),
        f"VOVU at {STEPS} steps": (lambda run: metrics(run, ["vovu"], cache=False)["vovu"], paths, vovu),
    }
    for task, (ours, wanted, use) in tasks.items():
        contenders = {
            ("zarr", "Penult"): partial(ours, f"{url}/run.zarr"),
            ("zarr", "Zarr on obstore"): partial(with_zarr, wanted, use),
            ("h5", "Penult"): partial(ours, f"{url}/run.h5"),
            ("h5", "h5py on fsspec"): partial(with_h5py, wanted, use),
            ("h5", "h5py on cached fsspec"): partial(with_h5py, wanted, use, cache_type="blockcache"),
        }
        first, *others = (contender() for contender in contenders.values())
        assert all(np.allclose(first, other, rtol=1e-2) for other in others)
        times = best_times(contenders, repeats=3)
        for end in FORMATS:
            peers = {name: seconds for (kind, name), seconds in times.items() if kind == end}
            yield _row(f"{task} of a distant .{end}", peers.pop("Penult"), peers)
    server.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("--size", choices=SIZES, default="large", help="of the copied run")
    options = parser.parse_args()
    source = recorded(options.work.parent / "interfaces" / f"{options.size}.zarr", *SIZES[options.size])
    prepare(options.work)
    show([*copies(source, options.work), *distant_reads(options.work)])


if __name__ == "__main__":
    main()
