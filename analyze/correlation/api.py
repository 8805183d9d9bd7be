"""Which signals track a series such as the test loss, and how surely."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ...common.errors import InputError
from ...common.wording import listed
from ...store import HELD_OUT_ROLES, Address, Run, open_run
from ..curves.series import (
    AmbiguousSeriesError,
    Criterion,
    choose_series,
    describe,
    finite,
    off_steps_note,
    require_steps,
)
from ..curves.signals import STEP, chosen_by, lower_is_better, series_behind, series_signal, signal_curves, signal_name
from ..curves.turning import best_of, regret
from .significance import associate, holm


def correlate(
    run: Address | Run,
    against: str | None = None,
    signals: str | Sequence[str] | None = None,
    *,
    probe: str | None = None,
    layer: str | None = None,
    max_rows: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> pd.DataFrame:
    """Which signals track a series: a row for each, and one for the bare step number as a baseline.

    Args:
        run: A run or its address.
        against: A series or a metric. By default the test loss, else the validation loss.
        signals: Metrics or series. By default every metric that applies, and every score that is not of test data.
        probe, layer: Where the metrics are measured. By default the training probe and the last hidden layer.
        max_rows: Measure them on a seeded sample of so many rows.
        progress: Called with the steps done and their total.

    Returns:
        A table with these columns. Only stored steps at which both curves are finite count.

        - `pearson`, `spearman`: the correlation of the curves, and of their ranks.
        - `low`, `high`: a 95% interval for `pearson`, widened for autocorrelation.
        - `r_changes`: the correlation of the step-to-step changes.
        - `r_detrended`: the rank correlation of the part of each change that the changes around it do not predict.
        - `p_value`: how often unrelated curves would look this linked, allowing for trend and autocorrelation.
        - `p_adjusted`: `p_value` after Holm's correction for all the table's rows. Go by this one.
        - `p_naive`: the usual t-test, which wrongly takes the steps to be independent.
        - `chosen`: the step of the signal's best value, or for VOVU the start of its lasting rise.
        - `d`: the distance from `chosen` to the best step of `against`.
        - `regret`: how much worse `against` is at `chosen` than at its best, as a share of the best.
        - `steps`, `note`: how many steps were used, and why a value is missing.

    Example:
        >>> table = correlate("run.zarr", "test_loss", ["vovu", "val_loss"])
        >>> list(table.index)
        ['vovu', 'val_loss', 'step']
        >>> table[["pearson", "p_adjusted", "chosen", "regret"]]
    """
    run = require_steps(open_run(run))
    against = signal_name(run, against or default_target(run))
    options: dict[str, Any] = {"probe": probe, "layer": layer, "max_rows": max_rows}
    target = target_curve(run, against, **options)
    asked = [signals] if isinstance(signals, str) else signals
    curves = signal_curves(run, asked and [signal_name(run, name) for name in asked], progress=progress, **options)
    attrs = gathered_attrs(against, [target, curves])
    if signals is None:
        for name, info in run.series_info.items():
            if (info.kind or name in curves) and info.role != "test":
                curves[series_signal(name)] = run.series(name)
        curves = curves.drop(columns=against, errors="ignore")
    curves[STEP] = curves.index.astype(float)
    rows = {name: signal_row(run, name, curves[name], target, lower_is_better(run, name)) for name in curves.columns}
    table = as_table(rows, ["signal"])
    table.attrs = attrs
    return table


def default_target(run: Run) -> str:
    """The main loss on test data, else on validation data. Failing both, their main score of another kind."""
    found: list[Criterion] = []
    for role in reversed(HELD_OUT_ROLES):
        try:
            found += filter(None, [choose_series(run, role)])
        except AmbiguousSeriesError:
            scores = listed(name for name, info in run.series_info.items() if info.role == role and info.direction)
            raise InputError(
                f"None of the {role} scores {scores} is evidently the main one: name one with --against."
            ) from None
        if found and found[-1].kind == "loss":
            return series_signal(found[-1].name)
    if found:
        return series_signal(found[0].name)
    if off_steps := off_steps_note(run, "test", "loss") or off_steps_note(run, "validation", "loss"):
        raise InputError(off_steps)
    held = f"name one of {listed(run.series_info)} to correlate against, or " if run.series_info else ""
    raise InputError(f"{run.address} has no test or validation loss: {held}attach a log that has one.")


def target_curve(run: Run, name: str, **options: Any) -> pd.Series:
    """The finite values of a series or a metric at the run's steps, with notes in its `attrs`."""
    table = signal_curves(run, [name], **options)
    target, notes = finite(table[name]), [*table.attrs["notes"]]
    if (series := series_behind(run, name)) and run.series_info[series].has_both_origins:
        notes.append(f"Correlated against {describe(run, series)}.")
    if len(target) < len(table):
        notes.append(f"{name} has a finite value at {len(target):,} of {len(table):,} steps; only those are used.")
    target.attrs = table.attrs | {"notes": notes}
    return target


def gathered_attrs(
    against: str, parts: Sequence[pd.Series | pd.DataFrame], notes: Sequence[str] = ()
) -> dict[Any, Any]:
    return {
        "against": against,
        "notes": list(dict.fromkeys([*notes, *(note for part in parts for note in part.attrs["notes"])])),
        "damaged": sorted({step for part in parts for step in part.attrs["damaged"]}),
    }


def signal_row(run: Run, name: str, curve: pd.Series, target: pd.Series, lower: bool | None) -> dict[str, Any]:
    curve = finite(curve[curve.index.isin(target.index)])
    found = associate(curve.to_numpy(), target[curve.index].to_numpy(), curve.index.to_numpy(float))._asdict()
    row = found | {"chosen": None, "d": None, "regret": math.nan, "steps": len(curve)}
    target_lower = lower_is_better(run, str(target.name))
    if lower is not None and not math.isnan(found["pearson"]):
        row["chosen"] = step = chosen_by(name, curve, lower)
        if target_lower is not None:
            row |= {"d": abs(step - best_of(target, target_lower)), "regret": regret(target, step, target_lower)}
    if name == STEP and not math.isnan(found["pearson"]):
        row |= {
            "r_detrended": math.nan,
            "p_value": math.nan,
            "note": "the baseline, which is what a signal gets for merely drifting with time",
        }
    return row


def as_table(rows: dict[Any, dict[str, Any]], index: list[str]) -> pd.DataFrame:
    """The rows of `signal_row`, with their p-values corrected for being tested together."""
    table = pd.DataFrame(list(rows.values()), index=pd.Index(list(rows))).rename_axis(index)
    table.insert(list(table).index("p_naive"), "p_adjusted", holm(table["p_value"].to_numpy(np.float64)))
    table["note"] = table.pop("note")
    return table.astype({"chosen": "Int64", "d": "Int64"})
