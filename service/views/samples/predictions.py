"""What the model made of each shown row, from the stored head."""

import numpy as np

from ....analyze.cache import cached
from ....store import Run
from ....store.tasks import class_logits, logit_blocks, task_of
from ..plain import Data, rounded


def has_classes(run: Run, probe: str) -> bool:
    return (labels := run.labels(probe)) is not None and task_of(run.probes[probe]).classes(labels) is not None


def head_shape(run: Run) -> tuple[int, ...]:
    """Outputs by units, at the last step that has a head."""
    heads = (run.head_arrays(step) for step in reversed(run.steps) if run.layers)
    return next((arrays[0].shape for arrays in heads if arrays), (0, 0))


def predictions(run: Run, step: int, probe: str, rows: np.ndarray) -> Data:
    """`predictions` (classes, or one value) and `errors` (if the task has no classes), where they can be had."""
    layer = run.layer_name()
    has_output = run.layers[layer].last and run.head_arrays(step) and step in run.steps_with(probe, layer)
    if not has_output or not run.is_finite(step, probe):
        return {}
    content = run.activations(step, probe).digest, run.head_digest(step), run.labels_digest(probe)
    return cached(("predictions", content, run.probes[probe].task, rows), lambda: _predict(run, step, probe, rows))


def _predict(run: Run, step: int, probe: str, rows: np.ndarray) -> Data:
    head, task, labels = run.head(step), task_of(run.probes[probe]), run.labels(probe)
    assert head
    blocks = logit_blocks(run.activations(step, probe), *head, rows)
    if task.has_classes or (labels is None and len(head.weight) > 1):
        return {"predictions": np.concatenate([class_logits(logits).argmax(axis=1) for _, logits in blocks])}
    outputs = np.concatenate([logits for _, logits in blocks])
    found: Data = {"predictions": rounded(outputs[:, 0])} if outputs.shape[1] == 1 else {}
    return found | (
        {"errors": rounded(task.errors(outputs, labels[rows]))} if task.has_loss and labels is not None else {}
    )
