"""Each output estimates a number."""

import numpy as np

from ...common.errors import InputError
from ..format.schema import IGNORED_LABEL
from .base import Task, as_targets, score_table


class Regression(Task):
    """Labels are NaN where unknown. A row's margin is minus its root mean squared error.

    Its prediction is the output, if there is only one.
    """

    name = "regression"
    has_accuracy = False

    def loss_name(self, outputs: int) -> str:
        return "mean_squared_error"

    def stored_labels(self, values: np.ndarray, outputs: int | None) -> np.ndarray:
        targets = as_targets(values)
        if np.isinf(targets).any():
            raise InputError("A regression target is infinite: mark an unknown one with NaN.")
        for column in targets.T:
            if _marks_unknown(column):
                column[column == IGNORED_LABEL] = np.nan
        return targets

    def known(self, labels: np.ndarray) -> np.ndarray:
        return (~np.isnan(labels)).sum(axis=1)

    @np.errstate(all="ignore")
    def losses(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        squares = (outputs.astype(np.float64) - labels) ** 2
        return squares.sum(axis=1, where=~np.isnan(labels)) / self.known(labels)

    def errors(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.sqrt(self.losses(outputs, labels))

    @np.errstate(over="ignore")
    def row_scores(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        losses = self.losses(outputs, labels)
        prediction = outputs[:, 0] if outputs.shape[1] == 1 else np.nan
        return score_table(len(labels), losses, -np.sqrt(losses), np.nan, prediction)

    def chance_loss(self, labels: np.ndarray) -> float:
        columns = [known for column in labels.T if len(known := column[~np.isnan(column)].astype(np.float64))]
        variances = [column.var() for column in columns]
        return float(np.average(variances, weights=[len(column) for column in columns])) if columns else np.nan


def _marks_unknown(column: np.ndarray) -> bool:
    """Whether -100 is the usual mark for no label, and not a value such as a signal's strength in decibels.

    It is the mark if no other target is negative, or if it lies further below them than half their range.
    """
    others = column[(column != IGNORED_LABEL) & ~np.isnan(column)]
    return not others.size or bool(others.min() >= 0 or others.min() - IGNORED_LABEL > np.ptp(others) / 2)
