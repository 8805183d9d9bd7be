"""Scores of a probe's rows through the stored head."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd

from ...common.threads import on_threads
from ...store import DamagedRunError, Run, sample_rows
from ...store.tasks import CLASS_TASKS
from ..cache import cached

_VALUES_AT_A_TIME = 2**21
# Underconfidence is a ratio of two means, which a sample gives well enough. Fewer rows where outputs are many.
_MOST_ROWS, _FEWEST_ROWS, _OUTPUTS_A_STEP = 20_000, 1_000, 2**26


def steps_with_head(run: Run, probe: str) -> list[int]:
    """The steps at which the probe's labelled rows can be sent through the model's own last layer."""
    if not run.probes[probe].labels or not run.layers or not run.layers[run.layer_name()].last:
        return []
    return [step for step in run.steps_with(probe) if run.head_arrays(step) and run.is_finite(step, probe)]


def underconfidence(
    run: Run, probe: str, steps: Sequence[int], progress: Callable[[int, int], None] | None = None
) -> pd.DataFrame:
    """The entropy of the predictions over their cross-entropy with the labels: 1 for a calibrated classifier."""
    labels = run.labels(probe)
    if labels is None or labels.ndim != 1 or run.probes[probe].task not in CLASS_TASKS:
        steps = []

    def at(step: int) -> list[float]:
        assert labels is not None
        head = run.head_arrays(step)
        count = min(_MOST_ROWS, max(_FEWEST_ROWS, _OUTPUTS_A_STEP // len(head[0]))) if head else None
        labelled = np.flatnonzero(labels >= 0)
        entropy = loss = 0.0
        for rows, outputs in _outputs(run, step, probe, labelled[sample_rows(len(labelled), count)]):
            if outputs.shape[1] == 1:
                outputs = np.column_stack([np.zeros(len(outputs)), outputs])
            outputs -= outputs.max(axis=1, keepdims=True)
            outputs -= np.log(np.exp(outputs).sum(axis=1, keepdims=True))
            entropy -= float((np.exp(outputs) * outputs).sum())
            loss -= float(outputs[np.arange(len(rows)), labels[rows]].sum())
        return [entropy / loss if loss else math.nan]

    return _by_step(run, probe, steps, ["underconfidence"], at, progress)


def _outputs(run: Run, step: int, probe: str, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    activations, head = run.activations(step, probe), run.head(step)
    assert head
    size = max(1, _VALUES_AT_A_TIME // max(head.weight.shape))
    precision = np.result_type(activations.dtype, head.weight.dtype, np.float32)
    weight = head.weight.T.astype(precision, copy=False)
    for start in range(0, len(rows), size):
        block = rows[start : start + size]
        yield block, (activations[block].astype(precision, copy=False) @ weight).astype(np.float64) + head.bias


def _by_step(
    run: Run,
    probe: str,
    steps: Sequence[int],
    columns: Sequence[str | int],
    compute: Callable[[int], list[float]],
    progress: Callable[[int, int], None] | None = None,
) -> pd.DataFrame:
    """`compute` at each step, cached. A damaged step is left out, and named in `attrs` as `metrics` does."""

    @np.errstate(all="ignore")  # a diverged head scores NaN
    def work(step: int) -> list[float] | DamagedRunError:
        content = run.activations(step, probe).digest, run.head_digest(step), run.labels_digest(probe)
        try:
            return cached(("head scores", list(columns), run.probes[probe].task, content), partial(compute, step))
        except DamagedRunError as damage:
            return damage

    rows, damaged = {}, {}
    for step, outcome in zip(steps, on_threads(work, steps, progress=progress), strict=True):
        if isinstance(outcome, DamagedRunError):
            damaged[step] = str(outcome)
        else:
            rows[step] = outcome
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), dtype=np.int64, name="step"), list(columns), float)
    table.attrs = {"notes": list(damaged.values()), "damaged": list(damaged)}
    return table
