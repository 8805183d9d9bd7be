"""`penult import` and `penult log` beside the scripts that people write for the same jobs.

    python -m benchmarks.ingest WORK import|log|memory [--repeats 3]

Each contender runs in a new process. Its time is the best of the repeats, start-up included. The figure in brackets
is timed inside it, after the imports that it declares.
"""

import argparse
import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.tables import show
from benchmarks.timing import run_python
from penult.store import create_run, open_run

_HARNESS = """
import sys, time
from pathlib import Path
source, target = map(Path, sys.argv[1:])
{imports}
start = time.perf_counter()
{work}
print(time.perf_counter() - start)
"""


Row = dict[str, object]


class Contender(NamedTuple):
    name: str
    imports: str
    work: str


def _command(*words: str) -> str:
    return f"try: main([{', '.join(words)}])\nexcept SystemExit as stop: assert not stop.code"


_PENULT_IMPORT = Contender(
    "penult import",
    "from penult.cli.main import main; import penult.store.importing",
    _command("'import'", "str(source)", "'-o'", "str(target)"),
)
_PENULT_LOG = Contender(
    "penult log",
    "from penult.cli.main import main; import penult.store.logs",
    _command("'log'", "str(target)", "str(source)"),
)
_TO_ZARR = """
group = zarr.open_group(target, mode="w")
for path in source.iterdir():
    values = np.load(path)
    group.create_array(path.stem, data=values, chunks=(min(len(values), 2**20 // values.shape[1]), values.shape[1]){})
{}"""
_SYNC = """
for path in target.rglob("*"):
    if path.is_file():
        with open(path, "rb+") as file:
            os.fsync(file.fileno())
"""
_ZARR_PEERS = [
    Contender("zarr", "import numpy as np, zarr", _TO_ZARR.format("", "")),
    Contender("raw", "import numpy as np, zarr", _TO_ZARR.format(", compressors=None", "")),
    Contender("raw and synced", "import os, numpy as np, zarr", _TO_ZARR.format(", compressors=None", _SYNC)),
]
_JOIN = "table.groupby('step').last().reindex(range(0, len(table), len(table) // 20)).to_csv(target / 'joined.csv')"
_PANDAS_CSV = [
    Contender("pandas", "import pandas as pd", f"table = pd.read_csv(source)\n{_JOIN}"),
    Contender(
        "its Arrow engine",
        "import pandas as pd, pyarrow.csv",
        f"table = pd.read_csv(source, engine='pyarrow')\n{_JOIN}",
    ),
]
_PANDAS_JSON = [
    Contender("pandas", "import pandas as pd", f"table = pd.read_json(source, lines=True)\n{_JOIN}"),
    Contender(
        "its Arrow engine",
        "import pandas as pd, pyarrow.json",
        f"table = pd.read_json(source, lines=True, engine='pyarrow')\n{_JOIN}",
    ),
]
_ACCUMULATOR = Contender(
    "EventAccumulator",
    "from tensorboard.backend.event_processing.event_accumulator import EventAccumulator",
    "events = EventAccumulator(str(source), size_guidance={'scalars': 0}).Reload()\n"
    "series = {tag: {event.step: event.value for event in events.Scalars(tag)} for tag in events.Tags()['scalars']}",
)


