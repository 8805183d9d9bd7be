"""A task's default loss and accuracy, from a model's outputs or through its head."""

import numpy as np

from ..format import chunks
from ..format.schema import IGNORED_LABEL, Task
from .labels import Labels

# Bounds the rows-by-outputs matrix that scoring builds at a time.
_OUTPUTS_AT_A_TIME = 2**22


def default_loss(task: Task, outputs: int) -> str:
    if task == "regression":
        return "mean_squared_error"
    return "binary_cross_entropy" if task == "multi-label" or outputs == 1 else "cross_entropy"


class Score:
    """The task's default loss, and accuracy where it applies, summed over blocks of a model's outputs."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._loss = self._correct = self._count = 0.0

    @np.errstate(all="ignore")  # a diverged step scores NaN
    def add(self, outputs: np.ndarray, labels: np.ndarray) -> None:
        outputs = outputs.astype(np.float64)
        loss = default_loss(self._task, outputs.shape[1])
        if loss == "cross_entropy":
            if labels.ndim == 1:
                outputs, labels = outputs[labels != IGNORED_LABEL], labels[labels != IGNORED_LABEL]
            outputs -= outputs.max(axis=1, keepdims=True)
            outputs -= np.log(np.exp(outputs).sum(axis=1, keepdims=True))
            losses = -outputs[np.arange(len(labels)), labels] if labels.ndim == 1 else -(outputs * labels).sum(axis=1)
            correct = outputs.argmax(axis=1) == (labels if labels.ndim == 1 else labels.argmax(axis=1))
        else:
            labels = labels.reshape(outputs.shape)
            known = ~np.isnan(labels) if self._task == "regression" else labels != IGNORED_LABEL
            outputs, labels = outputs[known], labels[known]
            losses = (
                (outputs - labels) ** 2 if self._task == "regression" else np.logaddexp(0, outputs) - outputs * labels
            )
            correct = (outputs > 0) == (labels > 0.5)
        self._loss += losses.sum()
        self._correct += np.nan if np.isnan(outputs).any() else correct.sum()
        self._count += len(losses)

    def result(self) -> dict[str, float]:
        """`loss` and `accuracy`, as far as they apply."""
        if not self._count:
            return {}
        loss = {"loss": float(self._loss / self._count)}
        return loss if self._task == "regression" else loss | {"accuracy": float(self._correct / self._count)}


class HeadScorer:
    """Scores activations through a head. Shapes that disagree are left for the step's own checks to name."""

    def __init__(self, weight: np.ndarray, bias: np.ndarray | float, labels: Labels) -> None:
        self._weight, self._bias, self._labels = weight, bias, labels.values
        self.score = Score(labels.task)

    @np.errstate(all="ignore")
    def add(self, block: np.ndarray, start: int) -> None:
        if block.shape[1] != self._weight.shape[1] or start + len(block) > len(self._labels):
            return
        for part in chunks.split(block, max(1, _OUTPUTS_AT_A_TIME // len(self._weight))):
            wide = part.astype(np.float64 if part.itemsize == 8 else np.float32, copy=False)
            self.score.add(wide @ self._weight.T + self._bias, self._labels[start : start + len(part)])
            start += len(part)
