"""What every task declares."""

from abc import ABC, abstractmethod

import numpy as np

# The columns of `Task.row_scores`.
LOSS, MARGIN, CONFIDENCE, PREDICTION, RIVAL = range(5)


class Task(ABC):
    """What a model is trained to do.

    `outputs` are rows by outputs, before any softmax or sigmoid. `labels` are in their stored form, which is
    class numbers (rows,) or floats (rows, targets). Unknown labels never count, and a diverged row scores NaN.
    """

    name: str
    has_loss = True
    has_accuracy = True
    has_classes = False  # the outputs score classes, and each row belongs to one
    predicts_tokens = False

    def __repr__(self) -> str:
        return f"<Task {self.name}>"

    @abstractmethod
    def loss_name(self, outputs: int) -> str | None:
        """The task's own loss, for a head with so many outputs."""

    @abstractmethod
    def stored_labels(self, values: np.ndarray, outputs: int | None) -> np.ndarray:
        """Numbers, (rows,) or (rows, targets), in the stored form. Those that do not fit the task are refused."""

    @abstractmethod
    def known(self, labels: np.ndarray) -> np.ndarray:
        """How many targets each row has, which is its weight in the mean loss."""

    @abstractmethod
    def losses(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Each row's mean loss, in float64. NaN for a row with no label."""

    @abstractmethod
    def errors(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """How many of each row's targets are wrong or, where there is no accuracy, how far off they are."""

    @abstractmethod
    def row_scores(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Rows by loss, margin, confidence, prediction and rival, in float32. NaN where one does not apply."""

    @abstractmethod
    def chance_loss(self, labels: np.ndarray) -> float:
        """The loss of the best prediction that ignores the input."""

    def chance_accuracy(self, labels: np.ndarray) -> float:
        """The accuracy of the best prediction that ignores the input."""
        return np.nan

    def classes(self, labels: np.ndarray) -> np.ndarray | None:
        """Each row's class, with -100 for none. None if the labels are not classes."""
        return None


def score_table(rows: int, *columns: np.ndarray | float) -> np.ndarray:
    """The first columns of `Task.row_scores`, and NaN in the others."""
    table = np.full((rows, RIVAL + 1), np.nan, np.float32)
    for number, column in enumerate(columns):
        table[:, number] = column
    return table


def as_targets(values: np.ndarray) -> np.ndarray:
    """A copy as floats, rows by targets."""
    return values.reshape(len(values), -1).astype(np.float64 if values.dtype == np.float64 else np.float32)


def entropy(shares: np.ndarray) -> float:
    shares = shares[shares > 0]
    return float(-(shares * np.log(shares)).sum())
