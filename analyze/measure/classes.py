"""Which class each row belongs to, and each class's mean and spread."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...store import Run
from ...store.tasks import CLASS_TASKS


class Classes(NamedTuple):
    numbers: np.ndarray  # of the classes that occur, in rising order
    of_row: np.ndarray  # each row's place in `numbers`, or -1 for a row with no label
    some_unlabelled: bool


def why_not_classification(run: Run, probe: str) -> str | None:
    task = run.probes[probe].task
    return None if task is None or task in CLASS_TASKS else f"the task is {task}, so a row has no one class"


def read_classes(run: Run, probe: str, rows: np.ndarray | None) -> Classes | str:
    """The classes of `rows`, by default all of them, or the reason why they have none."""
    if reason := why_not_classification(run, probe):
        return reason
    labels = run.labels(probe)
    if labels is None:
        return f"probe {probe!r} has no labels"
    if labels.ndim == 2:
        if not ((labels == 0) | (labels == 1)).all() or (labels.sum(axis=1) > 1).any():
            return "the labels are soft, so a row has no one class"
        labels = np.where(labels.any(axis=1), labels.argmax(axis=1), -1) if labels.shape[1] > 1 else labels[:, 0]
    labels = (labels if rows is None else labels[rows]).astype(np.int64)
    numbers = np.unique(labels[labels >= 0])
    if not len(numbers):
        return "no row has a label"
    return Classes(numbers, np.where(labels >= 0, np.searchsorted(numbers, labels), -1), bool(labels.min() < 0))


@dataclass
class ClassMoments:
    """Merges exactly, like `Moments`. A class that has not been met yet has a count of zero."""

    counts: np.ndarray
    means: np.ndarray  # classes by units
    scatter: np.ndarray  # each class's sum of squared distances from its mean

    @classmethod
    def empty(cls, classes: int, units: int) -> ClassMoments:
        return cls(np.zeros(classes, np.int64), np.zeros((classes, units)), np.zeros(classes))

    def add(self, block: np.ndarray, of_row: np.ndarray) -> None:
        order = np.argsort(of_row, kind="stable")[np.count_nonzero(of_row < 0) :]
        if not len(order):
            return
        present, starts, counts = np.unique(of_row[order], return_index=True, return_counts=True)
        means, scatter = np.empty((len(present), block.shape[1])), np.empty(len(present))
        for place, members in enumerate(np.split(order, starts[1:])):
            rows = block[members].astype(np.float64, copy=False)
            means[place] = rows.sum(axis=0) / len(rows)
            rows -= means[place]
            scatter[place] = np.vdot(rows, rows)
        self.merge(ClassMoments(counts, means, scatter), present)

    def merge(self, other: ClassMoments, places: np.ndarray | slice = slice(None)) -> None:
        share = other.counts / np.maximum(self.counts[places] + other.counts, 1)
        gap = other.means - self.means[places]
        self.scatter[places] += other.scatter + np.vecdot(gap, gap) * self.counts[places] * share
        gap *= share[:, None]
        self.means[places] += gap
        self.counts[places] += other.counts

    @property
    def variances(self) -> np.ndarray:
        """Each class's mean squared distance from its mean."""
        return self.scatter / self.counts
