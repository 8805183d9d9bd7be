"""Turns labels as users hold them into the stored form, and tells the task."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from ...common.arrays import as_numpy
from ...common.errors import InputError
from ..format.schema import IGNORED_LABEL, Task

CLASS_TASKS = ("single-label", "next-token")


@dataclass(frozen=True)
class Labels:
    """Class numbers as int64 (rows,), with -100 for none; anything else as float (rows, targets)."""

    values: np.ndarray
    task: Task
    class_names: tuple[str, ...] | None


def prepare_labels(
    labels: Any, outputs: int | None = None, task: str | None = None, class_names: Sequence[str] | None = None
) -> Labels:
    """Labels for a head with this many `outputs`, if known. The task follows from them unless it is given."""
    if task is not None and task not in get_args(Task):
        raise InputError(f"{task!r} is not a task: use one of {', '.join(get_args(Task))}.")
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
    found: Any = task or _infer_task(values, outputs)
    if found in CLASS_TASKS and values.ndim == 1:
        values = _class_numbers(values, max(outputs, 2) if outputs else len(names) if names else None)
    else:
        values = values.reshape(len(values), -1).astype(np.float64 if values.dtype == np.float64 else np.float32)
        if outputs is not None and values.shape[1] != outputs:
            raise InputError(f"The labels have {values.shape[1]} values a row, but the head has {outputs} outputs.")
    return Labels(np.ascontiguousarray(values), found, names)


def _number_classes(
    values: np.ndarray, names: tuple[str, ...] | None, has_head: bool
) -> tuple[np.ndarray, tuple[str, ...]]:
    texts = [value.decode() if isinstance(value, bytes) else str(value) for value in values.tolist()]
    if names is None:
        if has_head:
            raise InputError("Text labels do not say which output of the head each class is: give the class names.")
        names = tuple(sorted(set(texts)))
    numbers = {name: number for number, name in enumerate(names)}
    if unknown := set(texts) - numbers.keys():
        raise InputError(f"The label {min(unknown)!r} is not among the class names.")
    return np.array([numbers[text] for text in texts]), names


def _infer_task(values: np.ndarray, outputs: int | None) -> Task:
    known = values[values != IGNORED_LABEL]
    binary = bool(np.isin(known, (0, 1)).all())
    if values.ndim == 2:
        if (values >= 0).all() and np.allclose(values.sum(axis=1), 1, atol=1e-3):
            return "single-label"  # one-hot or soft
        return "multi-label" if binary else "regression"
    if outputs is None:
        return "single-label" if values.dtype.kind in "biu" or _whole(known) else "regression"
    return "single-label" if outputs > 1 or binary else "regression"


def _whole(values: np.ndarray) -> bool:
    return values.dtype.kind in "biu" or bool((np.isfinite(values) & (values == np.round(values))).all())


def _class_numbers(values: np.ndarray, classes: int | None) -> np.ndarray:
    if not _whole(values):
        raise InputError("Class labels must be whole numbers: mark a row that has none with -100.")
    values = values.astype(np.int64)
    wrong = values[(values != IGNORED_LABEL) & ((values < 0) | (values >= (classes or np.inf)))]
    if wrong.size:
        span = f"from 0 to {classes - 1}" if classes else "from 0"
        raise InputError(f"The label {wrong[0]} is not a class: number classes {span}, and mark no label with -100.")
    return values
