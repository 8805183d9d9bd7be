"""Attaches training logs to a run."""

import logging
import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...common.errors import InputError
from ...common.text import printable
from ...common.wording import listed
from ..backends.container import Address
from ..checks import checked_name
from ..format.chunks import checksum
from ..format.schema import MAX_STEP
from ..run import open_run
from ..series.roles import checked_role, role_from_name
from ..writer import RunWriter, create_run
from .alignment import Scale, Scales, check_origin, choose
from .joining import RULES, Timeline, join, timeline
from .reading import Axis, Log, read_log

# Every command reads a run's series on opening it, so what lies between its steps is kept only up to this.
MAX_VALUES_BETWEEN_STEPS = 100_000

_NAMES = {"lightning": "Lightning", "transformers": "the Hugging Face Trainer", "timm": "timm"}


class JoinedSeries(NamedTuple):
    role: str | None
    logged: int  # values in the log
    steps: int  # of the run's steps, those that got a value
    join: str  # "exact", "last" or "mean"


@dataclass
class AttachedLog:
    rule: str  # how the log's numbers were matched to steps
    series: dict[str, JoinedSeries]
    notes: list[str]


@dataclass
class _Joined:
    """One log, ready to store."""

    log: Log
    report: AttachedLog
    values: dict[str, dict[int, float]] = field(default_factory=dict)


def attach_log(
    run: Address | RunWriter,
    logs: Address | Iterable[Address],
    *,
    framework: str | None = None,
    step_column: str | None = None,
    offset: int | None = None,
    join: str = "auto",
    roles: Mapping[str, str] | None = None,
) -> AttachedLog:
    """Store the series of a log, or of several in the order written, at the run's steps. All of it or nothing.

    A log is a CSV, TSV, JSON or event file, or a framework's folder. `framework` overrides what the file suggests:
    "lightning", "transformers", "timm" or "plain". `step_column` names the column that holds the run's step numbers,
    and `offset` is added to the log's numbers as written. `roles` overrides what the names of series suggest.

    A step gets the value that was logged exactly there. Failing that, `join="auto"` gives it the latest one of a
    finer series, unless that measures held-out data; "last" the latest since the step before; and "exact" none.
    "mean" always takes the mean since the step before.
    """
    if join not in RULES:
        raise InputError(f"{join!r} is not a way to join: use one of {', '.join(RULES)}.")
    paths = [Path(log).expanduser() for log in ([logs] if isinstance(logs, str | os.PathLike) else logs)]
    if not paths:
        raise InputError("Name at least one log.")
    told = {name: checked_role(role) for name, role in (roles or {}).items()}
    contents = run.contents if isinstance(run, RunWriter) else open_run(run).contents
    scales = Scales(contents)
    read = [read_log(path, framework, step_column, raw=offset is not None) for path in paths]
    names = dict.fromkeys(checked_name(name, "series") for log in read for name in log.series)
    if unknown := told.keys() - names.keys():
        raise InputError(f"The log has no series {min(unknown)!r} to give a role: it has {listed(names)}.")
    known_roles = contents.series_roles | told
    parts = [_join_log(log, scales, step_column is not None, offset, join, known_roles) for log in read]

    values: dict[str, dict[int, float]] = {}
    report = AttachedLog(" ".join(part.report.rule for part in parts), {}, [])
    for part in parts:
        report.notes += [f"{part.log.path.name}: {note}" for note in part.report.notes]
        for name, series in part.report.series.items():
            values[name] = values.get(name, {}) | part.values[name]
            earlier = report.series.get(name, series._replace(logged=0))
            report.series[name] = JoinedSeries(
                series.role,
                earlier.logged + series.logged,
                len(values[name].keys() & contents.steps.keys()),
                earlier.join if series.join == "exact" else series.join,
            )
    if not any(series.steps or (values[name] and not scales.steps) for name, series in report.series.items()):
        raise _no_match(read[0], scales)
    with ExitStack() as stack:
        writer = run if isinstance(run, RunWriter) else stack.enter_context(create_run(run))
        source = ", ".join(dict.fromkeys(log.path.name for log in read))
        writer.log_series(values, roles=told, source=source, source_digest=_digest(read))
    for text in (report.rule, *report.notes):
        logging.getLogger("penult").info(printable(text))
    return report


def _digest(logs: list[Log]) -> str:
    """The same for the same logs however they are joined, so that a corrected join replaces the first."""
    columns = (part for log in logs for name, column in log.series.items() for part in (name.encode(), column.values))
    return checksum(b"".join(map(bytes, columns)))


