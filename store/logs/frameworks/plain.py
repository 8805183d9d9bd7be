"""A log that no known framework wrote, whose columns' names are all that says what they count."""

import numpy as np

from ...format.schema import Declaration
from ..axes import Axis, SeriesGroup
from ..table import COUNTER_NAMES, EPOCH_NAMES, STEP, Column, Table, first_named, plain

AFTER_TRAINING = "What was logged after the training ended belongs to no step, and was left out."


class Framework:
    """A framework overrides what it knows better."""

    title: str | None = None
    names_checkpoints_from_zero = False  # so steps that were read from its file names may lag its count by one

    def wrote(self, table: Table) -> bool:
        """By several signs, since anyone may call a column `eval_top1`."""
        return True

    def groups(self, table: Table, series: dict[str, Column]) -> list[SeriesGroup]:
        """The series that belong to the training, with their axes. A note on the table tells of any others."""
        if table.from_events:  # each may count something else
            axis = Axis(STEP, None, table.dense(STEP))
            return [SeriesGroup([axis], {name: column}) for name, column in series.items()]
        epoch, counter = first_named(table.numbers, EPOCH_NAMES), first_named(table.numbers, COUNTER_NAMES)
        axes = [Axis(epoch, "epoch", table.dense(epoch))] if epoch else []
        if counter and not (axes and _restarts_each_epoch(table.dense(counter), axes[0].positions)):
            axes.append(Axis(counter, None if plain(counter) in ("step", "steps") else "update", table.dense(counter)))
        # Training may be logged by update on some rows, and validation by epoch on others.
        alike: dict[tuple[Axis, ...], dict[str, Column]] = {}
        for name, column in series.items():
            own = tuple(axis for axis in axes if np.isfinite(axis.positions[column.rows]).any())
            alike.setdefault(own, {})[name] = column
        return [SeriesGroup(list(own), members) for own, members in alike.items()]

    def declared(self, table: Table, series: dict[str, Column]) -> dict[str, Declaration]:
        """What the framework knows about these series, beyond their names."""
        return {}


def _restarts_each_epoch(counts: np.ndarray, epochs: np.ndarray) -> bool:
    both = np.isfinite(counts + epochs)
    counts, epochs = counts[both], epochs[both]
    at_new_epoch = np.diff(counts)[np.diff(epochs) > 0]
    # A count may stand still there, since the end of one epoch is the start of the next.
    return bool(at_new_epoch.size) and ((at_new_epoch < 0).all() or counts.min() == counts.max())
