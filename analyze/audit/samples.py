"""A row for each sample: how it fared over training, and how suspect its label is."""

from typing import Any

import numpy as np
import pandas as pd

from ...common.threads import one_blas_thread
from ...store import Address, DamagedRunError, Run
from ...store.tasks import LOSS, MARGIN, PREDICTION
from .columns import described, label_columns, output_columns, with_annotations
from .dynamics import Dynamics, EarlyOpinion
from .label_noise import flag_suspects
from .scores import Progress, ScoredProbe


def samples(
    run: Run | Address,
    probe: str | None = None,
    *,
    step: int | None = None,
    progress: Progress = None,
) -> pd.DataFrame:
    """A row for each sample, in the probe's order. Tokens are gathered by sequence. docs/samples.md has the columns.

    Args:
        run: A run, or its address.
        probe: By default the training probe.
        step: The step of `prediction`, `loss` and `margin`. By default the step to keep.
        progress: Called with the number of steps done, and their total.

    >>> table = samples("run.zarr")
    >>> table[table["suspect"]].sort_values("suspicion", ascending=False)
    """
    scored = ScoredProbe(run, probe)
    step, end = scored.checked_step(step), scored.steps.index(scored.kept_step)
    # The first steps know too little, and those after the step to keep have memorised the wrong labels.
    early = scored.steps[end // 3 : end + 1]
    dynamics, opinion, shown = Dynamics(scored), EarlyOpinion(len(scored.labels)), None
    with one_blas_thread():
        for each, scores in scored.by_step(progress):
            dynamics.add(each, scores)
            if each in early:
                opinion.add(each, scores)
            if each == step:
                shown = scores
    if shown is None or not opinion.steps:
        raise DamagedRunError(scored.damaged[step if shown is None else scored.kept_step])

    margins, early_margins = opinion.margin, scored.by_sample(opinion.margin)
    rows = _worst_rows(scored, margins)
    columns: dict[str, Any] = {"sample_id": scored.sample_ids[rows]}
    if scored.has_sequences:
        columns["tokens"] = np.bincount(scored.sample_of_row)
    suspicion, suggestion = -early_margins, {}
    if not scored.task.predicts_tokens:
        if scored.positions is not None:
            columns["position"] = scored.positions[rows]
        columns |= label_columns(scored, rows) | output_columns(scored, "prediction", shown[rows, PREDICTION])
        better = opinion.rival if scored.task.has_accuracy else opinion.prediction
        suspicion = -margins[rows]
        suggestion = output_columns(
            scored, "suggested_label", np.where(margins[rows] < scored.least_margin, better[rows], np.nan)
        )
    columns |= {"loss": scored.by_sample(shown[:, LOSS]), "margin": scored.by_sample(shown[:, MARGIN])}
    if scored.task.has_accuracy:
        columns |= {"confidence": dynamics.confidence, "variability": dynamics.variability}
    columns |= {
        "suspicion": suspicion,
        "suspect": flag_suspects(scored, margins)[rows],
        **suggestion,
        "learned_at": pd.arrays.IntegerArray(dynamics.right_since, ~dynamics.is_right),
        "forgotten": dynamics.forgotten,
        "memorised": dynamics.is_right & (early_margins < scored.least_margin) & _could_memorise(scored, shown, step),
    }
    table = with_annotations(pd.DataFrame(columns), scored.run, scored.probe)
    return described(table, scored.probe, step, scored.notes, judged_steps=opinion.steps, damaged=[*scored.damaged])


def _worst_rows(scored: ScoredProbe, margins: np.ndarray) -> np.ndarray:
    """Each sample's row of lowest margin, since one wrong tag makes a sequence's labels wrong."""
    if not scored.has_sequences:
        return scored.first_rows
    order = np.lexsort((margins, scored.sample_of_row))
    return order[np.searchsorted(scored.sample_of_row[order], np.arange(len(scored.first_rows)))]


def _could_memorise(scored: ScoredProbe, shown: np.ndarray, step: int) -> np.ndarray | bool:
    """Whether a sample was trained on, and was still wrong when the network stopped gaining on new data."""
    if scored.record.role != "train" or scored.kept_step == scored.steps[-1]:
        return False
    kept = shown if step == scored.kept_step else scored.scores(scored.kept_step)
    return scored.by_sample(kept[:, MARGIN]) <= scored.least_margin
