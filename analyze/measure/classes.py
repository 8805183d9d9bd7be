"""Which class each row belongs to, and each class's mean and spread."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from ...store import IGNORED_LABEL, Run
from ...store.tasks import Task, task_named, task_of


class Classes(NamedTuple):
    numbers: np.ndarray  # of the classes that occur, in rising order
    of_row: np.ndarray  # each row's place in `numbers`, or -1 for a row with no label
    some_unlabelled: bool


def output_task(run: Run, probe: str) -> Task:
    """What the model's outputs on a probe mean. An unlabelled probe goes by the run's others, else by the head."""
    declared = next((each for each in (run.probes[probe], *run.probes.values()) if each.task), None)
    if declared:
        return task_of(declared)
    outputs = next(filter(None, map(run.head_outputs, run.steps)), 0) if run.layers else 0
    return task_named("single-label" if outputs > 1 else "none")


def common_classes(run: Run, probes: list[str]) -> tuple[list[np.ndarray], list[str] | None] | None:
    """The classes of several probes under one numbering, and their names. None if none of the probes has any."""
    found = {
        name: task_of(run.probes[name]).classes(labels) for name in probes if (labels := run.labels(name)) is not None
    }
    labelled = {name: classes for name, classes in found.items() if classes is not None}
    if not labelled:
        return None
    own_names = {name: run.class_names(name) or [] for name in labelled}
    names = max(own_names.values(), key=len)
    # Each probe numbers its own text labels, so equal names need not have equal numbers.
    if any(each != names for each in own_names.values()) and all(
        len(own_names[name]) > each.max() for name, each in labelled.items()
    ):
        names = list(dict.fromkeys(chain(*own_names.values())))
        numbers = {name: number for number, name in enumerate(names)}
        for name, classes in labelled.items():
            renumbered = np.array([IGNORED_LABEL, *(numbers[each] for each in own_names[name])])
            labelled[name] = renumbered[classes.clip(min=-1) + 1]
    return [labelled.get(name, np.full(run.probes[name].rows, IGNORED_LABEL)) for name in probes], names or None


def read_classes(run: Run, probe: str, rows: np.ndarray | None) -> Classes | str:
    """The classes of `rows`, by default all of them, or the reason why they have none."""
    stored, task = run.labels(probe), task_of(run.probes[probe])
    if stored is None:
        return f"probe {probe!r} has no labels"
    if (labels := task.classes(stored)) is None:
        return f"the task is {task.name}, so a row has no one class"
    if stored.ndim == 2 and not np.isin(stored, (0, 1, IGNORED_LABEL)).all():
        return "the labels are soft, so a row has no one class"
    labels = labels if rows is None else labels[rows]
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
        for size in np.unique(counts):  # classes of one size go together, since there may be thousands
            places = np.flatnonzero(counts == size)
            rows = block[order[starts[places, None] + np.arange(size)]].astype(np.float64, copy=False)
            means[places] = centres = np.ones(size) @ rows / size
            rows -= centres[:, None]
            offsets = rows.reshape(len(places), -1)
            scatter[places] = np.vecdot(offsets, offsets)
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
