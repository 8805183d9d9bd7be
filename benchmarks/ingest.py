"""`penult import` and `penult log` beside the scripts that people write for the same jobs.

    python -m benchmarks.ingest WORK [--shrink N]

Each contender does its job twice in a new process. The second time counts as the work, and the rest of a single job's
process as start-up.
"""

import argparse
import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from textwrap import indent
from typing import NamedTuple

import numpy as np

from benchmarks.tables import show
from benchmarks.timing import run_python
from penult.store import create_run, open_run

REPEATS = 2

_HARNESS = """
import sys, time
from pathlib import Path
source, *targets = map(Path, sys.argv[1:])
{imports}
began = time.perf_counter()
for target in targets:
    start = time.perf_counter()
{work}
print(time.perf_counter() - began, time.perf_counter() - start)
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
    "from penult.cli.main import main",
    _command("'import'", "str(source)", "'-o'", "str(target)"),
)
_PENULT_LOG = Contender(
    "penult log",
    "from penult.cli.main import main",
    _command("'log'", "str(target)", "str(source)"),
)
_TO_ZARR = """
group = zarr.open_group(target, mode="w")
for path in source.iterdir():
    values = np.load(path)
    group.create_array(path.stem, data=values, chunks=(min(len(values), 2**20 // values.shape[1]), values.shape[1]){})
"""
_ZARR_PEERS = [
    Contender("zarr", "import numpy as np, zarr", _TO_ZARR.format("")),
    Contender("zarr, uncompressed", "import numpy as np, zarr", _TO_ZARR.format(", compressors=None")),
]
_JOIN = "table.groupby('step').last().reindex(range(0, len(table), len(table) // 20)).to_csv(target / 'joined.csv')"
_PANDAS_CSV = [
    Contender("pandas", "import pandas as pd", f"table = pd.read_csv(source)\n{_JOIN}"),
    Contender(
        "pandas on Arrow",
        "import pandas as pd, pyarrow.csv",
        f"table = pd.read_csv(source, engine='pyarrow')\n{_JOIN}",
    ),
]
_PANDAS_JSON = [
    Contender("pandas", "import pandas as pd", f"table = pd.read_json(source, lines=True)\n{_JOIN}"),
    Contender(
        "pandas on Arrow",
        "import pandas as pd, pyarrow.json",
        f"table = pd.read_json(source, lines=True, engine='pyarrow')\n{_JOIN}",
    ),
]
_ACCUMULATOR = Contender(
    "TensorBoard",
    "from tensorboard.backend.event_processing.event_accumulator import EventAccumulator",
    "events = EventAccumulator(str(source), size_guidance={'scalars': 0}).Reload()\n"
    "series = {tag: {event.step: event.value for event in events.Scalars(tag)} for tag in events.Tags()['scalars']}",
)


def race(title: str, contenders: list[Contender], source: Path, start_from: Path | None = None) -> Row:
    """Penult, which is the first contender, beside its fastest peer."""
    targets = [source.parent / f"{name}.zarr" for name in ("first", "second")]
    timings: dict[str, list[tuple[float, float, float]]] = {contender.name: [] for contender in contenders}
    for _ in range(REPEATS):
        for name, imports, work in contenders:
            for target in targets if start_from else ():
                shutil.copytree(start_from, target)
            process = run_python(_HARNESS.format(imports=imports, work=indent(work, "    ")), source, *targets)
            both, seconds = map(float, process.output.split()[-2:])
            start_up = process.seconds - both + max(0, both - 2 * seconds)  # with whatever the first pass had to load
            timings[name].append((seconds, start_up, process.peak_megabytes))
            if name.startswith("penult"):
                run = open_run(targets[1])
                assert run.series("val_loss").loc[run.steps].notna().all() if start_from else run.steps
            for target in targets:
                shutil.rmtree(target)
    best = {name: min(rows) for name, rows in timings.items()}
    seconds, start_up, peak = best.pop(contenders[0].name)
    peer = min(best, key=best.__getitem__)
    return {
        "Work": title,
        "Penult, s": seconds,
        "Fastest peer, s": f"{peer} {best[peer][0]:.2g}",
        "Ratio": best[peer][0] / seconds,
        "Start-up, s (peer's)": f"{start_up:.2f} ({best[peer][1]:.2f})",
        "Peak MB (peer's)": f"{peak:.0f} ({best[peer][2]:.0f})",
    }


def activations(rows: int, units: int, count: int) -> Iterator[np.ndarray]:
    values = np.maximum(np.random.default_rng(0).standard_normal((rows, units), np.float32), 0)
    return (values * (1 + index) for index in range(count))


def dumps(folder: Path, shrink: int) -> Iterator[Row]:
    for steps, rows, units in ((100 // shrink, 1000, 64), (30 // shrink, 5000, 512)):
        source = folder / "dumps"
        source.mkdir()
        for step, values in enumerate(activations(rows, units, steps), 1):
            np.save(source / f"epoch_{step}.npy", values)
        yield race(f"Import {steps} files of {rows:,} x {units}", [_PENULT_IMPORT, *_ZARR_PEERS], source)
        shutil.rmtree(source)


def logs(folder: Path, shrink: int) -> Iterator[Row]:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    names = ["loss", "accuracy", "lr", "val_loss"]

    def training(updates: int) -> tuple[Path, list[dict[str, float]]]:
        """A run of 20 steps, and its log."""
        run, every = folder / f"run{updates}.zarr", updates // 20
        with create_run(run, step_unit="update") as writer:
            for step in range(every, updates + 1, every):
                writer.add(step, np.ones((2, 2)))
        return run, [
            {"step": step} | dict(zip(names if step % every == 0 else names[:3], values, strict=False))
            for step, values in enumerate(np.random.default_rng(0).random((updates, 4)).tolist(), 1)
        ]

    run, records = training(rows := 200_000 // shrink)
    lines = [",".join(str(record.get(name, "")) for name in ("step", *names)) for record in records]
    (folder / "log.csv").write_text("\n".join([",".join(["step", *names]), *lines]) + "\n")
    (folder / "log.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    yield race(f"Attach a CSV log of {rows:,} rows", [_PENULT_LOG, *_PANDAS_CSV], folder / "log.csv", run)
    yield race("The same as JSON Lines", [_PENULT_LOG, *_PANDAS_JSON], folder / "log.jsonl", run)

    run, records = training(rows := 20_000 // shrink)
    with open(source := folder / "events.out.tfevents.0", "wb") as file:
        events = RecordWriter(file)
        for record in records:
            for tag in record.keys() - {"step"}:
                summary = {"value": [{"tag": tag, "simple_value": record[tag]}]}
                events.write(Event(wall_time=1.0, step=record["step"], summary=summary).SerializeToString())
    yield race(f"TensorBoard events of {rows:,} updates", [_PENULT_LOG, _ACCUMULATOR], source, run)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path, help="where to write up to 1 GB of scratch files")
    parser.add_argument("--shrink", type=int, default=1, help="divide the sizes by this, for a trial")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.work) as folder:
        show([*dumps(Path(folder), options.shrink), *logs(Path(folder), options.shrink)])


if __name__ == "__main__":
    main()
