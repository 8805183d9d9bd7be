"""What the model made of each shown row, from the stored head."""

import numpy as np

from ....analyze.cache import cached
from ....analyze.measure.classes import why_not_classification
from ....analyze.measure.classifier import Classifier
from ....analyze.measure.registry import Absent
from ....store import Run
from ....store.tasks import CLASS_TASKS
from ..plain import Data, rounded


def has_classes(run: Run, probe: str) -> bool:
    return bool(run.probes[probe].labels and run.probes[probe].task in CLASS_TASKS)


def head_shape(run: Run) -> tuple[int, ...]:
    """Outputs by units, at the last step that has a head."""
    heads = (run.head_arrays(step) for step in reversed(run.steps) if run.layers)
    return next((arrays[0].shape for arrays in heads if arrays), (0, 0))


def predictions(run: Run, step: int, probe: str, rows: np.ndarray) -> Data:
    """`predictions` (classes, or one value) and `errors` (if the task has no classes), where they can be had."""
    layer = run.layer_name()
    has_output = (
        run.layers[layer].last and run.head_arrays(step) and (probe, layer) in run.contents.steps[step].activations
    )
    if not has_output or not run.is_finite(step, probe):
        return {}
    content = run.activations(step, probe).digest, run.head_digest(step), run.labels_digest(probe)
    return cached(("predictions", content, run.probes[probe].task, rows), lambda: _predict(run, step, probe, rows))


def _predict(run: Run, step: int, probe: str, rows: np.ndarray) -> Data:
    head, task = run.head(step), run.probes[probe].task
    assert head
    activations = run.activations(step, probe)[rows].astype(np.float32)
    if not why_not_classification(run, probe) and (task or len(head.weight) > 1):
        try:
            return {"predictions": Classifier(head).predict(activations)}
        except Absent:
            return {}
    outputs, targets = activations @ head.weight.T + head.bias, run.labels(probe)
    found: Data = {"predictions": rounded(outputs[:, 0])} if outputs.shape[1] == 1 else {}
    if targets is not None and targets.shape[1:] == outputs.shape[1:]:
        if task == "multi-label":
            found["errors"] = ((outputs > 0) != (targets[rows] > 0.5)).sum(axis=1)
        else:
            found["errors"] = rounded(np.sqrt(np.mean((outputs - targets[rows]) ** 2, axis=1)))
    return found
