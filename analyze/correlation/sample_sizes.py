"""Table 1 of the VOVU paper for any run: how well each way of stopping holds up on fewer samples."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from ...common.errors import InputError
from ...common.threads import on_threads
from ...store import Address, DamagedRunError, Run, open_run, sample_rows
from ...store.tasks import LOSS, task_of
from ..curves.row_scores import row_scores, steps_with_scores
from ..curves.series import require_steps
from ..curves.signals import signal_curves, signal_name
from .api import as_table, default_target, gathered_attrs, signal_row, target_curve

_VALIDATION = "validation_loss"


def sample_size_table(
    run: Address | Run,
    sizes: Sequence[int],
    against: str | None = None,
    *,
    probe: str | None = None,
    layer: str | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> pd.DataFrame:
    """The columns of `correlate` for VOVU, the validation loss and SDR, each from a seeded choice of so many rows.

    Args:
        run: A run or its address.
        sizes: The numbers of rows.
        against, probe, layer, progress: As for `correlate`.

    Example:
        >>> sample_size_table("run.zarr", [50, 150]).pearson.unstack()
    """
    run = require_steps(open_run(run))
    if not len(sizes) or min(sizes) < 2:
        raise InputError("Give at least one sample size, and none below 2.")
    sizes = sorted(set(sizes), reverse=True)
    against = signal_name(run, against or default_target(run))
    target = target_curve(run, against, probe=probe, layer=layer)
    notes, rows = [], {}
    probe = run.probe_name(probe)
    validation = next((name for name, each in run.probes.items() if each.role == "validation"), None)
    if not validation or not run.probes[validation].labels or not steps_with_scores(run, validation):
        validation = None
        notes.append("The validation loss is left out: sampling it needs a labelled validation probe and the head.")
    for name in filter(None, (probe, validation)):
        if too_many := [size for size in sizes if size > run.probes[name].rows]:
            shown = ", ".join(map(str, too_many))
            notes.append(f"Probe {name!r} has {run.probes[name].rows:,} rows, so it is left out at {shown} samples.")
    parts: list[pd.Series | pd.DataFrame] = [target]
    losses = pd.DataFrame()
    if validation:
        losses = _sampled_losses(run, validation, [size for size in sizes if size <= run.probes[validation].rows])
        parts.append(losses)
    for done, size in enumerate(sizes, 1):
        curves = {}
        if size <= run.probes[probe].rows:
            table = signal_curves(run, ["vovu", "sdr"], probe=probe, layer=layer, max_rows=size)
            parts.append(table)
            curves = dict(table.items())
        if size in losses:
            curves[_VALIDATION] = losses[size]
        for name in ("vovu", _VALIDATION, "sdr"):
            if name in curves:
                rows[size, name] = signal_row(run, name, curves[name], target, lower=True)
        if progress:
            progress(done, len(sizes))
    if not rows:
        raise InputError(f"Probe {probe!r} has only {run.probes[probe].rows:,} rows: give smaller sample sizes.")
    result = as_table(rows, ["samples", "signal"])
    result.attrs = gathered_attrs(against, parts, notes)
    return result


def _sampled_losses(run: Run, probe: str, sizes: Sequence[int]) -> pd.DataFrame:
    """The task's loss on a seeded choice of so many rows, with a column for each size."""
    labels, damaged = run.labels(probe), {}
    assert labels is not None
    rows = sample_rows(len(labels), max(sizes, default=0))  # which holds each smaller choice
    known = task_of(run.probes[probe]).known(labels[rows])
    weights = np.array([known * np.isin(rows, sample_rows(len(labels), size)) for size in sizes])

    @np.errstate(all="ignore")  # a choice with no label has no loss
    def at(step: int) -> np.ndarray:
        try:
            scores = row_scores(run, step, probe, rows)
        except DamagedRunError as damage:
            damaged[step] = str(damage)
            return np.full(len(sizes), np.nan)
        assert scores is not None
        return weights @ np.where(known, scores[:, LOSS], 0) / weights.sum(axis=1)

    steps = steps_with_scores(run, probe) if sizes else []
    table = pd.DataFrame(on_threads(at, steps), steps, list(sizes))
    table.attrs = {"notes": [damaged[step] for step in sorted(damaged)], "damaged": sorted(damaged)}
    return table
