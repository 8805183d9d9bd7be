"""Finds the validations that Lightning ran while gradients accumulated, which it logs at the update still to come.

If an epoch has a validation after every r updates, the j-th is logged at ceil(j r) and measures floor(j r). So it is
logged one update late unless j r is a whole number. The log does not give r, but its steps and their order narrow it.
"""

from typing import NamedTuple

import numpy as np

from ..axes import Alternatives


class LoggedRows(NamedTuple):
    """Each field has a value for each row of the log."""

    updates: np.ndarray  # completed, as logged
    epochs: np.ndarray
    calls: np.ndarray  # numbers the logging calls in the order written
    is_validation: np.ndarray
    is_training_batch: np.ndarray


def measured_updates(log: LoggedRows) -> tuple[np.ndarray, Alternatives | None]:
    """The update that each row measured, and the other one that a validation may have measured."""
    rows = np.flatnonzero(log.is_validation)
    marks, numbers = np.unique(np.column_stack([log.epochs[rows], log.updates[rows]]), axis=0, return_inverse=True)
    is_before, is_after = _order_at_update(log, rows)
    if len(np.unique(marks[:, 0])) == len(marks) and not is_before.any():
        return log.updates, None
    is_late, groups = (each[numbers] for each in _by_spacing(marks))
    is_late |= np.isin(groups, np.setdiff1d(groups[is_before], groups[is_after]))
    is_late = is_before | (is_late & ~is_after)
    updates = log.updates.copy()
    updates[rows] -= is_late
    return updates, Alternatives(
        rows, np.where(is_before | is_after, updates[rows], log.updates[rows] - ~is_late), groups
    )


def _order_at_update(log: LoggedRows, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether each of these rows was written before, or after, the training batch that made its update."""
    updates, firsts = np.unique(log.updates[log.is_training_batch], return_index=True)
    calls = np.append(log.calls[log.is_training_batch][firsts], -1)
    places = np.searchsorted(updates, log.updates[rows])
    is_logged = np.isin(log.updates[rows], updates)
    return is_logged & (log.calls[rows] < calls[places]), is_logged & (log.calls[rows] > calls[places])


def _by_spacing(marks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each validation's epoch and update: whether it is surely late, and a number shared by those that are alike.

    The steps leave two cases. Either r is the largest that they allow, and j r is whole wherever it equals its step;
    or r is smaller, and every validation is late. An epoch's last batch always updates, so it is a case of its own.
    """
    epochs, firsts, sizes = np.unique(marks[:, 0], return_index=True, return_counts=True)
    first, last = np.flatnonzero(sizes == sizes.max())[[0, -1]]
    epoch_length = (marks[firsts[last], 1] - marks[firsts[first], 1]) / max(epochs[last] - epochs[first], 1)
    in_epoch = marks[:, 1] - marks[:, 0] * epoch_length
    counts = in_epoch[firsts[first] :][: sizes.max()]
    ranks = np.arange(1, len(counts) + 1)
    is_late, groups, largest = np.zeros(len(marks), bool), np.arange(len(marks)), (counts / ranks).min()
    if ((counts - 1) / ranks).max() < largest:  # or else the validations do not follow the epochs
        is_last = in_epoch == (epoch_length or counts[-1])
        is_late = np.isin(in_epoch, counts[counts / ranks > largest]) & ~is_last
        groups[np.isin(in_epoch, counts[counts / ranks == largest])] = -1
        groups[is_last] = -2
    return is_late, groups
