"""The main analyses through Python, the command line and HTTP, and the report of a very wide layer.

python -m benchmarks.interfaces WORK
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.generated import generated_run
from benchmarks.service import Client, empty, seconds, served
from benchmarks.tables import show
from benchmarks.timing import run_penult
from penult import analyze
from penult.service import write_report
from penult.store import convert

# Training rows, units and epochs.
SIZES = {"small": (400, 48, 12), "large": (10_000, 256, 24)}
WIDE = 3, 1_000, 16_384  # steps, rows and units


class Feature(NamedTuple):
    python: Callable[[Path, Path], object]  # of the run and a folder to write in
    command: str
    route: str


FEATURES = {
    "All metrics": Feature(lambda run, out: analyze.metrics(run), "metrics {run}", "metrics"),
    "Verdict": Feature(lambda run, out: analyze.best_step(run), "best {run}", "verdict"),
    "CKA": Feature(lambda run, out: analyze.cka_matrix(run, max_rows=1000), "cka {run} --max-rows 1000", "cka"),
    "PCA": Feature(lambda run, out: analyze.embed(run, "pca"), "embed {run} -m pca", "embedding?method=pca"),
    "t-SNE": Feature(lambda run, out: analyze.embed(run, "tsne"), "embed {run} -m tsne", "embedding?method=tsne"),
    "Shared copy": Feature(
        lambda run, out: convert(run, out / "a.h5", share=True), "convert {run} {out}/b.h5 --share", "download"
    ),
    "Report": Feature(lambda run, out: write_report(run, out / "a.html"), "report {run} -o {out}/b.html", "report"),
}


def recorded(path: Path, rows: int, units: int, epochs: int) -> Path:
    if not path.exists():
        from penult.capture import Recorder
        from penult.studies.data.datasets import fashion_mnist
        from penult.studies.settings import Setting
        from penult.studies.training import Training

        setting = Setting(widths=(300, units), epochs=epochs, learning_rate=0.03, batch_size=50, train_samples=rows)
        training = Training(setting, fashion_mnist())
        probes = {"train": training.train_set, "test": training.test_set}
        with Recorder(training.model, path, probes, max_samples=rows) as recorder:
            for epoch in training.epochs():
                recorder.capture(epoch)
    return path


def through_http(run: Path, route: str) -> float:
    path = f"/api/report?run={run.name}" if route == "report" else f"/api/runs/{run.name}/{route}"
    with served(run.parent) as port:
        client = Client(port)
        client.get(f"/api/runs/{run.name}/samples")  # the workers have started once this is answered
        return seconds(partial(client.get, f"{path}{'&' if '?' in path else '?'}wait=600"))


def measured(feature: Feature, run: Path, warm_up: Path) -> dict[str, object]:
    times: dict[str, object] = {}
    with TemporaryDirectory() as out, TemporaryDirectory() as other:
        with empty("PENULT_CACHE_DIR"):
            feature.python(warm_up, Path(other))
        with empty("PENULT_CACHE_DIR"):
            started = time.process_time()
            times["Python, s"] = seconds(partial(feature.python, run, Path(out)))
            times["Its CPU-seconds"] = time.process_time() - started
        with empty("PENULT_CACHE_DIR"):
            process = run_penult(*(word.format(run=run, out=out) for word in feature.command.split()))
            times |= {"Command line, s": process.seconds, "Its peak MB": process.peak_megabytes}
        with empty("PENULT_CACHE_DIR"):
            times["HTTP, s"] = through_http(run, feature.route)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    work = parser.parse_args().work
    small, large = (recorded(work / f"{name}.zarr", *size) for name, size in SIZES.items())
    rows, units, epochs = SIZES["large"]
    cases = [(title, feature, large) for title, feature in FEATURES.items()]
    wide = generated_run(work / "wide.zarr", *WIDE, 10)
    cases.append(("Report, {} steps of {:,} x {:,}".format(*WIDE), FEATURES["Report"], wide))
    heading = f"{epochs} steps of two probes of {rows:,} x {units}"
    show({heading: title} | measured(feature, run, small) for title, feature, run in cases)


if __name__ == "__main__":
    main()
