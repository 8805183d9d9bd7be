"""Tells a resumed training, whose later values win, from another training, whose numbers start again."""

import math
from collections.abc import Mapping

import numpy as np

from .axes import Axis, SeriesGroup
from .table import Column

Values = Mapping[str, Mapping[int, float]]  # by series and step


def count_replaced(positions: np.ndarray, values: np.ndarray) -> int:
    """How many values are followed, at the same position, by another one."""
    order = np.argsort(positions, kind="stable")
    return int(np.count_nonzero(_replaces(positions[order], values[order])))


def _replaces(positions: np.ndarray, values: np.ndarray) -> np.ndarray:
    return (positions[1:] == positions[:-1]) & (values[1:] != values[:-1]) & ~np.isnan(values[1:] + values[:-1])


def is_interleaved(group: SeriesGroup, column: Column) -> bool:
    """Whether most positions have several values in a row, which no finer count tells apart."""
    repeats = np.all([_replaces(axis.positions[column.rows], column.values) for axis in group.axes], axis=0)
    return bool(np.count_nonzero(repeats) > max(1, len(column.rows) / 3))


def trainings_in(series: Mapping[str, tuple[Axis, Column]]) -> list[dict[str, Column]]:
    """The series, cut wherever their numbers start again. A log of one training, resumed or not, stays whole."""
    returns = {name: _returns(axis.positions[column.rows], column) for name, (axis, column) in series.items()}
    # A series with few values may lose its first one to a resumption, so the longest is asked first.
    longest_first = sorted(series, key=lambda name: -len(series[name][1].rows))
    cuts = next((returns[name][1] for name in longest_first if returns[name][0]), np.empty(0, int))
    trainings: list[dict[str, Column]] = [{} for _ in range(len(cuts) + 1)]
    for name, (_, (rows, values)) in series.items():
        ends = np.searchsorted(rows, returns[name][1] if len(returns[name][1]) == len(cuts) else cuts)
        for training, *part in zip(trainings, np.split(rows, ends), np.split(values, ends), strict=True):
            training |= {name: Column(*part)} if len(part[0]) else {}
    return trainings


def _returns(positions: np.ndarray, column: Column) -> tuple[bool, np.ndarray]:
    """Whether a series goes back over its own positions with other values, and the rows where it goes to its start."""
    changes = np.diff(positions)
    back = np.flatnonzero(changes < 0) + 1
    if not len(back) or not count_replaced(positions, column.values):
        return False, back[:0]
    interval = np.median(abs(changes[abs(changes) > 0]))
    return True, column.rows[back[positions[back] < positions[0] + 0.99 * interval]]


def starts_again(earlier: Values, later: Values) -> list[str]:
    """The series in which a later log does not continue an earlier one, but begins with it and differs."""
    shared = [name for name in later if len(later[name]) > 1 and earlier.get(name)]
    if not shared:
        return []
    longest = max(shared, key=lambda name: len(later[name]))
    first, second, *_ = sorted(later[longest])
    if abs(first - min(earlier[longest])) >= second - first:
        return []
    overlaps = any(earlier[name].keys() & later[name].keys() for name in shared)
    return shared if count_changed(earlier, later) or not overlaps else []


def count_changed(earlier: Values, later: Values) -> int:
    """Event files hold 32 bits, so the same value may differ a little from one log to another."""
    return sum(
        not math.isclose(earlier[name][step], value, rel_tol=1e-6) and not math.isnan(earlier[name][step] + value)
        for name in later.keys() & earlier.keys()
        for step, value in later[name].items()
        if step in earlier[name]
    )
