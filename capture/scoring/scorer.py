"""A probe's loss, accuracy and row scores, gathered batch by batch from the model's own output."""

from typing import NamedTuple

import numpy as np
import torch

from ...store import IGNORED_LABEL
from ...store.tasks import CONFIDENCE, LOSS, MARGIN, PREDICTION, RIVAL, Labels, Score, task_named
from .losses import GivenLoss

# Outputs are scored together up to this many values, so no rows-by-vocabulary matrix is built whole.
_VALUES_AT_A_TIME = 2**22


class OwnLoss(NamedTuple):
    """The loss that the model returns for each batch."""

    is_sum: bool  # over the batch, where most give a mean


class Scorer:
    """`labels` are None where only the model's own loss is known. Batches may come in any order."""

    def __init__(self, labels: Labels | None, loss: GivenLoss | OwnLoss | None, keeps_rows: bool) -> None:
        self._labels, self._loss = labels, loss
        self._task = task_named(labels.task if labels else "none")
        self._score: Score | None = Score(self._task)
        self._pending: list[tuple[torch.Tensor, np.ndarray]] = []
        self._loss_totals = np.zeros(2)  # of a loss that is not the task's, and of its weights
        keeps_rows = keeps_rows and self._task.has_loss
        self.row_scores = np.empty((len(labels.values), RIVAL + 1), np.float32) if labels and keeps_rows else None

    def add(self, rows: np.ndarray, logits: torch.Tensor | None, output: torch.Tensor) -> None:
        """`output` goes to a given loss as it is. `logits` is None where they are unknown."""
        assert self._labels
        labels = self._labels.values[rows]
        if logits is None:
            self._score = self.row_scores = None
        elif self._score and self._task.has_classes and labels.ndim == 1 and logits.shape[1] > 1:
            table = _class_scores(logits, labels)
            self._score.add_rows(table[:, LOSS], np.sign(np.abs(table[:, PREDICTION] - labels)), labels)
            if self.row_scores is not None:
                self.row_scores[rows] = table
        elif self._score:
            self._score.add(values := logits.cpu().numpy(), labels)
            if self.row_scores is not None:
                self.row_scores[rows] = self._task.row_scores(values, labels)
        if isinstance(self._loss, GivenLoss):
            self._pending.append((output, rows))
            if sum(part.numel() for part, _ in self._pending) >= _VALUES_AT_A_TIME:
                self._apply_given_loss(self._loss)

    def add_own_loss(self, rows: np.ndarray, loss: torch.Tensor | None) -> None:
        if isinstance(self._loss, OwnLoss) and loss is not None:
            is_labelled = self._labels and self._task.has_loss
            weight = self._task.known(self._labels.values[rows]).sum() if self._labels and is_labelled else len(rows)
            if weight:
                self._loss_totals += loss.item() * (1 if self._loss.is_sum else weight), weight

    def _apply_given_loss(self, loss: GivenLoss) -> None:
        """On many batches at once, since a loss such as Dice's is not the mean of its batches' values."""
        outputs, rows = zip(*self._pending, strict=True)
        self._loss_totals += loss.total(torch.cat(outputs), np.concatenate(rows))
        self._pending = []

    def result(self) -> dict[str, float]:
        """`loss` and `accuracy`, as far as they apply."""
        if self._pending and isinstance(self._loss, GivenLoss):
            self._apply_given_loss(self._loss)
        total, weight = self._loss_totals.tolist()
        return (self._score.result() if self._score else {}) | ({"loss": total / weight} if weight else {})


def _class_scores(logits: torch.Tensor, labels: np.ndarray) -> np.ndarray:
    """`Task.row_scores` on the model's device, since a vocabulary's logits take longer to move than to score."""
    size, columns = max(1, _VALUES_AT_A_TIME // logits.shape[1]), []
    classes = np.maximum(labels, 0)
    for part, wanted in zip(logits.split(size), torch.from_numpy(classes).to(logits.device).split(size), strict=True):
        losses = torch.nn.functional.cross_entropy(part, wanted, reduction="none")
        best_other, rivals = part.scatter(1, wanted[:, None], -torch.inf).max(1)
        columns.append(torch.stack([losses, part.gather(1, wanted[:, None])[:, 0] - best_other, rivals.to(part)]))
    losses, margins, rivals = torch.cat(columns, 1).cpu().double().numpy()
    wins = (margins > 0) | ((margins == 0) & (classes < rivals))  # a tie goes to the first, as in argmax
    table = np.column_stack([losses, margins, np.exp(-losses), np.where(wins, classes, rivals), rivals])
    table[np.isnan(losses)] = np.nan
    table[np.ix_(labels == IGNORED_LABEL, [LOSS, MARGIN, CONFIDENCE, RIVAL])] = np.nan
    return table
