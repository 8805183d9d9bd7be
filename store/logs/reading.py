"""Reads a log of any format into series, each value with its place in the training."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...common.errors import InputError
from ...common.text_files import read_text
from ...common.wording import listed
from ..backends.files import require_local
from ..series.roles import role_from_name
from . import frameworks
from .csv_log import read_csv
from .events import STEP, event_files, is_event_file, read_events
from .finding import find_log
from .json_log import read_json
from .table import Column, Table, check_series_count, counter_column, epoch_column, is_position, plain

# Columns that say which series a row's values belong to, as in `epoch,split,loss` or `step,tag,value`.
_QUALIFIERS = ("run", "model", "seed", "fold", "dataset", "split", "subset", "set", "phase", "stage", "mode")
_QUALIFIERS_OF_VALUE = ("tag", "metric", "name", "key", "variable")
_CLOCKS = ("walltime", "timestamp")


@dataclass(eq=False)
class Axis:
    """One way in which a log says where its rows belong."""

    column: str
    unit: str | None  # "epoch", "update", or None if the log does not say
    positions: np.ndarray  # for each row; NaN where it has none


@dataclass
class Log:
    path: Path
    framework: str  # unless "plain", the axes count completed epochs and updates
    axes: list[Axis]
    series: dict[str, Column]
    notes: list[str]
    axis_by_series: bool  # each series of an event file may count something else


def read_log(path: Path, framework: str | None = None, step_column: str | None = None, raw: bool = False) -> Log:
    """With `raw`, positions stay as the file gives them, whichever framework wrote it."""
    if framework not in (None, *frameworks.FRAMEWORKS):
        raise InputError(f"{framework!r} is not a framework: use one of {', '.join(frameworks.FRAMEWORKS)}.")
    table = _read_table(path, step_column)
    if not table.rows:
        raise InputError(f"{table.path} holds no logged values yet.")
    framework = framework or frameworks.recognise(table)
    after = frameworks.rows_after_training(framework, table)
    if after.any():
        table.notes.append("What was logged after the training ended belongs to no step, and was left out.")
    counted_by = "plain" if raw or step_column not in (None, "epoch", "step") else framework
    if counted_by == "plain":
        axes = _plain_axes(table, step_column, framework)
    else:
        epochs, updates = frameworks.progress(framework, table, after)
        both = (("step", "update", updates), ("epoch", "epoch", epochs))
        axes = [Axis(name, unit, at) for name, unit, at in both if at is not None and step_column in (None, name)]
    if not axes:
        wanted = repr(step_column) if step_column else "such as 'epoch' or 'step'"
        raise InputError(
            f"{table.path} has no column of numbers {wanted}, only {listed(table.names)}: "
            "add one, or name one with --step-column."
        )
    placed = ~after & np.any([np.isfinite(axis.positions) for axis in axes], axis=0)
    series, unplaced = {}, 0
    for name, (rows, values) in _series(table, step_column):
        kept = placed[rows]
        unplaced += int(np.count_nonzero(~kept & ~after[rows]))
        if kept.any() and not frameworks.is_bookkeeping(framework, name):
            series[name] = Column(rows, values) if kept.all() else Column(rows[kept], values[kept])
            check_series_count(table.path, len(series))
    if unplaced:
        table.notes.append(f"{unplaced:,} values are in rows with no {axes[0].column!r}, and were left out.")
    if not series:
        raise InputError(f"{table.path} holds no series of numbers, only {listed(table.names)}.")
    return Log(
        table.path,
        counted_by,
        axes,
        series,
        list(dict.fromkeys(table.notes)),
        table.from_events and framework == "plain",
    )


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


def _plain_axes(table: Table, step_column: str | None, framework: str) -> list[Axis]:
    def positions(name: str) -> np.ndarray:
        return frameworks.spread_by_step(table, name) if table.from_events and name != STEP else table.dense(name)

    if step_column:
        return [Axis(step_column, None, positions(step_column))] if step_column in table.numbers else []
    if table.from_events:
        tags = [] if framework == "plain" else [tag for tag in ("epoch", "train/epoch") if tag in table.numbers]
        return [*(Axis(tag, "epoch", positions(tag)) for tag in tags), Axis(STEP, None, positions(STEP))]
    epoch, counter = epoch_column(table.numbers), counter_column(table.numbers)
    axes = [Axis(epoch, "epoch", positions(epoch))] if epoch else []
    if counter and not (axes and _restarts_each_epoch(positions(counter), axes[0].positions)):
        axes.append(Axis(counter, None if plain(counter) in ("step", "steps") else "update", positions(counter)))
    return axes


def _restarts_each_epoch(counts: np.ndarray, epochs: np.ndarray) -> bool:
    both = np.isfinite(counts + epochs)
    counts, epochs = counts[both], epochs[both]
    at_new_epoch = np.diff(counts)[np.diff(epochs) > 0]
    # A count may stand still there, since the end of one epoch is the start of the next.
    return bool(at_new_epoch.size) and ((at_new_epoch < 0).all() or counts.min() == counts.max())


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
        if says_role or names_value or tells_apart:
            found[name] = Column(rows, words)
    for name, (rows, values) in table.numbers.items():
        if not table.from_events and name != step_column and plain(name) in _QUALIFIERS and np.ptp(values):
            found[name] = Column(rows, np.array([f"{name} {value:.15g}" for value in values.tolist()], object))
    return found