def race(title: str, contenders: list[Contender], source: Path, repeats: int, start_from: Path | None = None) -> Row:
    """Penult, which is the first contender, beside its peers."""
    target = source.parent / "out.zarr"
    timings: dict[str, list[tuple[float, float, float]]] = {contender.name: [] for contender in contenders}
    for _ in range(repeats):
        for name, imports, work in contenders:
            if start_from:
                shutil.copytree(start_from, target)
            process = run_python(_HARNESS.format(imports=imports, work=work), source, target)
            timings[name].append((process.seconds, float(process.output.split()[-1]), process.peak_megabytes))
            if name.startswith("penult"):
                run = open_run(target)
                assert run.series("val_loss").loc[run.steps].notna().all() if start_from else run.steps
            shutil.rmtree(target)
    best = {name: np.min(rows, axis=0) for name, rows in timings.items()}
    whole, inside, peak = best.pop(contenders[0].name)
    row = {"Input": title, "Penult, s": f"{whole:.2f} ({inside:.2f})", "Peak MB": peak}
    if best:
        row["Peers, s"] = "; ".join(f"{name} {times[0]:.2f} ({times[1]:.2f})" for name, times in best.items())
        row["Against the fastest"] = f"{min(times[0] for times in best.values()) / whole:.1f}x"
    return row


def activations(rows: int, units: int, count: int) -> Iterator[np.ndarray]:
    values = np.maximum(np.random.default_rng(0).standard_normal((rows, units), np.float32), 0)
    return (values * (1 + index) for index in range(count))


def dumps(folder: Path, repeats: int) -> Iterator[Row]:
    for steps, rows, units in ((100, 1000, 64), (30, 5000, 512)):
        source = folder / "dumps"
        source.mkdir()
        for step, values in enumerate(activations(rows, units, steps), 1):
            np.save(source / f"epoch_{step}.npy", values)
        yield race(f"{steps} files of {rows:,} x {units}", [_PENULT_IMPORT, *_ZARR_PEERS], source, repeats)
        shutil.rmtree(source)


def memory(folder: Path, repeats: int) -> Iterator[Row]:
    for blocks in (5, 50):
        source = folder / "all.npy"
        with open(source, "wb") as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": (5, blocks * 2000, 1000)}
            np.lib.format.write_array_header_1_0(file, header)
            file.writelines(values.data for values in activations(10_000, 1000, blocks))
        yield race(f"One array of {source.stat().st_size / 1e9:.1f} GB", [_PENULT_IMPORT], source, 1)
        source.unlink()


def logs(folder: Path, repeats: int) -> Iterator[Row]:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    for rows in (2000, 20_000, 200_000):
        run, every = folder / f"run{rows}.zarr", rows // 20
        with create_run(run, step_unit="update") as writer:
            for step in range(every, rows + 1, every):
                writer.add(step, np.ones((2, 2)))
        names = ["loss", "accuracy", "lr", "val_loss"]
        records = [
            {"step": step} | dict(zip(names if step % every == 0 else names[:3], values, strict=False))
            for step, values in enumerate(np.random.default_rng(0).random((rows, 4)).tolist(), 1)
        ]
        if rows != 20_000:
            lines = [",".join(str(record.get(name, "")) for name in ("step", *names)) for record in records]
            (folder / "log.csv").write_text("\n".join([",".join(["step", *names]), *lines]) + "\n")
            (folder / "log.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
            yield race(f"CSV of {rows:,} rows", [_PENULT_LOG, *_PANDAS_CSV], folder / "log.csv", repeats, run)
            yield race(f"JSON Lines of {rows:,} rows", [_PENULT_LOG, *_PANDAS_JSON], folder / "log.jsonl", repeats, run)
        if rows <= 20_000:
            source = folder / "events.out.tfevents.0"
            with open(source, "wb") as file:
                events = RecordWriter(file)
                for record in records:
                    for tag in record.keys() - {"step"}:
                        summary = {"value": [{"tag": tag, "simple_value": record[tag]}]}
                        events.write(Event(wall_time=1.0, step=record["step"], summary=summary).SerializeToString())
            yield race(f"Events of {rows:,} updates", [_PENULT_LOG, _ACCUMULATOR], source, repeats, run)


def main() -> None:
    parts = {"import": dumps, "log": logs, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path, help="where to write up to 4 GB of scratch files")
    parser.add_argument("part", choices=parts)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.work) as folder:
        show(parts[options.part](Path(folder), options.repeats))


if __name__ == "__main__":
    main()
