"""The time and memory of an audit, beside cleanlab's, and at ten times the rows.

python -m benchmarks.samples.speed WORK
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
PENULT = """
import sys
from penult.analyze import duplicates, samples
print(samples(sys.argv[1])["suspect"].sum(), len(duplicates(sys.argv[1])))
"""
CLEANLAB = """
import sys
from cleanlab import Datalab
from penult.store import open_run
run = open_run(sys.argv[1])
lab = Datalab({"label": run.labels()}, label_name="label")
features = run.activations(run.steps[len(run.steps) // 3])[:]
lab.find_issues(features=features, issue_types={"label": {}, "near_duplicate": {}})
print(*lab.get_issue_summary()["num_issues"])
"""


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


def uncached(code: str, path: Path) -> Process:
    with tempfile.TemporaryDirectory() as os.environ["PENULT_CACHE_DIR"]:
        return run_python(code, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    work = parser.parse_args().work
    path = made(work, 50_000, 512, 30)
    ours, peer = uncached(PENULT, path), uncached(CLEANLAB, path)
    rows = [
        {"": name, "Seconds": done.seconds, "Peak MB": done.peak_megabytes, "Ratio": done.seconds / ours.seconds}
        for name, done in (("samples and duplicates, all steps", ours), ("cleanlab's two checks, one step", peer))
    ]
    show(rows, "50,000 x 512 over 30 steps, each as a whole process with nothing cached")
    sizes = {count: uncached(PENULT, made(work, count, 64, 10)) for count in (100_000, 1_000_000)}
    rows = [{"Rows": f"{n:,}", "Seconds": done.seconds, "Peak MB": done.peak_megabytes} for n, done in sizes.items()]
    show(rows, "samples and duplicates, 64 units over 10 steps")


if __name__ == "__main__":
    main()
