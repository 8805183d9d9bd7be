"""A probe's mean loss and accuracy, from a model's outputs or through its head."""

import numpy as np

from .base import Task
from .labels import Labels
from .logits import logit_blocks
from .registry import task_named


class Score:
    """A task's own loss and accuracy, summed over blocks of a model's outputs."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._loss = self._errors = self._count = 0.0

    def add(self, outputs: np.ndarray, labels: np.ndarray) -> None:
        self.add_rows(self._task.losses(outputs, labels), self._task.errors(outputs, labels), labels)

    def add_rows(self, losses: np.ndarray, errors: np.ndarray, labels: np.ndarray) -> None:
        """What `Task.losses` and `Task.errors` give, where they were worked out elsewhere."""
        known = self._task.known(labels)
        self._loss += (losses * known).sum(where=known > 0)
        self._errors += errors.sum(where=known > 0)
        self._count += known.sum()

    def result(self) -> dict[str, float]:
        """`loss` and `accuracy`, as far as they apply."""
        if not self._count:
            return {}
        loss = {"loss": float(self._loss / self._count)}
        accuracy = {"accuracy": float((self._count - self._errors) / self._count)}
        return loss | accuracy if self._task.has_accuracy else loss


class HeadScorer:
    """Scores activations through a head. Shapes that disagree are left for the step's own checks to name."""

    def __init__(self, weight: np.ndarray, bias: np.ndarray | float, labels: Labels) -> None:
        self._weight, self._bias, self._labels = weight, bias, labels.values
        self.score = Score(task_named(labels.task))

    def add(self, block: np.ndarray, start: int) -> None:
        if block.shape[1] == self._weight.shape[1] and start + len(block) <= len(self._labels):
            for span, logits in logit_blocks(block, self._weight, self._bias):
                self.score.add(logits, self._labels[start:][span])
