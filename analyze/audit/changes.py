"""The samples that were mended or broken between two steps, or between two runs."""

import numpy as np
import pandas as pd

from ...common.errors import InputError
from ...store import Address, Run, open_run
from ...store.tasks import LOSS, MARGIN, PREDICTION
from .columns import described, label_columns, output_columns, with_annotations
from .scores import ScoredProbe, held_out_probe


def changes(
    run: Run | Address,
    other: Run | Address | None = None,
    *,
    step: int | None = None,
    other_step: int | None = None,
    probe: str | None = None,
    other_probe: str | None = None,
) -> pd.DataFrame:
    """A row for each sample that is right on one side and wrong on the other, largest change of loss first.

    Args:
        run: A run, or its address.
        other: Another run with some of the same samples. By default the same run.
        step: By default the step to keep or, if that is the other step, the one before it.
        other_step: By default the last step of the same run, or the step to keep of another.
        probe: By default a validation probe, else a test one, else the training probe.
        other_probe: By default the probe of the same name.

    Returns:
        A table of `sample_id`, `label`, `prediction` and `loss`, with `other_prediction` and `other_loss` for the other
        side. `change` is "mended" if the other side gets the sample right, and else "broken". `attrs["p_value"]` is
        McNemar's test of whether one side is better. Two runs are compared on the sample ids that they share.

    Example:
        >>> changes("run.zarr", step=1, other_step=7)["change"].value_counts().to_dict()
        {'mended': 100, 'broken': 4}
    """
    from scipy.special import bdtr

    run = open_run(run)
    first = ScoredProbe(run, probe or held_out_probe(run))
    same = other is None and other_probe in (None, first.probe)
    second = first if same else ScoredProbe(run if other is None else other, other_probe or first.probe)
    other_step = second.checked_step(second.steps[-1] if other is None and other_step is None else other_step)
    if step is None and same and first.kept_step == other_step:
        step = first.steps[max(first.steps.index(other_step) - 1, 0)]  # a step cannot differ from itself
    step = first.checked_step(step)
    ours, theirs = _shared_samples(first, second)
    before, after = first.scores(step), second.scores(other_step)
    margins = first.by_sample(before[:, MARGIN])[ours], second.by_sample(after[:, MARGIN])[theirs]
    was_right, is_right = (margin > first.least_margin for margin in margins)
    changed = (was_right != is_right) & ~np.isnan(margins[0] + margins[1])
    rows, other_rows = first.first_rows[ours[changed]], second.first_rows[theirs[changed]]

    columns = {"sample_id": first.sample_ids[rows], "change": np.where(is_right[changed], "mended", "broken")}
    if not first.has_sequences:
        columns |= label_columns(first, rows) | output_columns(first, "prediction", before[rows, PREDICTION])
        columns |= output_columns(second, "other_prediction", after[other_rows, PREDICTION])
    losses = first.by_sample(before[:, LOSS])[ours[changed]], second.by_sample(after[:, LOSS])[theirs[changed]]
    table = pd.DataFrame(columns | {"loss": losses[0], "other_loss": losses[1]})
    table = table.iloc[np.argsort(-abs(losses[0] - losses[1]), kind="stable")].reset_index(drop=True)
    mended = int(is_right[changed].sum())
    p_value = min(1.0, 2 * float(bdtr(min(mended, len(table) - mended), len(table), 0.5)))
    table = with_annotations(table, run, first.probe)
    return described(table, first.probe, step, first.notes, other_step=other_step, samples=len(ours), p_value=p_value)


def _shared_samples(first: ScoredProbe, second: ScoredProbe) -> tuple[np.ndarray, np.ndarray]:
    """The samples of each side that the other has too. Ids are often mere row numbers, so the labels must agree."""
    if first is second:
        return (np.arange(len(first.first_rows)),) * 2
    ids = (side.sample_ids[side.first_rows].astype(str) for side in (first, second))
    _, ours, theirs = np.intersect1d(*ids, return_indices=True)
    labels, other_labels = first.labels[first.first_rows[ours]], second.labels[second.first_rows[theirs]]
    if not len(ours) or first.task is not second.task or not np.array_equal(labels, other_labels, equal_nan=True):
        raise InputError(
            f"Probe {first.probe!r} of {first.run.name} and probe {second.probe!r} of {second.run.name} "
            f"{'give the same sample ids different labels' if len(ours) else 'have no sample in common'}: "
            "record both on the same data."
        )
    return ours, theirs
