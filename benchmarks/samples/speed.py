"""The time and memory of an audit, beside cleanlab's, and of the verdict that it starts from.

python -m benchmarks.samples.speed WORK [--shrink N]
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.tables import show
from benchmarks.timing import Process, run_python
from penult.store import create_run

CLASSES = 10
# Each program is its imports, and then the work that is timed.
AUDIT = "from penult.analyze import duplicates, samples", "samples(path), duplicates(path)"
VERDICT = "from penult.analyze import best_step", "best_step(path, using='train')"
CLEANLAB = (
    "from cleanlab import Datalab; from penult.store import open_run",
    """
run = open_run(path)
features = run.activations(run.steps[len(run.steps) // 3])[:]
lab = Datalab({"label": run.labels()}, label_name="label")
lab.find_issues(features=features, issue_types={"label": {}, "near_duplicate": {}})
assert len(lab.get_issue_summary()) == 2  # it only prints the failure of a check
""",
)


def made(work: Path, rows: int, units: int, steps: int) -> Path:
    """Classes that draw apart over the steps, with 5% of the labels redrawn and 1% of the rows copied."""
    path = work / f"{rows}x{units}x{steps}.zarr"
    if path.exists():
        return path
    generator = np.random.default_rng(0)
    true, centres = generator.integers(CLASSES, size=rows), generator.normal(size=(CLASSES, units)).astype(np.float32)
    own = generator.standard_normal((rows, 24), np.float32) @ generator.standard_normal((24, units), np.float32) / 5
    true[-rows // 100 :], own[-rows // 100 :] = true[: rows // 100], own[: rows // 100]
    labels = np.where(generator.random(rows) < 0.05, generator.integers(CLASSES, size=rows), true)
    with create_run(path, job="benchmark") as writer:
        for step in range(1, steps + 1):
            hidden = np.maximum(own + centres[true] * np.float32(0.3 + step / steps), 0)
            writer.add(step, hidden, labels=labels, weight=centres * 8 / units)
            writer.log(step, val_loss=1 + abs(step - steps // 3) / steps)
    return path


def uncached(program: tuple[str, str], path: Path) -> Process:
    """In a new process, with an empty result cache."""
    imports, work = program
    start, stop = "path, start = sys.argv[1], time.perf_counter()", "print('\\n', time.perf_counter() - start)"
    with tempfile.TemporaryDirectory() as os.environ["PENULT_CACHE_DIR"]:
        done = run_python("\n".join(["import sys, time", imports, start, work, stop]), path)
    return done._replace(seconds=float(done.output.split()[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder for 4 GB of runs, which later calls reuse")
    parser.add_argument("--shrink", type=int, default=1, help="divide the rows by this, for a quick trial")
    options = parser.parse_args()
    rows = []
    for name, program, peer, (count, units, steps) in (
        ("`samples` and `duplicates`", AUDIT, CLEANLAB, (50_000, 512, 30)),
        ("`samples` and `duplicates`", AUDIT, None, (1_000_000, 64, 4)),
        ("`best_step` from training data", VERDICT, None, (50_000, 512, 30)),
    ):
        path = made(options.work, count := count // options.shrink, units, steps)
        ours = uncached(program, path)
        row: dict[str, object] = {"Work": f"{name}, {steps} steps of {count:,} x {units}", "Penult s": ours.seconds}
        memory = f"{ours.peak_megabytes:,.0f}"
        if peer:
            theirs = uncached(peer, path)
            row |= {"cleanlab s": theirs.seconds, "Ratio": theirs.seconds / ours.seconds}
            memory += f" (cleanlab {theirs.peak_megabytes:,.0f})"
        rows.append(row | {"Peak MB": memory})
    show(rows)


if __name__ == "__main__":
    main()
