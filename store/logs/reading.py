"""Reads a log of any format into series, each value with its place in the training."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...common.errors import InputError
from ...common.text_files import read_text
from ...common.wording import counted, listed
from ..backends.files import require_local
from ..format.schema import Declaration
from ..series import role_from_name
from .axes import Axis, SeriesGroup
from .csv_log import read_csv
from .events import event_files, is_event_file, read_events
from .finding import find_log
from .frameworks import FRAMEWORKS, Framework
from .json_log import read_json
from .table import Column, Table, check_series_count, is_position, plain

# Columns that say which series a row's values belong to, as in `epoch,split,loss` or `run_id,key,value,step`.
_TRAININGS = re.compile(r"(run|trial|experiment|exp|model|seed|fold)(id|uuid|name|no|num|number|idx|index)?")
_QUALIFIERS = ("dataset", "split", "subset", "set", "phase", "stage", "mode")
_QUALIFIERS_OF_VALUE = ("tag", "metric", "name", "key", "variable")
_CLOCKS = ("walltime", "timestamp")


@dataclass
class Log:
    path: Path
    framework: Framework
    groups: list[SeriesGroup]
    declared: dict[str, Declaration]  # by the framework
    notes: list[str]

    @property
    def series(self) -> dict[str, Column]:
        return {name: column for group in self.groups for name, column in group.series.items()}


def read_log(path: Path, framework: str | None = None, step_column: str | None = None) -> Log:
    if framework not in (None, *FRAMEWORKS):
        raise InputError(f"{framework!r} is not a framework: use one of {', '.join(FRAMEWORKS)}.")
    table = _read_table(path, step_column)
    if not table.rows:
        raise InputError(f"{table.path} holds no logged values yet.")
    writer = FRAMEWORKS[framework] if framework else next(known for known in FRAMEWORKS.values() if known.wrote(table))
    if not (series := dict(_series(table, step_column))):
        raise InputError(f"{table.path} holds no series of numbers, only {listed(table.names)}.")
    groups = writer.groups(table, series)
    if step_column:
        named = [[axis for axis in group.axes if axis.column == step_column and writer.title] for group in groups]
        given = [] if any(named) else [Axis(step_column, None, table.dense(step_column))]
        groups = [group._replace(axes=own or given or group.axes) for group, own in zip(groups, named, strict=True)]
    log = Log(table.path, writer, [placed for group in groups if (placed := _placed(table, group)).series], {}, [])
    if not log.groups:
        wanted = repr(step_column) if step_column else "such as 'epoch' or 'step'"
        raise InputError(
            f"{table.path} has no column of numbers {wanted}, only {listed(table.names)}: "
            "add one, or name one with --step-column."
        )
    check_series_count(table.path, len(log.series))
    return replace(log, declared=writer.declared(table, log.series), notes=list(dict.fromkeys(table.notes)))


def _placed(table: Table, group: SeriesGroup) -> SeriesGroup:
    """Without the rows that have no position, and the axes and series that have no row."""
    rows = np.concatenate([np.empty(0, int), *(column.rows for column in group.series.values())])
    axes = [axis for axis in group.axes if np.isfinite(axis.positions[rows]).any()]
    placed = np.zeros(table.rows, bool)
    for axis in axes:
        placed[rows] |= np.isfinite(axis.positions[rows])
    if unplaced := int(np.count_nonzero(~placed[rows])):
        table.notes.append(f"Left out, as in rows with no epoch or step: {counted(unplaced, 'value')}.")
    series = {name: column.where(placed) for name, column in group.series.items()}
    return SeriesGroup(axes, {name: column for name, column in series.items() if len(column.rows)})


def _read_table(path: Path, step_column: str | None) -> Table:
    if path.is_dir():
        found = find_log(path)
        if found is None and not event_files(path):
            raise InputError(f"{path} holds no log that a framework leaves, and no event files: name the log's file.")
        path = found or path
    if not path.exists():
        require_local(path, "A log")
        raise InputError(f"There is no log at {path}.")
    if path.is_dir() or is_event_file(path):
        return read_events(path)
    text = read_text(path)
    if not text or text.isspace():
        raise InputError(f"{path} is empty.")
    is_json = re.match(r"\s*(\{|\[\s*[{\]])", text) or path.suffix.lower() in (".json", ".jsonl", ".ndjson")
    if is_json and not re.match(r"\s*[{\[]", text):
        raise InputError(f"{path} does not start with a JSON record: remove what stands before the first one.")
    return (read_json if is_json else read_csv)(path, text, step_column)


def _series(table: Table, step_column: str | None) -> Iterator[tuple[str, Column]]:
    qualifiers = _qualifiers(table, step_column)
    if unread := table.texts.keys() - qualifiers.keys():
        table.notes.append(f"Left out as text: {listed(sorted(unread))}.")
    prefixes = np.full(table.rows if qualifiers else 0, "", object)
    for rows, words in qualifiers.values():
        prefixes[rows] += words + "/"
    distinct, group_of_row = np.unique(prefixes, return_inverse=True)
    check_series_count(table.path, len(distinct))
    for name, column in table.numbers.items():
        if is_position(name, step_column) or name in qualifiers or plain(name) in _CLOCKS:
            continue
        if not qualifiers:
            yield name, column
            continue
        groups = group_of_row[column.rows]
        order = np.argsort(groups, kind="stable")
        for part in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
            prefix = distinct[groups[part[0]]]
            whole = prefix[:-1] if prefix and plain(name) == "value" else prefix + name
            yield whole, Column(column.rows[part], column.values[part])


def _qualifiers(table: Table, step_column: str | None) -> dict[str, Column]:
    """Without them, a validation row would pass for a repeat of the training row before it."""
    found = {}
    has_value = "value" in map(plain, table.numbers)
    for name, (rows, words) in table.texts.items():
        distinct = set(words)
        says_role = all(role_from_name(word) for word in distinct) and len(distinct) <= 10
        names_value = has_value and plain(name) in _QUALIFIERS_OF_VALUE
        tells_apart = plain(name) in _QUALIFIERS + _QUALIFIERS_OF_VALUE and 1 < len(distinct) < len(words)
        if says_role or names_value or tells_apart or (_TRAININGS.fullmatch(plain(name)) and len(distinct) > 1):
            found[name] = Column(rows, words)
    for name, (rows, values) in table.numbers.items():
        is_known = plain(name) in _QUALIFIERS or _TRAININGS.fullmatch(plain(name))
        if is_known and not table.from_events and name != step_column and np.ptp(values):
            found[name] = Column(rows, np.array([f"{name} {value:.15g}" for value in values.tolist()], object))
    return found
