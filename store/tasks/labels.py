"""Turns labels as users hold them into the stored form, and tells the task where they fit only one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...common.arrays import as_numpy
from ...common.errors import InputError
from ..format.schema import IGNORED_LABEL
from .multi_label import MultiLabel
from .registry import task_named
from .regression import Regression
from .single_label import SingleLabel, are_whole


@dataclass(frozen=True)
class Labels:
    """Class numbers as int64 (rows,), with -100 for none; anything else as float (rows, targets)."""

    values: np.ndarray
    task: str
    class_names: tuple[str, ...] | None


def prepare_labels(
    labels: Any, outputs: int | None = None, task: str | None = None, class_names: Sequence[str] | None = None
) -> Labels:
    """Labels for a head with this many `outputs`, if known. The task follows from them unless it is given.

    NaN, None and -100 mark an unknown label. Text is numbered by `class_names`.
    """
    given = None if task is None else task_named(task)
    outputs = outputs if given is None or given.has_loss else None
    names = None if class_names is None else tuple(map(str, class_names))
    values = as_numpy(labels)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim not in (1, 2) or not values.size:
        raise InputError(f"Labels need one value or one row of values for each sample, not shape {values.shape}.")
    if values.dtype.kind == "O" and not any(isinstance(value, str | bytes) for value in values.flat):
        values = values.astype(np.float64)
    if values.dtype.kind in "OSUT":
        values, names = _number_classes(values, names, has_head=outputs is not None)
    found = given or task_named(_only_fitting_task(values, outputs))
    values = found.stored_labels(values, outputs or (len(names) if names and found.has_classes else None))
    if values.ndim == 2 and outputs not in (None, values.shape[1]):
        raise InputError(f"The labels have {values.shape[1]} values a row, but the head has {outputs} outputs.")
    return Labels(np.ascontiguousarray(values), found.name, names)


def _number_classes(
    values: np.ndarray, names: tuple[str, ...] | None, has_head: bool
) -> tuple[np.ndarray, tuple[str, ...]]:
    texts = [_as_text(value) for value in values.tolist()]
    if names is None:
        if has_head:
            raise InputError(
                "Text labels do not say which output of the head each class is: give the class names in the order of "
                "its outputs, with class_names= (--class-names in `penult import`)."
            )
        names = tuple(sorted(set(texts) - {""}))
    numbers = {"": IGNORED_LABEL} | {name: number for number, name in enumerate(names)}
    if unknown := set(texts) - numbers.keys():
        raise InputError(f"The label {min(unknown)!r} is not among the class names.")
    return np.array([numbers[text] for text in texts]), names


def _as_text(label: Any) -> str:
    if label is None or label != label:  # pandas leaves NaN in a blank cell
        return ""
    return label.decode() if isinstance(label, bytes) else str(label)


def _only_fitting_task(values: np.ndarray, outputs: int | None) -> str:
    task, *others = fitting_tasks(values, outputs)
    if others:
        known = values[values != IGNORED_LABEL]
        raise InputError(
            f"Labels from {np.nanmin(known):g} to {np.nanmax(known):g} fit two tasks, {task} and {others[0]}: "
            "say which with task= (--task)."
        )
    return task


def fitting_tasks(values: np.ndarray, outputs: int | None) -> list[str]:
    """The one task that these numbers fit as labels, or regression and another that they fit as well."""
    unknown = np.isnan(values) | (values == IGNORED_LABEL)
    known, has_columns = values[~unknown], values.ndim == 2 and values.shape[1] > 1
    binary = bool(np.isin(known, (0, 1)).all())
    if has_columns:
        rows = values[~unknown.all(axis=1)]
        if (rows >= 0).all() and np.allclose(rows.sum(axis=1), 1, atol=1e-3):
            return [SingleLabel.name]  # one-hot or soft
        if binary:
            return [MultiLabel.name]
    elif binary or (outputs or 0) > 1 or (outputs is None and are_whole(known)):
        return [SingleLabel.name]
    # Without a head nothing is scored, so nothing depends on the answer.
    if outputs is not None and (((known >= 0) & (known <= 1)).all() or np.isin(known, (-1, 0, 1)).all()):
        return [Regression.name, MultiLabel.name if has_columns else SingleLabel.name]
    return [Regression.name]
