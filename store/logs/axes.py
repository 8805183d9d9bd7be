"""How a log says where its values belong in the training."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .table import Column


class Alternatives(NamedTuple):
    """The rows of validations, each with the other position that it may have, or else its own."""

    rows: np.ndarray
    positions: np.ndarray
    groups: np.ndarray  # rows with the same number move together


@dataclass(frozen=True, eq=False)
class Axis:
    """One count that a log keeps."""

    column: str
    unit: str | None  # "epoch", "update", or None if the log does not say
    positions: np.ndarray  # for each row; NaN where it has none
    shift: int = 0  # that was added to the numbers as written
    counts_completed: bool = False  # a framework's count, restated as epochs or updates completed
    is_assumed: bool = False  # the unit is one of several that the numbers might have
    alternatives: Alternatives | None = None
    _moved: dict[int, "Axis"] = field(default_factory=dict, init=False)  # thousands of series may share one axis

    def moved(self, offset: int) -> "Axis":
        """With `offset` added to the numbers as written, in place of the framework's shift."""
        if offset not in self._moved:
            positions = self.positions - self.shift + offset
            if self.counts_completed:
                positions[positions < 0] = np.nan  # the untrained model, where the first epoch is to be step 0
            self._moved[offset] = Axis(self.column, self.unit, positions, offset, is_assumed=self.is_assumed)
        return self._moved[offset]


class SeriesGroup(NamedTuple):
    """Series that are counted alike."""

    axes: list[Axis]  # of a framework's, the more exact first
    series: dict[str, Column]

    def moved(self, offset: int | None) -> "SeriesGroup":
        return self if offset is None else self._replace(axes=[axis.moved(offset) for axis in self.axes])

    def positions(self, axis: Axis) -> np.ndarray:
        """The different positions at which any of the series has a value, in order."""
        positions = np.unique(axis.positions[np.concatenate([column.rows for column in self.series.values()])])
        return positions[np.isfinite(positions)]
