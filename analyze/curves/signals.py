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
from .turning import best_of, lasting_rise

STEP = "step"
_METRIC, _SERIES = "metric:", "series:"


def series_signal(name: str) -> str:
    """What a series is called among signals. The bare name is the metric's, if there is one of that name."""
    return _SERIES + name if name in known_metrics() else name


def signal_name(run: Run, asked: str) -> str:
    """The signal that a user means, by the name that the other functions here take. A name that fits two is refused."""
    if asked in run.series_info:
        if asked in known_metrics():
            raise InputError(
                f"{asked!r} is both a metric and one of the run's series: write {_METRIC}{asked} or {_SERIES}{asked}."
            )
        return asked
    if (series := asked.removeprefix(_SERIES)) in run.series_info:
        return series_signal(series)
    try:
        return find_metrics(asked.removeprefix(_METRIC))[0].name
    except InputError as error:
        held = f" The run's series are {listed(run.series_info, 20)}." if run.series_info else ""
        raise InputError(f"{error}{held}") from None


def series_behind(run: Run, signal: str) -> str | None:
    """The series that a signal stands for. None for a metric."""
    names = () if signal in known_metrics() else (signal, signal.removeprefix(_SERIES))
    return next((name for name in names if name in run.series_info), None)


def signal_curves(
    run: Run, names: Sequence[str] | None, steps: Sequence[int] | None = None, **options: Any
) -> pd.DataFrame:
    """A column for each metric or series, by default for every metric that has a value. Takes `metrics`' options.

    Damaged steps are NaN. `attrs["damaged"]` lists them, and `attrs["notes"]` explains what is missing.
    """
    series = {name: run.series(found) for name in names or () if (found := series_behind(run, name))}
    wanted = None if names is None else [signal_name(run, _METRIC + name) for name in names if name not in series]
    table, attrs = pd.DataFrame(index=pd.Index(run.steps if steps is None else steps, name=STEP)), {}
    if wanted != []:
        measured = metrics(run, wanted, steps=steps, skip_damaged=True, **options)
        attrs = measured.attrs
        table = (measured.dropna(axis=1, how="all") if names is None else measured).reindex(table.index)
    if names is not None:
        table = pd.DataFrame({name: series[name] if name in series else table[name] for name in names}, table.index)
    table.attrs = {"notes": attrs.get("notes", []), "damaged": attrs.get("damaged", [])}
    return table


def lower_is_better(run: Run, name: str) -> bool | None:
    """None for a signal with no good direction. The step number stands for keeping the last step."""
    if series := series_behind(run, name):
        better = run.series_info[series].direction
    else:
        better = known_metrics()[name].better if name in known_metrics() else "higher" if name == STEP else None
    return None if better is None else better == "lower"


def chosen_by(name: str, curve: pd.Series, lower: bool) -> int:
    """VOVU chooses the start of its lasting rise, and any other signal its best value."""
    return lasting_rise(curve) if name == "vovu" else best_of(curve, lower)


def depends_on_scale(name: str) -> bool:
    """Whether rescaling or widening a network changes this metric, so that it compares only like networks."""
    return name in known_metrics() and not known_metrics()[name].scale_free
