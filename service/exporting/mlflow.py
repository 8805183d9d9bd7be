"""Every curve as metrics of an MLflow run, in the store that MLFLOW_TRACKING_URI names."""

import re
import time

from ... import analyze
from ...common.errors import InputError
from .tables import ExportRequest, export_curves


def write_mlflow(asked: ExportRequest, destination: str | None) -> str:
    """`destination` is the id of a run to add to. Without one, a new run is made."""
    import mlflow
    from mlflow.entities import Metric, RunTag

    curves, now, keys = export_curves(asked), int(1000 * time.time()), dict[str, str]()
    for name in curves:
        key = "penult/" + re.sub(r"[^\w.\- ]", "_", name)  # all that MLflow allows on every system, but for folders
        if keys.setdefault(key, name) != name:
            raise InputError(f"MLflow would take {name!r} and {keys[key]!r} for one metric: rename one in its log.")
    metrics = [Metric(key, value, now, step) for key, name in keys.items() for step, value in curves[name].items()]
    verdict = analyze.best_step(asked.run)
    tags = [RunTag(f"penult.{name}", str(getattr(verdict, name))) for name in ("step", "state", "confidence")]
    try:
        client = mlflow.MlflowClient()
        if destination:
            # Its status stays as it is, since the training may still be logging to it.
            client.log_batch(destination, metrics, tags=tags)
            return f"MLflow run {destination}"
        with mlflow.start_run(run_name=asked.run.name) as made:
            client.log_batch(made.info.run_id, metrics, tags=tags)
            return f"MLflow run {made.info.run_id}"
    except mlflow.MlflowException as error:
        raise InputError(f"MLflow refused: {error.message}") from None
