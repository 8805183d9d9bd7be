"""Each output answers its own question with yes or no."""

import numpy as np

from ...common.errors import InputError
from ..format.schema import IGNORED_LABEL
from .base import Task, as_targets, entropy, score_table


class MultiLabel(Task):
    """Labels are from 0 to 1, and -100 where unknown.

    A row's rival is the output that disagrees most with its label, and margin and confidence are that output's.
    Its prediction is the highest output.
    """

    name = "multi-label"

    def loss_name(self, outputs: int) -> str:
        return "binary_cross_entropy"

    def stored_labels(self, values: np.ndarray, outputs: int | None) -> np.ndarray:
        targets = as_targets(values)
        targets[np.isnan(targets)] = IGNORED_LABEL
        wrong = targets[(targets != IGNORED_LABEL) & ((targets < 0) | (targets > 1))]
        if wrong.size:
            raise InputError(f"Multi-label targets are from 0 to 1, not {wrong[0]:g}: mark an unknown one with NaN.")
        return targets

    def known(self, labels: np.ndarray) -> np.ndarray:
        return (labels != IGNORED_LABEL).sum(axis=1)

    @np.errstate(all="ignore")
    def losses(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        outputs = outputs.astype(np.float64)
        losses = np.logaddexp(0, outputs) - outputs * labels
        return losses.sum(axis=1, where=labels != IGNORED_LABEL) / self.known(labels)

    def errors(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        wrong = ((outputs > 0) != (labels > 0.5)).sum(axis=1, where=labels != IGNORED_LABEL)
        return np.where(np.isnan(self.losses(outputs, labels)), np.nan, wrong)

    @np.errstate(all="ignore")
    def row_scores(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        losses = self.losses(outputs, labels)
        margins = np.where(labels == IGNORED_LABEL, np.inf, np.where(labels > 0.5, outputs, -outputs))
        margin, rival = (np.where(np.isnan(losses), np.nan, each) for each in (margins.min(1), margins.argmin(1)))
        prediction = np.where(np.isnan(outputs).any(axis=1), np.nan, outputs.argmax(axis=1))
        return score_table(len(labels), losses, margin, 1 / (1 + np.exp(-margin)), prediction, rival)

    def chance_loss(self, labels: np.ndarray) -> float:
        columns = [known for column in labels.T if len(known := column[column != IGNORED_LABEL].astype(np.float64))]
        losses = [entropy(np.array([column.mean(), 1 - column.mean()])) for column in columns]
        return float(np.average(losses, weights=[len(column) for column in columns])) if columns else np.nan

    def chance_accuracy(self, labels: np.ndarray) -> float:
        known, yes = (labels != IGNORED_LABEL).sum(axis=0), (labels > 0.5).sum(axis=0)
        return float(np.maximum(yes, known - yes).sum() / known.sum()) if known.any() else np.nan
