"""Lightning's metrics.csv and events. It numbers updates and epochs from 0, and logs a result at its last update."""

import re
from collections.abc import Iterator

import numpy as np

from ....common.wording import listed
from ...format.schema import HELD_OUT_ROLES
from ...series import role_from_name
from ..axes import Axis, SeriesGroup
from ..table import Column, Table
from .accumulation import LoggedRows, measured_updates
from .plain import AFTER_TRAINING, Framework

_FROM_MONITORS = re.compile(r"lr-.*|DeviceStatsMonitor.*")  # these give the true step, and no epoch
_BY_BATCH = re.compile(r".*_step(/dataloader_idx_\d+)?")


class Lightning(Framework):
    title = "Lightning"
    names_checkpoints_from_zero = True

    def wrote(self, table: Table) -> bool:
        has_settings = (table.folder / "hparams.yaml").exists()
        if table.from_events:
            return has_settings or table.numbers.keys() >= {"hp_metric", "epoch"}
        if "step" not in table.numbers or table.path.suffix.lower() not in (".csv", ".tsv"):
            return False
        if (has_name := table.path.name == "metrics.csv") and has_settings:
            return True
        # It gives each logging call a row of its own, and sorts the columns.
        training, held_out = (_rows_of(table, table.numbers, roles) for roles in (("train",), HELD_OUT_ROLES))
        apart = training.any() and held_out.any() and not (training & held_out).any()
        return bool(apart and 0 in table.dense("epoch") and (has_name or table.names == sorted(table.names)))

    def groups(self, table: Table, series: dict[str, Column]) -> list[SeriesGroup]:
        steps, epochs = table.dense("step"), table.dense("epoch")
        series = {name: column for name, column in series.items() if name != "hp_metric"}
        # Lightning adds the epoch only where it chose the step itself.
        others = {
            name: column
            for name, column in series.items()
            if np.isnan(epochs[column.rows]).mean() > 0.5 and not _FROM_MONITORS.fullmatch(name)
        }
        if by_batch := [
            name for name in series if _BY_BATCH.fullmatch(name) and role_from_name(name) in HELD_OUT_ROLES
        ]:
            table.notes.append(f"Left out, as counted by batches of held-out data: {listed(by_batch)}.")
        own = {name: column for name, column in series.items() if name not in others and name not in by_batch}
        groups = _given_steps({name: column for name, column in others.items() if name not in by_batch}, steps)
        return [_own_steps(table, own, steps, epochs), *groups]


def _rows_of(table: Table, series: dict[str, Column], roles: tuple[str, ...]) -> np.ndarray:
    found = np.zeros(table.rows, bool)
    for name, column in series.items():
        found[column.rows] |= role_from_name(name) in roles
    return found


def _given_steps(series: dict[str, Column], steps: np.ndarray) -> Iterator[SeriesGroup]:
    """Series whose steps the user gave, as by `self.log("step", self.current_epoch)`."""
    epoch_index = Axis("step", "epoch", steps + 1, 1, counts_completed=True, is_assumed=True)
    epochs, updates = (Axis("step", unit, steps, is_assumed=True) for unit in ("epoch", "update"))
    for name, column in series.items():
        if steps[column.rows[0]] != 0:
            yield SeriesGroup([epochs, updates], {name: column})
        elif role_from_name(name) in HELD_OUT_ROLES and 1 in steps[column.rows]:
            yield SeriesGroup([epoch_index], {name: column})  # nobody validates after every update
        else:
            yield SeriesGroup([epoch_index, updates], {name: column})


def _own_steps(table: Table, series: dict[str, Column], steps: np.ndarray, epochs: np.ndarray) -> SeriesGroup:
    training, held_out = (_rows_of(table, series, roles) for roles in (("train",), HELD_OUT_ROLES))
    counted = np.isfinite(steps + epochs)
    # An evaluation after training is logged one step on, and often measures the best checkpoint.
    numbers, ends = _epoch_ends(steps[counted], epochs[counted])
    if len(ends) > 1 and ends[-1] == ends[-2] + 1 and ends[-2] > numbers[-2] and not training[steps == ends[-1]].any():
        table.notes.append(AFTER_TRAINING)
        series = {name: column.where(steps != ends[-1]) for name, column in series.items()}
        held_out, numbers, ends = held_out & (steps != ends[-1]), numbers[:-1], ends[:-1]
    updates = steps + 1
    # A validation at step 0 ran before `fit`, unless one follows every update, in the first epoch as in the second.
    first, second = (len(np.unique(steps[held_out & (epochs == epoch)])) for epoch in (0, 1))
    if not (held_out & (steps == 1)).any() or (second and first == second + 1):
        updates[held_out & (steps == 0)] = 0
    # Each logging call ends with the epoch. An epoch's means follow its last validation, and so say nothing of order.
    calls = np.searchsorted(table.numbers["epoch"].rows if counted.any() else [], np.arange(table.rows))
    by_batch = training & counted & ~np.isin(steps, ends)
    updates, alternatives = measured_updates(
        LoggedRows(updates, epochs, calls, held_out & counted & (updates > 0), by_batch)
    )
    axes = [Axis("step", "update", updates, 1, counts_completed=True, alternatives=alternatives)]
    if len(ends) and (np.diff(ends) > 0).all():
        marks = np.concatenate([[steps[counted].min() if numbers[0] else 0], ends + 1])
        completed = np.concatenate([numbers[:1], numbers + 1])
        lengths = np.diff(marks) / np.diff(completed)
        if len(lengths) > 1 and lengths[-1] < 0.9 * lengths[:-1].min():  # the training stopped within an epoch
            completed[-1] = completed[-2] + (marks[-1] - marks[-2]) / np.median(lengths[:-1])
        axes.append(Axis("epoch", "epoch", np.interp(updates, marks, completed, right=np.nan), 1, True))
    return SeriesGroup(axes, series)


def _epoch_ends(steps: np.ndarray, epochs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The epochs, and the last step that was logged in each."""
    numbers = np.unique(epochs[np.diff(epochs, prepend=np.nan) != 0])
    ends = np.full(len(numbers), -np.inf)
    np.maximum.at(ends, np.searchsorted(numbers, epochs), steps)
    return numbers, ends
