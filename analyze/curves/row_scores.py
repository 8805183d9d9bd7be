"""What the model made of each of a probe's rows: as stored, or else through the stored head."""

import numpy as np

from ...store import Run
from ...store.tasks import Task, logit_blocks
from ..cache import cached
from ..measure.classes import output_task


def steps_with_scores(run: Run, probe: str) -> list[int]:
    """The steps at which `row_scores` has an answer."""
    return [step for step in run.steps if has_scores(run, step, probe)]


def has_scores(run: Run, step: int, probe: str) -> bool:
    is_stored = run.row_scores(step, probe) is not None
    return is_stored or (_has_outputs(run, step, probe) and output_task(run, probe).has_loss)


def row_scores(run: Run, step: int, probe: str, rows: np.ndarray | None = None) -> np.ndarray | None:
    """`Task.row_scores` of these rows of the probe, by default all. None if the step has neither scores nor head."""
    stored, of_data_set = run.row_scores(step, probe), run.probes[probe].data_set
    if stored is not None and not of_data_set:
        return stored[slice(None) if rows is None else rows]
    if _has_outputs(run, step, probe) and (task := output_task(run, probe)).has_loss:
        content = run.activations(step, probe).digest, run.head_digest(step), run.labels_digest(probe)
        return cached(("row scores", content, task.name, rows), lambda: _through_head(run, step, probe, task, rows))
    return None if stored is None else stored[places_in_data_set(run, probe)[slice(None) if rows is None else rows]]


def _has_outputs(run: Run, step: int, probe: str) -> bool:
    """Whether the step holds the probe's finite activations at the last layer, and the head that reads them."""
    layer = next((name for name, each in run.layers.items() if each.last), None)
    return (probe, layer) in run.recorded_at(step) and bool(run.head_arrays(step)) and run.is_finite(step, probe)


def _through_head(run: Run, step: int, probe: str, task: Task, rows: np.ndarray | None) -> np.ndarray:
    activations, head, labels = run.activations(step, probe), run.head(step), run.labels(probe)
    assert head
    if labels is None:
        shape = (len(activations),) if task.has_classes else (len(activations), len(head.weight))
        labels = task.stored_labels(np.full(shape, np.nan), len(head.weight))
    labels = labels if rows is None else labels[rows]
    blocks = logit_blocks(activations, *head, rows=rows)
    return np.concatenate([task.row_scores(logits, labels[span]) for span, logits in blocks])


def places_in_data_set(run: Run, probe: str) -> np.ndarray:
    """Where each of the probe's rows lies among the scored rows of the data set that it samples."""

    def keys(ids: np.ndarray, positions: np.ndarray | None) -> list:
        return ids.tolist() if positions is None else list(zip(ids.tolist(), positions.tolist(), strict=True))

    scored = run.scored_rows(probe)
    places = {key: place for place, key in enumerate(keys(scored.sample_ids, scored.positions))}
    return np.array([places[key] for key in keys(run.sample_ids(probe), run.positions(probe))])
