"""Knows how each framework numbers its log, and restates that as epochs and updates completed."""

import re
from typing import NamedTuple

import numpy as np

from ..series.roles import role_from_name
from .table import Table

FRAMEWORKS = ("lightning", "transformers", "timm", "plain")

# Measures of the machine, which would otherwise pass for validation results.
_TRAINER_TIMINGS = re.compile(r".*[_/](runtime|samples_per_second|steps_per_second|model_preparation_time)")


class Progress(NamedTuple):
    """For each row of a table, how far the training had come. NaN where the row does not say."""

    epochs: np.ndarray | None
    updates: np.ndarray | None


def recognise(table: Table) -> str:
    names, path = table.numbers.keys(), table.path
    if table.from_events:
        if "train/epoch" in names and names & {"train/learning_rate", "eval/runtime", "train/train_runtime"}:
            return "transformers"
        beside = path if path.is_dir() else path.parent
        return "lightning" if "hp_metric" in names or (beside / "hparams.yaml").exists() else "plain"
    if "step" in names and (
        path.name == "trainer_state.json"
        or names & {"eval_runtime", "train_runtime"}
        or names >= {"epoch", "grad_norm", "learning_rate", "loss"}
    ):
        return "transformers"
    if "epoch" in names and ("eval_top1" in names or (path.name == "summary.csv" and "eval_loss" in names)):
        return "timm"
    if "step" in names and path.suffix.lower() in (".csv", ".tsv"):
        # Lightning gives each logging call a row of its own, and sorts the columns.
        sparse = any(len(column.rows) < table.rows for column in table.numbers.values())
        in_order = table.names == sorted(table.names)
        from_zero = "epoch" in names and table.numbers["epoch"].values.min() == 0
        signs = [path.name == "metrics.csv", sparse, in_order]
        if (signs[0] and (path.parent / "hparams.yaml").exists()) or (from_zero and sum(signs) >= 2):
            return "lightning"
    return "plain"


def is_bookkeeping(framework: str, name: str) -> bool:
    if framework == "transformers":
        return name == "train/epoch" or bool(_TRAINER_TIMINGS.fullmatch(name))
    return framework == "lightning" and name == "hp_metric"


def rows_after_training(framework: str, table: Table) -> np.ndarray:
    """A mask. An evaluation after training is logged at the last step, but often measures the best checkpoint."""
    after = np.zeros(table.rows, bool)
    if "step" not in table.numbers:
        return after
    steps = table.dense("step")
    if framework == "transformers":
        # They begin with the summary, whose `train_loss` is the mean over the whole training.
        for name in table.numbers.keys() & {"train_runtime", "train/train_runtime"}:
            for row in table.numbers[name].rows:
                after[row:] |= np.logical_and.accumulate(steps[row:] == steps[row])
    elif framework == "lightning":
        epochs, ends = _epoch_ends(table)
        if len(ends) > 1 and ends[-1] == ends[-2] + 1 and ends[-2] > epochs[-2] and _only_held_out(table, ends[-1]):
            after = steps == ends[-1]
    return after


def progress(framework: str, table: Table, ignored: np.ndarray) -> Progress:
    steps = table.dense("step") if "step" in table.numbers else None
    if framework == "timm":
        return Progress(table.dense("epoch") + 1 if "epoch" in table.numbers else None, None)
    if framework == "lightning":
        return _lightning_progress(table, steps, ignored) if steps is not None else Progress(None, None)
    name = "train/epoch" if table.from_events else "epoch"
    if name not in table.numbers:
        return Progress(None, steps)
    return Progress(spread_by_step(table, name) if table.from_events else table.dense(name), steps)


def spread_by_step(table: Table, name: str) -> np.ndarray:
    """For each row, the value that a series has at the row's step."""
    steps, (rows, values) = table.dense("step"), table.numbers[name]
    known, first = np.unique(steps[rows], return_index=True)
    at = np.minimum(np.searchsorted(known, steps), len(known) - 1)
    return np.where(known[at] == steps, values[first][at], np.nan)


def _epoch_ends(table: Table, ignored: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Lightning's epochs, and the last step that it logged in each."""
    if "epoch" not in table.numbers:
        return np.empty(0), np.empty(0)
    rows, epochs = table.numbers["epoch"]
    steps = table.dense("step")[rows]
    usable = np.isfinite(epochs + steps) & (True if ignored is None else ~ignored[rows])
    epochs, steps = epochs[usable], steps[usable]
    distinct = np.unique(epochs[np.diff(epochs, prepend=np.nan) != 0])
    ends = np.full(len(distinct), -np.inf)
    np.maximum.at(ends, np.searchsorted(distinct, epochs), steps)
    return distinct, ends


def _held_out_rows(table: Table) -> np.ndarray:
    held_out = np.zeros(table.rows, bool)
    for name, column in table.numbers.items():
        held_out[column.rows] |= role_from_name(name) in ("validation", "test")
    return held_out


def _only_held_out(table: Table, step: float) -> bool:
    steps = table.dense("step")
    training = (column.rows for name, column in table.numbers.items() if role_from_name(name) == "train")
    return not any((steps[rows] == step).any() for rows in training)


def _lightning_progress(table: Table, steps: np.ndarray, ignored: np.ndarray) -> Progress:
    """Lightning numbers both updates and epochs from 0, and logs an epoch's results at its last update."""
    updates = steps + 1
    held_out = _held_out_rows(table)
    if not (held_out & (steps == 1)).any():
        updates[held_out & (steps == 0)] = 0  # `validate` before `fit`
    epochs, ends = _epoch_ends(table, ignored)
    if not len(epochs) or (np.diff(ends) <= 0).any():
        return Progress(None, updates)
    marks = np.concatenate([[np.nanmin(steps) if epochs[0] else 0], ends + 1])
    completed = np.concatenate([epochs[:1], epochs + 1])
    lengths = np.diff(marks) / np.diff(completed)
    if len(lengths) > 1 and lengths[-1] < 0.9 * lengths[:-1].min():  # the training stopped within an epoch
        completed[-1] = completed[-2] + (marks[-1] - marks[-2]) / np.median(lengths[:-1])
    return Progress(np.interp(updates, marks, completed, right=np.nan), updates)
