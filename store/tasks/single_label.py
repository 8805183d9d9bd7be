"""Each row belongs to one class."""

import numpy as np

from ...common.errors import InputError
from ..format.schema import IGNORED_LABEL
from .base import CONFIDENCE, MARGIN, RIVAL, Task, as_targets, entropy, score_table


class SingleLabel(Task):
    """Labels are class numbers, or one-hot or soft rows. A single output is the logit of the second of two classes.

    A row's margin is its label's logit less that of its rival, the best other class. Its confidence is the
    probability of its label. For a soft row, the likeliest class stands in for the label.
    """

    name = "single-label"
    has_classes = True

    def loss_name(self, outputs: int) -> str:
        return "binary_cross_entropy" if outputs == 1 else "cross_entropy"

    def stored_labels(self, values: np.ndarray, outputs: int | None) -> np.ndarray:
        unknown = np.isnan(values) | (values == IGNORED_LABEL)
        known = values[~unknown]
        if values.ndim == 1 and are_whole(known):
            wrong = known[(known < 0) | (known >= (max(outputs, 2) if outputs else np.inf))]
            if wrong.size:
                span = f"from 0 to {max(outputs, 2) - 1}" if outputs else "from 0"
                raise InputError(
                    f"The label {int(wrong[0])} is not a class: number classes {span}, and mark no label with -100."
                )
            return np.where(unknown, np.int64(IGNORED_LABEL), values).astype(np.int64)
        if (values.ndim == 1 and outputs != 1) or not ((known >= 0) & (known <= 1)).all():
            raise InputError(
                "Class labels must be whole numbers, or a probability for each of the head's outputs. For other "
                "targets, name the task with task= (--task)."
            )
        targets = as_targets(values)
        targets[unknown.reshape(targets.shape).any(axis=1)] = IGNORED_LABEL
        return targets

    def known(self, labels: np.ndarray) -> np.ndarray:
        return ((labels if labels.ndim == 1 else labels[:, 0]) != IGNORED_LABEL).astype(np.int64)

    def classes(self, labels: np.ndarray) -> np.ndarray:
        return labels if labels.ndim == 1 else np.where(self.known(labels), _shares(labels).argmax(1), IGNORED_LABEL)

    @np.errstate(all="ignore")
    def losses(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        logits = class_logits(outputs)
        if labels.ndim == 1:
            losses = _log_sum_exp(logits, less=logits[np.arange(len(labels)), np.maximum(labels, 0)])
        else:
            shares = _shares(labels)
            losses = (shares * (_log_sum_exp(logits)[:, None] - logits)).sum(axis=1, where=shares > 0)
        return np.where(self.known(labels), losses, np.nan)

    def errors(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        predictions = _predictions(class_logits(outputs))
        return np.where(self.known(labels), np.sign(np.abs(predictions - self.classes(labels))), np.nan)

    @np.errstate(all="ignore")
    def row_scores(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        logits, rows = class_logits(outputs), np.arange(len(labels))
        classes = np.maximum(self.classes(labels), 0)
        own, others = logits[rows, classes], logits.copy()
        others[rows, classes] = -np.inf
        predictions = _predictions(logits)
        rivals = np.where(np.isnan(predictions), np.nan, others.argmax(axis=1))
        losses = self.losses(outputs, labels)
        confidence = np.exp(-(losses if labels.ndim == 1 else _log_sum_exp(logits, less=own)))
        table = score_table(len(rows), losses, own - others.max(axis=1), confidence, predictions, rivals)
        table[np.ix_(self.known(labels) == 0, [MARGIN, CONFIDENCE, RIVAL])] = np.nan
        return table

    def chance_loss(self, labels: np.ndarray) -> float:
        labels = labels[self.known(labels) > 0]
        if not len(labels):
            return np.nan
        return entropy(np.bincount(labels) / len(labels) if labels.ndim == 1 else _shares(labels).mean(axis=0))

    def chance_accuracy(self, labels: np.ndarray) -> float:
        classes = self.classes(labels)[self.known(labels) > 0]
        return float(np.bincount(classes).max() / len(classes)) if len(classes) else np.nan


def are_whole(values: np.ndarray) -> bool:
    return values.dtype.kind in "biu" or bool((np.isfinite(values) & (values == np.round(values))).all())


def class_logits(outputs: np.ndarray) -> np.ndarray:
    """A column for each class, in float32 or wider: a single output becomes two."""
    outputs = outputs.astype(np.result_type(outputs, np.float32), copy=False)
    return np.hstack([np.zeros_like(outputs), outputs]) if outputs.shape[1] == 1 else outputs


def _shares(labels: np.ndarray) -> np.ndarray:
    labels = labels.astype(np.float64)
    return np.hstack([1 - labels, labels]) if labels.shape[1] == 1 else labels


def _predictions(logits: np.ndarray) -> np.ndarray:
    best = logits.argmax(axis=1)  # which prefers a NaN to any number
    return np.where(np.isnan(logits[np.arange(len(best)), best]), np.nan, best)


def _log_sum_exp(logits: np.ndarray, less: np.ndarray | float = 0.0) -> np.ndarray:
    """The largest term is kept apart, so that float32 loses nothing of a loss that is close to zero."""
    top = np.arange(len(logits)), logits.argmax(axis=1)
    terms = logits - logits[top][:, None]
    np.exp(terms, out=terms)
    terms[top] = 0
    return logits[top].astype(np.float64) - less + np.log1p(terms.sum(axis=1, dtype=np.float64))
