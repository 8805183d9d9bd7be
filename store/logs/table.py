"""What every reader makes of a log file: rows in the order written, with sparse columns."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...common.errors import InputError

MAX_SERIES = 10_000
STEP = "step"  # the column that holds each event's step

EPOCH_NAMES = ("epoch", "epochs", "ep", "epochnum", "epochnumber", "epochno", "epochidx", "epochindex", "currentepoch")
# "step" comes last but for its plural: it is also the usual name for a number that restarts in each epoch.
COUNTER_NAMES = (
    *("trainerglobalstep", "globalstep", "update", "updates", "numupdates", "iteration", "iterations", "iter"),
    *("step", "steps"),
)


class Column(NamedTuple):
    rows: np.ndarray  # rising; a row that is not here is blank
    values: np.ndarray

    def where(self, kept: np.ndarray) -> "Column":
        """Only the rows that a mask over the whole table keeps."""
        return Column(self.rows[kept[self.rows]], self.values[kept[self.rows]])


@dataclass
class Table:
    path: Path
    rows: int
    numbers: dict[str, Column]
    texts: dict[str, Column] = field(default_factory=dict)
    names: list[str] = field(default_factory=list)  # of the columns, as the file orders them
    notes: list[str] = field(default_factory=list)
    from_events: bool = False
    state: dict[str, Any] = field(default_factory=dict)  # what a JSON file holds beside its records

    def dense(self, name: str) -> np.ndarray:
        """A column with NaN for its blanks. An event has no columns: it gets what was logged along with it."""
        values = np.full(self.rows, np.nan)
        if name in self.numbers:
            values[self.numbers[name].rows] = self.numbers[name].values
        if not self.from_events or name == STEP:
            return values
        changes = np.diff(self.numbers[STEP].values, prepend=np.nan) != 0
        return np.fmax.reduceat(values, np.flatnonzero(changes))[np.cumsum(changes) - 1]

    @property
    def folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent


def check_series_count(path: Path, count: int) -> None:
    if count > MAX_SERIES:
        raise InputError(f"{path} holds more than the limit of {MAX_SERIES:,} series: keep only those that you need.")


def plain(name: str) -> str:
    """`Epoch #`, `_step` and `Global Step` without their case and punctuation."""
    return re.sub(r"[\W_]+", "", name.lower())


def first_named(names: Iterable[str], wanted: Sequence[str]) -> str | None:
    found = {plain(name): name for name in reversed(list(names))}
    return next((found[name] for name in wanted if name in found), None)


def is_position(name: str, step_column: str | None = None) -> bool:
    """Whether a column says where a row belongs, and so is no series."""
    return name == step_column or plain(name) in EPOCH_NAMES + COUNTER_NAMES
