"""Picks the series that chooses a step, by what the run declares about each."""

from __future__ import annotations

import math
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import pandas as pd

from ...common.errors import InputError
from ...common.wording import listed
from ...store import Role, Run
from ...store.series import Direction, SeriesInfo, why_not_logged

Kind = Literal["loss", "accuracy"]


class AmbiguousSeriesError(InputError):
    """Several series could choose the step, they disagree, and none is evidently the main one."""


@dataclass(frozen=True)
class Criterion:
    """The series that chooses a step."""

    name: str
    role: Role | None
    kind: str | None  # "loss", "accuracy", "f1", ...; None for a series of which only the direction is known
    direction: Direction  # which is better
    rows: int | None  # that each value rests on, if known
    probe: str | None  # whose rows give this curve, or one that agrees with it
    notes: tuple[str, ...] = ()

    @property
    def lower(self) -> bool:
        return self.direction == "lower"


def choose_series(
    run: Run,
    role: Role = "validation",
    objective: Kind = "loss",
    *,
    maximize: str | None = None,
    minimize: str | None = None,
    steps: Iterable[int] | None = None,
) -> Criterion | None:
    """The one series by which to compare `steps`, by default all. None if the role has no score at two of them.

    `maximize` or `minimize` names it, whatever its role. Otherwise it is the main series of the objective's kind,
    else the one that the framework monitors, else the main one of another kind, which the result's `kind` shows.
    Raises AmbiguousSeriesError where several are left that would keep different steps.
    """
    info, among = run.series_info, run.steps if steps is None else list(steps)
    if maximize and minimize:
        raise InputError("Name one series, either to maximize or to minimize.")
    if named := maximize or minimize:
        if named not in info:
            raise InputError(f"{run.address} has no series {named!r}: it has {listed(info, 20) or 'none'}.")
        if not _finite_at(run, named, among):
            raise InputError(_off_steps(run, named))
        return _criterion(run, info, named, "higher" if maximize else "lower")
    scores = {name: about.direction for name, about in info.items() if about.role == role and about.direction}
    curves = {name: curve for name in scores if len(curve := _finite_at(run, name, among)) > 1}
    # Of a logged series and a computed one that measure the same thing, only one is a candidate.
    twins = {name: _twins(run, info, name) for name in curves if info[name].is_whole or info[name].monitored}
    replaced = {twin for found in twins.values() for twin, objection in found.items() if not objection}
    overruled = [name for name, found in twins.items() if found and all(found.values())]
    candidates = [name for name in curves if name not in replaced and name not in overruled]
    if not (left := _main_ones({name: info[name] for name in candidates}, objective)):
        return None
    best = {
        name: (min if scores[name] == "lower" else max)(curves[name], key=curves[name].__getitem__) for name in left
    }
    if len(set(best.values())) > 1:
        options = [f"--{'minimize' if scores[name] == 'lower' else 'maximize'} {shlex.quote(name)}" for name in left]
        raise AmbiguousSeriesError(
            f"{run.address} has several {role} scores that are best at different steps, and none is evidently the "
            f"main one: choose with {' or '.join(options[:8])}."
        )
    name = min(left)
    notes = [
        f"{name} is used in place of the logged {other}, which {twins[other][name]}."
        for other in overruled
        if name in twins[other]
    ]
    if others := [other for other in candidates if other != name and info[other].kind == info[name].kind]:
        notes.append(f"The run also has {listed(others)}: --maximize or --minimize chooses by one of them.")
    return _criterion(run, info, name, scores[name], notes)


def _main_ones(candidates: Mapping[str, SeriesInfo], objective: Kind) -> list[str]:
    """Those that have an equal claim to choose."""

    def narrowed(names: list[str]) -> list[str]:
        monitored = [name for name in names if candidates[name].monitored]
        return monitored or [name for name in names if candidates[name].is_whole] or names

    wanted = narrowed([name for name, about in candidates.items() if about.kind == objective])
    if len(wanted) == 1 or any(candidates[name].is_whole for name in wanted):
        return wanted
    monitored = [name for name, about in candidates.items() if about.monitored]
    other_objective = [name for name, about in candidates.items() if about.kind in get_args(Kind)]
    return monitored or wanted or narrowed(other_objective or list(candidates))


def _twins(run: Run, info: Mapping[str, SeriesInfo], name: str) -> dict[str, str | None]:
    """The computed series that a logged one of another name might stand for, each with the reason why it may not."""
    about = info[name]
    return {
        other: why_not_logged(run.series_values(name), run.series_values(other), twin.kind, twin.rows)
        for other, twin in info.items()
        if not about.probe and twin.probe and (twin.role, twin.kind) == (about.role, about.kind)
        if about.origin == "logged" and twin.origin == "computed"
    }


def _criterion(
    run: Run, info: Mapping[str, SeriesInfo], name: str, direction: Direction, notes: Iterable[str] = ()
) -> Criterion:
    about = info[name]
    twin = next((info[other] for other, objection in _twins(run, info, name).items() if not objection), about)
    if about.has_both_origins and about.origin == "computed":
        objection = why_not_logged(run.series_values(name, "logged"), run.series_values(name), about.kind, about.rows)
        notes = [f"The computed {name} is used in place of the logged one, which {objection}.", *notes]
    return Criterion(name, about.role, about.kind, direction, about.rows or twin.rows, twin.probe, tuple(notes))


def _finite_at(run: Run, name: str, steps: Iterable[int]) -> dict[int, float]:
    values = run.series_values(name)
    return {step: values[step] for step in steps if math.isfinite(values.get(step, math.nan))}


def series_named(run: Run, role: Role, kind: Kind) -> list[str]:
    """The series of this role and kind that have a value at one of the run's steps, to show: the whole score first."""
    info = run.series_info
    names = [name for name in info if (info[name].role, info[name].kind) == (role, kind)]
    names.sort(key=lambda name: (not info[name].monitored, not info[name].is_whole, len(name), name))
    return [name for name in names if _finite_at(run, name, run.steps)]


def off_steps_note(run: Run, role: Role, kind: Kind) -> str | None:
    """Why a series that the user can see in the run is of no use, if it was logged only between the run's steps."""
    names = [name for name, about in run.series_info.items() if (about.role, about.kind) == (role, kind)]
    return _off_steps(run, names[0]) if names and not series_named(run, role, kind) else None


def _off_steps(run: Run, name: str) -> str:
    if not _finite_at(run, name, run.series_values(name)):
        return f"{name} holds nothing but NaN or infinity."
    logged, held = (", ".join(map(str, steps[:3])) for steps in (sorted(run.series_values(name)), run.steps))
    return (
        f"{name} has no finite value at any of the run's steps: it begins at {logged} and they at {held}. "
        "Check that the log counts steps as the run does."
    )


def require_steps(run: Run) -> Run:
    if not run.steps:
        raise InputError(f"{run.address} has no step yet: record, replay or import activations into it first.")
    return run


def finite(curve: pd.Series) -> pd.Series:
    return curve[np.isfinite(curve)]


def probe_score(run: Run, kind: Kind, probe: str | None = None) -> pd.Series | None:
    """The score that was computed on a probe's own rows. A logged one is an average over changing weights."""
    name = f"{run.probe_name(probe)}_{kind}"
    return run.series(name, "computed") if "computed" in run.values_by_origin(name) else None


def describe(run: Run, name: str) -> str:
    """The series' name, with its origin where the run holds both."""
    about = run.series_info[name]
    return f"{name} (the {about.origin} one)" if about.has_both_origins else name
