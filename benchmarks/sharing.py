"""What each command fetches from S3 and from a web server, and reading a distant run beside h5py and Zarr.

    python -m benchmarks.sharing WORK [traffic] [latency]

The servers are those of the tests, on loopback. For `latency`, each answer is held back for 20 ms.
"""

import argparse
import io
import logging
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import fsspec
import h5py
import numpy as np
import zarr
from obstore.store import HTTPStore

from benchmarks.tables import show
from benchmarks.timing import best_times
from penult.analyze import metrics
from penult.cli.main import main as penult
from penult.store import convert, create_run, open_run
from tests.store.remote.servers import Proxy, Request, Server, WebServer, aws_environment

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


def _traffic_of(server: Server, *arguments: object) -> str:
    server.reset()
    with (
        tempfile.TemporaryDirectory() as cache,
        redirect_stdout(io.StringIO()),
        redirect_stderr(io.StringIO()) as notes,
    ):
        os.environ["PENULT_CACHE_DIR"] = cache
        try:
            penult(list(map(str, arguments)))
        except SystemExit as stop:
            assert not stop.code, notes.getvalue()
    uploaded = sum(int(request.headers.get("content-length", 0)) for request in server.requests)
    return f"{len(server.requests)} / {(server.bytes_sent + uploaded) / 1e6:.2f}"


def traffic(work: Path) -> None:
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    commands: dict[str, list[object]] = {
        "info": ["info"],
        "best": ["best"],
        "compare, with a local run": ["compare", work / "run.zarr"],
        "embed --step 3": ["embed", "--method", "pca", "--step", 3, "-o", work / "coordinates.npz", "--overwrite"],
        "convert --steps 3": ["convert", work / "part.h5", "--steps", 3, "--overwrite"],
        "metrics -m vovu": ["metrics", "-m", "vovu"],
        "correlate": ["correlate", "--against", "val_loss"],
        "report -m pca": ["report", "-m", "pca", "-o", work / "report.html"],
        "verify": ["verify"],
    }
    with Proxy(moto.get_host_and_port()[1]).running() as s3, WebServer(work).running() as web:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(aws_environment(s3.url, work))
        s3.answer(Request("PUT", "/runs", {"host": s3.url[7:]}), b"")
        uploads = {
            f"S3 .{end}": _traffic_of(s3, "convert", work / "run.zarr", f"s3://runs/run.{end}") for end in FORMATS
        }
        places = {f"S3 .{end}": (s3, f"s3://runs/run.{end}") for end in FORMATS}
        places |= {f"Web .{end}": (web, f"{web.url}/run.{end}") for end in FORMATS}
        rows = [{"Command": "convert, uploading", **uploads}]
        for label, (name, *options) in commands.items():
            cells = {place: _traffic_of(server, name, address, *options) for place, (server, address) in places.items()}
            rows.append({"Command": label, **cells})
    moto.stop()
    size = (work / "run.h5").stat().st_size / 1e6
    show(
        rows,
        f"Requests / MB with an empty cache, for a {size:.1f} MB run: {STEPS} steps, 2 probes of {ROWS:,} x {UNITS}",
    )


def _serve_slowly(work: Path, addresses: Any) -> None:
    server = WebServer(work)
    server.fault = lambda request: time.sleep(DELAY_SECONDS)
    addresses.put(server.url)
    server.serve_forever()


def latency(work: Path) -> None:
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
        "Open, and read 100 rows": (lambda run: [open_run(run).activations(20)[:100]], paths[20:21], lambda a: a[:100]),
        f"VOVU at {STEPS} steps": (lambda run: metrics(run, ["vovu"], cache=False)["vovu"], paths, vovu),
    }
    rows = []
    for task, (ours, wanted, use) in tasks.items():
        contenders = {
            ("zarr", "Penult"): partial(ours, f"{url}/run.zarr"),
            ("zarr", "Zarr on obstore"): partial(with_zarr, wanted, use),
            ("h5", "Penult"): partial(ours, f"{url}/run.h5"),
            ("h5", "h5py on fsspec"): partial(with_h5py, wanted, use),
            ("h5", "h5py on fsspec, cached blocks"): partial(with_h5py, wanted, use, cache_type="blockcache"),
        }
        first, *others = (contender() for contender in contenders.values())
        assert all(np.allclose(first, other, rtol=1e-2) for other in others)
        times = best_times(contenders, repeats=3)
        for end in FORMATS:
            peer = min((name for name in times if name[0] == end and name[1] != "Penult"), key=times.__getitem__)
            rows.append(
                {
                    "Task": task,
                    "Format": end,
                    "Penult, s": times[end, "Penult"],
                    "Fastest peer": peer[1],
                    "Peer, s": times[peer],
                    "Ratio": times[peer] / times[end, "Penult"],
                }
            )
    server.kill()
    show(rows, f"From a web server {DELAY_SECONDS * 1000:.0f} ms away, in a warm process")


def main() -> None:
    parts = {"traffic": traffic, "latency": latency}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}")
    options = parser.parse_args()
    prepare(options.work)
    for name in options.parts:
        parts[name](options.work)


if __name__ == "__main__":
    main()
