"""The model's output is no prediction, as with an encoder."""

import numpy as np

from ..format.schema import IGNORED_LABEL
from .base import Task, as_targets, score_table
from .single_label import SingleLabel, are_whole


class NoTask(Task):
    """Nothing is scored. Labels only describe the rows, and are classes if they are whole numbers or one-hot rows."""

    name = "none"
    has_loss = has_accuracy = False

    def loss_name(self, outputs: int) -> None:
        return None

    def stored_labels(self, values: np.ndarray, outputs: int | None) -> np.ndarray:
        known = values[~np.isnan(values) & (values != IGNORED_LABEL)]
        if are_whole(known) and (known >= 0).all():
            if values.ndim == 1:
                return SingleLabel().stored_labels(values, None)
            if (values.sum(axis=1) == 1).all():
                return values.argmax(axis=1)
        return as_targets(values)

    def classes(self, labels: np.ndarray) -> np.ndarray | None:
        return labels if labels.ndim == 1 else None

    def known(self, labels: np.ndarray) -> np.ndarray:
        return np.zeros(len(labels), np.int64)

    def losses(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.full(len(labels), np.nan)

    errors = losses

    def row_scores(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return score_table(len(labels))

    def chance_loss(self, labels: np.ndarray) -> float:
        return np.nan
