"""Choosing a step by one curve: a held-out score, or a signal."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from ...common.errors import InputError
from ..curves.series import Kind, describe, finite, kind_of
from ..curves.signals import chosen_by, lower_is_better
from ..curves.turning import best_of, smooth
from .history import TrainingHistory

Confidence = Literal["high", "medium", "low", "none"]

LOSS_TOLERANCE = 0.02  # as a share of the lowest loss
ACCURACY_TOLERANCE = 0.005
_SIGNAL_TOLERANCE = 0.05  # as a share of the signal's range
_SMALL_PROBE_ROWS = 1000
_FEW_VALUES = 5


@dataclass
class Choice:
    step: int
    evidence: str
    confidence: Confidence
    curve: pd.Series
    good_steps: tuple[int, int]
    worsened: bool  # the run ends worse than it was at `step`
    notes: list[str] = field(default_factory=list)
    votes: dict[str, int] = field(default_factory=dict)


def no_information(history: TrainingHistory, reason: str) -> Choice:
    """The step to keep when nothing speaks for any: the last sound one."""
    sound = history.steps[~history.steps.isin(history.unlearned_steps)]
    steps = sound if len(sound) else history.steps
    first, last = int(steps[0]), int(steps[-1])
    return Choice(last, reason, "none", pd.Series(dtype=float), (first, last), worsened=False)


def from_scores(
    history: TrainingHistory, curve: pd.Series, kind: Kind, evidence: str, confidence: Confidence
) -> Choice:
    """The best step of a loss or an accuracy."""
    if curve.nunique() < 2:
        return no_information(history, f"{evidence} never changes")
    step = best_of(curve, kind == "loss")
    percent = 100 if curve.max() > 1 else 1
    tolerance = LOSS_TOLERANCE * abs(curve[step]) if kind == "loss" else ACCURACY_TOLERANCE * percent
    shortfall = abs(curve - curve[step])
    good = curve.index[shortfall <= tolerance]
    # One bad step at the end may be a stumble, so a longer run must be worse over its whole last tenth.
    worsened = shortfall.iloc[-max(1, round(len(curve) / 10)) :].min() > tolerance
    return Choice(step, evidence, confidence, curve, (int(good[0]), int(good[-1])), bool(worsened))


def from_held_out(history: TrainingHistory, name: str, kind: Kind) -> Choice:
    run = history.run
    curve = history.usable(run.series(name))
    choice = from_scores(history, curve, kind, describe(run, name), "high")
    probe = run.probes.get(name.removesuffix(f"_{kind}")) if run.series_info[name].origin == "computed" else None
    if probe and probe.rows < _SMALL_PROBE_ROWS and choice.confidence == "high":
        choice.confidence = "medium"
        choice.notes.append(f"{name} rests on only {probe.rows:,} rows.")
    if len(curve) < len(history.steps):
        choice.notes.append(f"{name} has a value at {len(curve):,} of {len(history.steps):,} steps.")
        if 2 * len(curve) < len(history.steps) and len(curve) < _FEW_VALUES and choice.confidence != "none":
            choice.confidence = "low"
    logged = finite(run.series(name)).loc[: history.until]
    if choice.confidence != "none" and (best := best_of(logged, kind == "loss")) not in history.all_steps:
        choice.notes.append(f"{name} was best at {run.step_unit} {best}, which the run does not hold.")
    if run.series_info[name].role == "test":
        choice.notes.append("Test data made this choice, so the test score at this step is no longer unbiased.")
    return choice


def from_signal(history: TrainingHistory, name: str, layer: str | None = None) -> Choice:
    """The step that one signal chooses among the trained ones."""
    info, kind = history.run.series_info.get(name), kind_of(name)
    if info and kind and info.role in ("validation", "test"):
        return from_held_out(history, name, kind)
    curve, lower = history.signal(name, layer), lower_is_better(history.run, name)
    if lower is None:
        raise InputError(f"{name!r} has no good direction, so it cannot choose a step: name another signal.")
    trained = curve.index[curve.index.isin(history.trained_steps)]
    if not len(curve):
        return no_information(history, f"{name} has no value at any step")
    if curve.nunique() < 3 or not len(trained):
        return no_information(history, f"{name} has too few different values to show a turn")
    turn = chosen_by(name, curve if name == "vovu" else curve[trained], lower)
    place = min(int(trained.searchsorted(turn)), len(trained) - 1)
    step = int(trained[place])
    level = pd.Series(smooth(curve.to_numpy()) * (1 if lower else -1), curve.index)
    rise = ((level[trained] - level[step]) / np.ptp(level.to_numpy())).to_numpy()
    stretches = (abs(rise) > _SIGNAL_TOLERANCE).cumsum()
    near = trained[(stretches == stretches[place]) & (abs(rise) <= _SIGNAL_TOLERANCE)]
    evidence = "the start of VOVU's lasting rise" if name == "vovu" else f"the best value of {name}"
    return Choice(step, evidence, "low", curve, (int(near[0]), int(near[-1])), bool(rise[-1] > _SIGNAL_TOLERANCE))
