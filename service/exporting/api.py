"""`export`, which hands a run to the writer for one tool."""

import logging
import os
from collections.abc import Sequence
from importlib.util import find_spec

from ... import analyze
from ...common.errors import InputError
from ...common.files import StrPath
from ...common.wording import listed
from ...store import Address, Run, open_run
from ..views.plain import Progress, part_of
from .mlflow import write_mlflow
from .parquet import write_parquet
from .tables import ExportRequest
from .tensorboard import write_tensorboard

# Each writer, and the package that it needs.
_WRITERS = {
    "parquet": (write_parquet, "pyarrow"),
    "tensorboard": (write_tensorboard, "tensorboard"),
    "mlflow": (write_mlflow, "mlflow"),
}


def export(
    run: Run | Address,
    destination: StrPath | None = None,
    *,
    to: str = "parquet",
    probes: str | Sequence[str] | None = None,
    layer: str | None = None,
    step: int | None = None,
    method: str = "pca",
    max_rows: int | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> str:
    """Write a run's samples or curves for another tool, and say where. They keep real ids, previews and metadata.

    A Parquet file has a row for each row of activations: `probe`, `sample_id`, `label`, `x`, `y`, the columns of
    `samples` with its `text` and metadata, `step`, `image` (the thumbnail's bytes) and `vector`. The rows are held in
    memory, and a token has its sequence's scores.

    TensorBoard and MLflow get every metric and series under `penult/`, and need the package of their name.
    TensorBoard's Projector gets the samples too. MLflow gets the verdict as the tags `penult.step`, `penult.state` and
    `penult.confidence`, in the place that `MLFLOW_TRACKING_URI` and `MLFLOW_EXPERIMENT_NAME` name.

    Args:
        run: A run or its address.
        destination: A .parquet file, a folder for TensorBoard, or the id of an MLflow run. By default a new one.
        to: "parquet" (the samples), "tensorboard" (the curves and the samples) or "mlflow" (the curves).
        probes: By default all that the step holds, but for perturbed ones. Metrics are those of the first.
        layer: By default the last hidden layer.
        step: That of the samples' vectors, coordinates and scores. By default the step to keep.
        method: The embedding that gives `x` and `y`.
        max_rows: A seeded sample of each probe. By default all rows, or 10,000 for TensorBoard.
        overwrite: Replace files that Penult did not write.
        progress: Called with the work done and its total.

    Example:
        >>> export("run.zarr", "samples.parquet", probes="test")
        'samples.parquet'
    """
    if to not in _WRITERS:
        raise InputError(f"There is no export to {to!r}: choose from {listed(_WRITERS)}.")
    write, package = _WRITERS[to]
    if not find_spec(package):
        raise InputError(f"This export needs {package}: run `pip install {package}`.")
    run = open_run(run)
    if not run.steps:
        raise InputError(f"{run.address} has no steps yet, so there is nothing to export.")
    if probes is None:
        real = [name for name, probe in run.probes.items() if probe.role != "perturbed" and run.steps_with(name, layer)]
        probes = sorted(real, key=lambda name: name != run.probe_name())
        if probes and to != "mlflow":
            step = analyze.best_step(run).step if step is None else step
            probes = _held_at(run, step, probes, layer)
    names = [probes] if isinstance(probes, str) else probes
    if to == "parquet" and not names:
        raise InputError(f"{run.address} holds no activations, so it has no samples to export.")
    asked = ExportRequest(run, names, layer, step, method, max_rows, overwrite, part_of(progress, 0, 1))
    return write(asked, None if destination is None else os.fspath(destination))


def _held_at(run: Run, step: int, probes: list[str], layer: str | None) -> list[str]:
    """A probe may be recorded at some steps only. If the step holds none, reading it will say so."""
    held = [name for name in probes if step in run.steps_with(name, layer)] or probes
    if left_out := [name for name in probes if name not in held]:
        logging.getLogger("penult").warning("The export leaves out %s, which step %s lacks.", listed(left_out), step)
    return held
