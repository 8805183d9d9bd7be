"""Choosing a step by its calibrated loss: the lowest over a temperature that divides the logits.

Held-out loss often turns because the network grows overconfident while it still gets more accurate, and a
temperature mends that (Berta and others, 2025, "Rethinking Early Stopping").
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from ...common.errors import InputError
from ...common.wording import counted
from ...store import Role, sample_rows
from ...store.tasks import logit_blocks, task_of
from ..curves.series import probe_score
from .choice import Choice, no_choice, only_guessing
from .held_out import judged, resampled
from .history import TrainingHistory
from .row_values import in_groups, sample_numbers

_LOGITS_A_STEP, _FEWEST_ROWS = 2**24, 1000
_WIDEST = 50  # the highest temperature, and one over the lowest
# Rows that are all answered rightly would drive the temperature to zero. This is the deviation of a normal prior on its
# logarithm, which matters only where the rows hold few mistakes.
_PRIOR = 1.0


def from_calibrated(history: TrainingHistory, role: Role) -> Choice:
    run = history.run
    probe = calibration_probe(history, role)
    if probe is None and any(task.has_loss and not task.has_accuracy for task in map(task_of, run.probes.values())):
        raise InputError(f"A temperature divides a classifier's logits, and {run.address} has none: choose by loss.")
    if probe is None:
        raise InputError(
            f"A temperature needs a classifier's logits on labelled {role} rows, and {run.address} has none at two or "
            f"more steps: record or replay a {role} probe, or choose by loss."
        )
    if history.never_beat_guessing(probe):
        return only_guessing(history, probe)
    fits = history.by_step("calibrated", probe, history.steps_with_head(probe), lambda step: _fit(history, step, probe))
    fits = {step: fit for step, fit in fits.items() if np.isfinite(fit[1]).all() and fit[1][1].any()}
    curve = pd.Series({step: groups[0].sum() / groups[1].sum() for step, (_, groups) in fits.items()}, dtype=float)
    if curve.nunique() < 2:
        return no_choice(history, "the calibrated loss never changes")
    choice = judged(curve, True, resampled([groups for _, groups in fits.values()]), f"the calibrated loss on {probe}")
    temperature, groups = fits[choice.step]
    accuracy = probe_score(run, "accuracy", probe)
    return replace(
        choice,
        reason=f"So calibrated, it has the lowest loss on {probe}: {curve[choice.step]:.4g}, "
        f"on {counted(min(run.probes[probe].rows, round(groups[1].sum())), 'row')}.",
        measure="calibrated_loss",
        kind="loss",
        probe=probe,
        accuracy=None if accuracy is None else history.usable(accuracy),
        temperature=temperature,
    )


def calibration_probe(history: TrainingHistory, role: Role) -> str | None:
    """The largest probe of this role whose logits a temperature can divide."""
    probes = history.run.probes
    fit = [name for name, probe in probes.items() if probe.role == role and task_of(probe).has_accuracy]
    fit = [name for name in fit if len(history.steps_with_head(name)) > 1]
    return max(fit, key=lambda name: probes[name].rows, default=None)


def _fit(history: TrainingHistory, step: int, probe: str) -> tuple[float, np.ndarray]:
    """The temperature, and the loss that it gives, `in_groups`."""
    from scipy.optimize import minimize_scalar

    run = history.run
    task, labels, head = task_of(run.probes[probe]), run.labels(probe), run.head(step)
    assert head and labels is not None
    known = np.flatnonzero(task.known(labels))
    rows = known[sample_rows(len(known), max(_FEWEST_ROWS, _LOGITS_A_STEP // len(head.weight)))]
    labels, blocks = labels[rows], list(logit_blocks(run.activations(step, probe), *head, rows=rows))
    weights = task.known(labels)

    def totals(logarithm: float) -> np.ndarray:
        scaled = (task.losses(logits / math.exp(logarithm), labels[span]) for span, logits in blocks)
        return np.concatenate([np.empty(0), *scaled]) * weights

    found = minimize_scalar(
        lambda logarithm: totals(logarithm).sum() + (logarithm / _PRIOR) ** 2 / 2,
        bounds=(-math.log(_WIDEST), math.log(_WIDEST)),
        options={"xatol": 1e-3},
    )
    samples = sample_numbers(run, probe)[rows]
    return math.exp(found.x), in_groups(np.bincount(samples, totals(found.x)), np.bincount(samples, weights))
