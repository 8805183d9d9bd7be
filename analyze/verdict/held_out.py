"""Choosing a step by a held-out score, with a range and a confidence from paired differences between its rows."""

from __future__ import annotations

import math
import shlex
from dataclasses import replace

import numpy as np
import pandas as pd

from ...common.wording import counted
from ..curves.series import Criterion, Kind, describe, finite, series_named
from ..curves.turning import best_of
from .choice import ACCURACY_TOLERANCE, LOSS_TOLERANCE, Choice, Confidence, no_choice, only_guessing, span_of, trend_of
from .history import TrainingHistory
from .row_values import in_groups, row_values

_DRAWS = 1000
_STANDARD_ERRORS = 1.645  # within which a step may be as good: a one-sided test at 5%
# The expected shortfall from the truly best step, in tolerances, up to which confidence is high and medium.
_HIGH, _MEDIUM = 0.5, 1.5
_ASSUMED_ROWS = 1000
_FEW_VALUES = 5


def from_series(history: TrainingHistory, criterion: Criterion) -> Choice:
    """The best step of one series."""
    run, name, kind = history.run, criterion.name, criterion.kind
    curve = history.usable(run.series(name))
    history.notes += criterion.notes
    if history.never_beat_guessing(criterion.probe):
        return only_guessing(history, criterion.probe)
    if curve.nunique() < 2:
        return no_choice(history, f"{name} never changes")
    choice = judged(curve, criterion.lower, _errors(history, criterion, curve), describe(run, name))
    _note_gaps(history, criterion, curve)
    if criterion.role in ("train", "perturbed") or len(curve) < min(_FEW_VALUES, len(history.steps) / 2):
        choice.confidence = "low"
    if not criterion.rows:
        choice.confidence = "medium" if choice.confidence == "high" else choice.confidence
        history.notes.append(
            f"{name} is assumed to rest on {_ASSUMED_ROWS:,} rows. For a truer range and confidence, give their "
            f"number: penult log RUN --rows {shlex.quote(f'{name}=N')}."
        )
    is_whole = criterion.role and kind and run.series_info[name].is_whole
    on_rows = f", on {counted(criterion.rows, 'row')}" if criterion.rows else ""
    return replace(
        choice,
        reason=f"It has the {'lowest' if criterion.lower else 'highest'} {name}: {curve[choice.step]:.4g}{on_rows}.",
        measure=f"{criterion.role}_{kind}" if is_whole else name,
        kind=kind,
        probe=criterion.probe,
        accuracy=accuracy_beside(history, criterion),
    )


def accuracy_beside(history: TrainingHistory, criterion: Criterion) -> pd.Series | None:
    """The accuracy on the same data, as a share."""
    run = history.run
    names = series_named(run, criterion.role, "accuracy") if criterion.role else []
    names.sort(key=lambda name: run.series_info[name].probe != criterion.probe)
    return as_share(history.usable(run.series(names[0]))) if names else None


def as_share(accuracy: pd.Series) -> pd.Series:
    return accuracy / (100 if accuracy.max() > 1 else 1)


def judged(curve: pd.Series, lower: bool, errors: np.ndarray, evidence: str) -> Choice:
    """The best step of a curve. `errors` are draws by steps: how the curve might differ on other rows."""
    step = best_of(curve, lower)
    place, values = curve.index.tolist().index(step), curve.to_numpy(float)
    shortfall = pd.Series(abs(values - values[place]), curve.index)
    paired = errors - errors[:, [place]]
    tolerance = _tolerance(curve, lower)
    is_good = shortfall <= np.maximum(tolerance, _STANDARD_ERRORS * paired.std(axis=0))
    expected = (paired - shortfall.to_numpy()).max(axis=1).mean()
    confidence: Confidence = (
        "high" if expected <= _HIGH * tolerance else "medium" if expected <= _MEDIUM * tolerance else "low"
    )
    choice = Choice(step, evidence, confidence, span_of(is_good), "", trend_of(~is_good, step), curve)
    advice = "More held-out rows would make the choice surer." if confidence == "low" else None
    return replace(choice, lower_is_better=lower, advice=advice)


def resampled(groups: list[np.ndarray]) -> np.ndarray:
    """Draws by steps of the error in a mean, from each step's `in_groups`. Every step meets the same draws."""
    totals, weights = np.stack(groups, axis=2)
    deviations = (totals - weights * totals.sum(axis=0) / weights.sum(axis=0)) / weights.sum(axis=0)
    return np.random.default_rng(0).normal(size=(_DRAWS, len(deviations))) @ deviations


def _full_marks(curve: pd.Series, lower: bool) -> int | None:
    """1 or 100 for a score that is counted in points, such as accuracy or F1."""
    if lower or curve.min() < 0 or curve.max() > 100:
        return None
    return 100 if curve.max() > 1 else 1


def _tolerance(curve: pd.Series, lower: bool) -> float:
    """A difference that is too small to matter."""
    full = _full_marks(curve, lower)
    return ACCURACY_TOLERANCE * full if full else LOSS_TOLERANCE * abs(curve[best_of(curve, lower)])


def typical_errors(curve: pd.Series, lower: bool, rows: float) -> np.ndarray:
    """Draws by steps of a score's error, from no more than its number of rows."""
    best, full = curve[best_of(curve, lower)], _full_marks(curve, lower)
    # The deviation of one row's difference between two nearby steps, as is typical of the benchmark's runs.
    spread = math.sqrt(0.4 * full * (full - best + full / rows)) if full else 0.6 * abs(best)
    return np.random.default_rng(0).normal(0, spread / math.sqrt(2 * rows), (_DRAWS, len(curve)))


def _errors(history: TrainingHistory, criterion: Criterion, curve: pd.Series) -> np.ndarray:
    """From the probe's rows where the run holds them, and otherwise from their number."""
    run, probe, rows, lower = history.run, criterion.probe, criterion.rows or _ASSUMED_ROWS, criterion.lower
    errors = typical_errors(curve, lower, rows)
    if probe is None or criterion.kind not in ("loss", "accuracy"):
        return errors
    kind: Kind = "loss" if criterion.kind == "loss" else "accuracy"

    def grouped(step: int) -> np.ndarray | bool:
        values = row_values(run, step, probe, kind)
        return in_groups(*values) if values else False

    # A step that is far behind stays behind on any rows, and need not be read.
    contenders = curve.index[abs(curve - curve[best_of(curve, lower)]) <= _tolerance(curve, lower) + 20 * errors.std()]
    groups = history.by_step(("groups", kind), probe, contenders, grouped)
    if groups := {step: each for step, each in groups.items() if each is not False and np.isfinite(each).all()}:
        scale = (_full_marks(curve, lower) or 1) * math.sqrt(run.probes[probe].rows / rows)
        paired = scale * resampled(list(groups.values()))
        errors += paired.mean(axis=1, keepdims=True)  # what all steps share cancels, also for those not read
        errors[:, curve.index.get_indexer(pd.Index(list(groups)))] = paired
    return errors


def _note_gaps(history: TrainingHistory, criterion: Criterion, curve: pd.Series) -> None:
    run, name = history.run, criterion.name
    if len(curve) < len(history.steps):
        history.notes.append(f"{name} has a value at {len(curve):,} of {len(history.steps):,} steps.")
    logged = finite(run.series(name)).loc[: history.until]
    if (best := best_of(logged, criterion.lower)) not in history.all_steps:
        history.notes.append(f"{name} was best at {run.step_unit} {best}, which the run does not hold.")
