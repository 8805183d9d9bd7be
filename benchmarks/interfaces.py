"""Every analysis through Python, the command line and HTTP, on a small and a large run that no other benchmark uses.

python -m benchmarks.interfaces WORK [small] [large]
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.service import Client, empty, seconds, served
from benchmarks.tables import show
from benchmarks.timing import run_penult
from penult import analyze
from penult.service import write_report
from penult.store import convert, open_run, overview, verify

# Training rows, units and epochs.
SIZES = {"small": (400, 48, 12), "large": (10_000, 256, 24)}


class Feature(NamedTuple):
    python: Callable[[Path, Path], object]  # of the run and a folder to write in
    command: str
    route: str | None


FEATURES = {
    "info": Feature(lambda run, out: overview(open_run(run)), "info {run}", "info"),
    "verify": Feature(lambda run, out: verify(run), "verify {run}", None),
    "VOVU": Feature(lambda run, out: analyze.metrics(run, "vovu"), "metrics {run} -m vovu", "metrics?metric=vovu"),
    "All metrics": Feature(lambda run, out: analyze.metrics(run), "metrics {run}", "metrics"),
    "Correlations": Feature(lambda run, out: analyze.correlate(run), "correlate {run}", "correlations"),
    "Verdict": Feature(lambda run, out: analyze.best_step(run), "best {run}", "verdict"),
    "CKA": Feature(lambda run, out: analyze.cka_matrix(run, max_rows=1000), "cka {run} --max-rows 1000", "cka"),
    "Units": Feature(lambda run, out: analyze.unit_table(run), "units {run}", None),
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
        from penult.studies.training import Setting, Training

        setting = Setting(widths=(300, units), epochs=epochs, learning_rate=0.03, batch_size=50, train_samples=rows)
        training = Training(setting, fashion_mnist())
        probes = {"train": training.train_set, "test": training.test_set}
        with Recorder(training.model, path, probes, max_samples=rows) as recorder:
            for epoch in training.epochs():
                recorder.capture(epoch)
    return path


def through_http(run: Path, route: str) -> float:
    path = f"/api/report?run={run.name}" if route == "report" else f"/api/runs/{run.name}/{route}"
    with served(run.parent) as (port, _):
        client = Client(port)
        client.get(f"/api/runs/{run.name}/samples")  # the workers have started once this is answered
        return seconds(partial(client.get, f"{path}{'&' if '?' in path else '?'}wait=600"))


def measured(feature: Feature, run: Path, warm_up: Path) -> dict[str, object]:
    times: dict[str, object] = {}
    with TemporaryDirectory() as out, TemporaryDirectory() as other:
        with empty("PENULT_CACHE_DIR"):
            feature.python(warm_up, Path(other))
        with empty("PENULT_CACHE_DIR"):
            times["Python"] = seconds(partial(feature.python, run, Path(out)))
        with empty("PENULT_CACHE_DIR"):
            words = [word.format(run=run, out=out) for word in feature.command.split()]
            times["Command line"] = run_penult(*words).seconds
        with empty("PENULT_CACHE_DIR"):
            times["HTTP"] = through_http(run, feature.route) if feature.route else ""
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("sizes", nargs="*", metavar="SIZE", help="small, large or both")
    options = parser.parse_args()
    runs = {name: recorded(options.work / f"{name}.zarr", *size) for name, size in SIZES.items()}
    for name in options.sizes:
        rows, units, epochs = SIZES[name]
        show(
            ({"Seconds": title} | measured(feature, runs[name], runs["small"]) for title, feature in FEATURES.items()),
            f"{epochs} steps of two probes of {rows:,} x {units}",
        )


if __name__ == "__main__":
    main()