def _join_log(
    log: Log, scales: Scales, named_column: bool, offset: int | None, rule: str, roles: Mapping[str, str]
) -> _Joined:
    told = named_column or offset is not None
    role_of = {name: roles.get(name) or role_from_name(name) for name in log.series}
    held_out = {name for name, role in role_of.items() if role not in (None, "train")}
    shared = None if log.axis_by_series else choose(log, slice(None), scales, told)
    groups: dict[tuple[Axis, Scale], list[str]] = {}
    for name, column in log.series.items():
        if pair := choose(log, column.rows, scales, told) if log.axis_by_series else shared:
            groups.setdefault(pair, []).append(name)

    result = _Joined(log, AttachedLog("", {}, list(log.notes)))
    between: dict[str, Timeline] = {}
    rules = []
    for (axis, scale), names in groups.items():
        # One update more or less changes nothing about a training curve.
        telling = [name for name in names if name in held_out] or (names if scale.unit != "update" else [])
        if offset is None and telling:
            check_origin(log, axis, scale, [log.series[name].rows for name in telling])
        rules.append(_describe(log, axis, scale, offset) + (f" for {listed(names, 3)}" if len(groups) > 1 else ""))
        numbering = _numbering_axis(log, axis, scale, scales)
        for name in names:
            rows, logged = log.series[name]
            series = timeline(axis.positions[rows] + (offset or 0), logged)
            joined, exact = join(series, scale.positions, rule, name in held_out)
            result.values[name] = {scales.steps[at]: value for at, value in joined.items()}
            how = "exact" if exact else "mean" if rule == "mean" else "last"
            result.report.series[name] = JoinedSeries(role_of[name], len(rows), len(joined), how)
            if numbering and rule != "mean":
                between[name] = series if numbering is axis else timeline(numbering.positions[rows], logged)
    _keep_between_steps(result, between, scales)

    by = f", written by {_NAMES[log.framework]}," if log.framework in _NAMES else ""
    result.report.rule = f"Joined {log.path.name}{by} by matching {'; '.join(rules) or 'nothing'}."
    if misfits := [name for name in log.series if name not in result.values]:
        result.report.notes.append(
            f"Left out, as not counted like the run's steps: {listed(misfits)}. --step-column step joins equal numbers."
        )
    if missed := [name for name, series in result.report.series.items() if not series.steps and scales.steps]:
        result.report.notes.append(
            f"Never logged at one of the run's steps: {listed(missed)}. --join last takes the latest value before each."
        )
    return result


def _describe(log: Log, axis: Axis, scale: Scale, offset: int | None) -> str:
    shift = 1 if log.framework in ("lightning", "timm") else offset or 0
    moved = f" {'+' if shift > 0 else '-'} {abs(shift)}" if shift else ""
    return f"its {axis.column!r}{moved} to {scale}"


def _numbering_axis(log: Log, axis: Axis, scale: Scale, scales: Scales) -> Axis | None:
    """The axis, if any, that counts just as the run numbers its steps."""
    if scales.is_numbered_by(scale):
        return axis
    in_own_unit = scales.of(scales.own.unit)
    if log.framework != "plain" and in_own_unit and scales.is_numbered_by(in_own_unit):
        return next((other for other in log.axes if other.unit == scales.own.unit), None)
    return None


def _keep_between_steps(result: _Joined, series: Mapping[str, Timeline], scales: Scales) -> None:
    """Values at steps with no checkpoint still show the curve, and serve checkpoints that are recorded later."""
    room, too_long = MAX_VALUES_BETWEEN_STEPS, []
    for name in sorted(series, key=lambda name: len(series[name].positions)):
        positions, values = series[name]
        free = (positions == np.floor(positions)) & (np.abs(positions) <= MAX_STEP)
        free &= ~np.isin(positions, scales.own.positions)
        if (count := int(np.count_nonzero(free))) > room:
            too_long.append(name)
            continue
        room -= count
        result.values[name] |= dict(zip(positions[free].astype(int).tolist(), values[free].tolist(), strict=True))
    if too_long:
        result.report.notes.append(f"Too long to keep between the run's steps, so kept at them: {listed(too_long)}.")


def _no_match(log: Log, scales: Scales) -> InputError:
    spans = " and ".join(
        f"{axis.column!r} {np.nanmin(axis.positions):.15g} to {np.nanmax(axis.positions):.15g}"
        for axis in log.axes
        if np.isfinite(axis.positions).any()
    )
    steps = f"goes from {scales.steps[0]} to {scales.steps[-1]}" if scales.steps else "has no steps yet"
    return InputError(
        f"No value in {log.path} falls on a step of the run: the log covers {spans}, and the run, by "
        f"{scales.own.unit}, {steps}. Name the column that holds its step numbers with --step-column, shift them "
        "with --offset, or take the latest value before each step with --join last."
    )
