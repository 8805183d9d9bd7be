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

_MANY_SUSPECTS = 0.15


def samples(
    run: Run | Address,
    probe: str | None = None,
    *,
    step: int | None = None,
    progress: Progress = None,
) -> pd.DataFrame:
    """A row for each sample, in the probe's order. The tokens of a sequence count as one sample.

    A margin is the label's logit less the highest other one (in regression, minus the error), so it is negative where
    the network disagrees with the label. A sample is right if its margin is positive: that of its worst output for
    several labels, and the mean over its tokens for a sequence. In regression it is right if its error is under half
    that of guessing the mean.

    Args:
        run: A run, or its address.
        probe: By default the training probe.
        step: The step of `prediction`, `loss` and `margin`. By default the step to keep.
        progress: Called with the number of steps done, and their total.

    Returns:
        A table with these columns, and the run's previews (`text`) and metadata. A class is its number, and has a
        `_name` column beside it if the run has class names.

        - `sample_id`, `label`; and `prediction`, `loss` and `margin` at `step`. The loss is the task's usual one.
        - `confidence`, `variability`: the mean and the deviation, over all steps, of the label's probability.
        - `suspicion`: minus the mean margin over the steps in `attrs["judged_steps"]`, at which the network had
          learned the task and had not yet memorised its labels. Higher is worse.
        - `suspect`: whether the label is probably wrong. For classes, Penult estimates how many are, and flags the
          most suspicious. In regression the error is over 7 times the median; with several labels the margin is
          below minus half the median's size. Where each token has a label, the worst token decides, and `position`
          names it. A language model's text is never suspect.
        - `suggested_label`: where those steps disagree with the label, what most of them prefer. With several labels
          it is the output to flip, and in regression the mean prediction.
        - `learned_at`: the step from which the sample stays right. Empty if it is wrong at the last step.
        - `forgotten`: how often it went from right to wrong.
        - `memorised`: a training sample that was wrong up to the step to keep, and is right at the end.

    Example:
        >>> table = samples("run.zarr")
        >>> worst = table[table["suspect"]].nlargest(3, "suspicion")
        >>> worst[["sample_id", "label", "suggested_label"]]
             sample_id  label  suggested_label
        120        120      8                3
        100        100      6                1
        130        130      4                9
    """
    scored = ScoredProbe(run, probe)
    step, early = scored.checked_step(step), scored.early_steps
    dynamics, opinion, shown = Dynamics(scored), EarlyOpinion(len(scored.labels)), None
    with one_blas_thread():
        for each, scores in scored.by_step(progress):
            dynamics.add(each, scores)
            if each in early:
                opinion.add(each, scores)
            if each == step:
                shown = scores
    if shown is None or not opinion.steps:
        raise DamagedRunError(scored.damaged[step if shown is None else early[-1]])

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
    notes = scored.notes
    if (share := table["suspect"].mean()) > _MANY_SUSPECTS:
        notes.append(
            f"{share:.0%} of the labels are suspect. So many can also mean that the inputs do not decide the label, "
            "or that the network is too weak: look at some before you change any."
        )
    return described(table, scored.probe, step, notes, judged_steps=opinion.steps, damaged=[*scored.damaged])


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
