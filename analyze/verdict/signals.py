"""Choosing a step by one metric of the activations."""

from __future__ import annotations

import numpy as np
import pandas as pd

from ...common.errors import InputError
from ..curves.signals import chosen_by, lower_is_better
from ..curves.turning import smooth
from .choice import Choice, is_late, no_choice
from .history import TrainingHistory

_TOLERANCE = 0.05  # as a share of the signal's range


def from_signal(history: TrainingHistory, name: str, layer: str | None = None) -> Choice:
    """The step that one signal chooses among the trained ones."""
    curve, lower = history.signal(name, layer), lower_is_better(history.run, name)
    if lower is None:
        raise InputError(
            f"{name!r} has no good direction, so it cannot choose a step: name another signal, or give a series' "
            "direction with --maximize or --minimize."
        )
    trained = curve.index[curve.index.isin(history.trained_steps)]
    if not len(curve):
        return no_choice(history, f"{name} has no value at any step")
    if curve.nunique() < 3 or not len(trained):
        return no_choice(history, f"{name} has too few different values to show a turn")
    turn = chosen_by(name, curve if name == "vovu" else curve[trained], lower)
    place = min(int(trained.searchsorted(turn)), len(trained) - 1)
    step = int(trained[place])
    level = pd.Series(smooth(curve.to_numpy()) * (1 if lower else -1), curve.index)
    rise = ((level[trained] - level[step]) / np.ptp(level.to_numpy())).to_numpy()
    stretches = (abs(rise) > _TOLERANCE).cumsum()
    near = trained[(stretches == stretches[place]) & (abs(rise) <= _TOLERANCE)]
    evidence = "the start of VOVU's lasting rise" if name == "vovu" else f"the best value of {name}"
    return Choice(
        step,
        evidence,
        "low",
        (int(near[0]), int(near[-1])),
        f"It is at {evidence}" + (f", in layer {layer}." if layer else "."),
        "worse" if rise[-1] > _TOLERANCE else "improving" if is_late(curve, step) else "level",
        curve,
        name,
        lower_is_better=lower,
        probe=history.training_probe,
        layer=layer,
    )
