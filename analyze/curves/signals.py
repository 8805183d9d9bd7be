"""Metrics and series alike as curves over a run's steps, each with its good direction and its choice of step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pandas as pd

from ...common.errors import InputError
from ...common.wording import listed
from ...store import Run
from ..measure.api import metrics
from ..measure.registry import find_metrics, known_metrics
from .series import kind_of
from .turning import best_of, lasting_rise

STEP = "step"


def signal_curves(
    run: Run, names: Sequence[str] | None, steps: Sequence[int] | None = None, **options: Any
) -> pd.DataFrame:
    """A column for each metric or series, by default for every metric that has a value. Takes `metrics`' options.

    Damaged steps are NaN. `attrs["damaged"]` lists them, and `attrs["notes"]` explains what is missing.
    """
    series = run.series_info
    wanted = None if names is None else [name for name in names if name not in series]
    try:
        find_metrics(wanted)
    except InputError as error:
        raise InputError(f"{error} The run's series are {listed(series, 20)}." if series else str(error)) from None
    table, attrs = pd.DataFrame(index=pd.Index(run.steps if steps is None else steps, name=STEP)), {}
    if wanted != []:
        measured = metrics(run, wanted, steps=steps, skip_damaged=True, **options)
        attrs = measured.attrs
        table = (measured.dropna(axis=1, how="all") if names is None else measured).reindex(table.index)
    if names is not None:
        table = pd.DataFrame({name: run.series(name) if name in series else table[name] for name in names}, table.index)
    table.attrs = {"notes": attrs.get("notes", []), "damaged": attrs.get("damaged", [])}
    return table


def lower_is_better(run: Run, name: str) -> bool | None:
    """None for a signal with no good direction. The step number stands for keeping the last step."""
    if name not in run.series_info and (metric := known_metrics().get(name)):
        return None if metric.better is None else metric.better == "lower"
    return False if name == STEP else {"loss": True, "accuracy": False, None: None}[kind_of(name)]


def chosen_by(name: str, curve: pd.Series, lower: bool) -> int:
    """VOVU chooses the start of its lasting rise, and any other signal its best value."""
    return lasting_rise(curve) if name == "vovu" else best_of(curve, lower)


def depends_on_scale(name: str) -> bool:
    """Whether rescaling or widening a network changes this metric, so that it compares only like networks."""
    return name in known_metrics() and not known_metrics()[name].scale_free
