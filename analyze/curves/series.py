"""Finds a run's loss and accuracy series, whatever its framework called them."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Literal

import numpy as np
import pandas as pd

from ...common.errors import InputError
from ...store import Origin, Role, Run

Kind = Literal["loss", "accuracy"]

_WORDS: dict[Kind, set[str]] = {
    "loss": {"loss", "nll", "crossentropy"},
    "accuracy": {"accuracy", "acc", "top"},
}


def kind_of(name: str) -> Kind | None:
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}
    if words & {"err", "error", "scale", "weight"}:  # as in top1_error and loss_scale
        return None
    return next((kind for kind, marks in _WORDS.items() if words & marks), None)


def series_named(run: Run, role: Role, kind: Kind) -> list[str]:
    """The series of this role and kind that have a value at one of the run's steps, the plainest name first."""
    names = _of(run, role, kind)
    # A value of one batch is noisier than the epoch's, and a longer name is a part of the loss or a top-5 accuracy.
    names.sort(key=lambda name: (name.endswith("step"), bool(re.search(r"(?<!\d)5(?!\d)", name)), len(name), name))
    return [name for name in names if _has_value(run.series_values(name), run.steps)]


def _has_value(values: Mapping[int, float], steps: list[int]) -> bool:
    return any(math.isfinite(values.get(step, math.nan)) for step in steps)


def off_steps_note(run: Run, role: Role, kind: Kind) -> str | None:
    """Why a series that the user can see in the run is of no use, if it was logged only between the run's steps."""
    names = _of(run, role, kind)
    if not names or series_named(run, role, kind):
        return None
    logged, held = (", ".join(map(str, steps[:3])) for steps in (list(run.series(names[0]).index), run.steps))
    return (
        f"{names[0]} has no finite value at any of the run's steps: it begins at {logged} and they at {held}. "
        "Check that the log counts steps as the run does."
    )


def _of(run: Run, role: Role, kind: Kind) -> list[str]:
    return [name for name, info in run.series_info.items() if info.role == role and kind_of(name) == kind]


def require_steps(run: Run) -> Run:
    if not run.steps:
        raise InputError(f"{run.address} has no step yet: record, replay or import activations into it first.")
    return run


def at_steps(run: Run, name: str, origin: Origin | None = None) -> pd.Series:
    """A series at the run's own steps: a log may also hold steps that have no checkpoint."""
    series = run.series(name, origin)
    return series[series.index.isin(run.steps)]


def finite_at_steps(run: Run, name: str, origin: Origin | None = None) -> pd.Series:
    return finite(at_steps(run, name, origin))


def finite(curve: pd.Series) -> pd.Series:
    return curve[np.isfinite(curve)]


def probe_score(run: Run, kind: Kind, probe: str | None = None) -> pd.Series | None:
    """The score that was computed on a probe's own rows. A logged one is an average over changing weights."""
    name = f"{run.probe_name(probe)}_{kind}"
    return at_steps(run, name, "computed") if run.contents.series.get(name, {}).get("computed") else None


def describe(run: Run, name: str) -> str:
    """The series' name, with its origin where the run holds both."""
    return f"{name} (the logged one)" if run.series_info[name].has_both_origins else name
