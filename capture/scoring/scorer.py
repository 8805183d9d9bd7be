"""A probe's loss, accuracy and row scores, gathered batch by batch from the model's own output."""

import numpy as np
import torch

from ...store import IGNORED_LABEL
from ...store.tasks import CONFIDENCE, LOSS, MARGIN, PREDICTION, RIVAL, Labels, Score, task_named
from .losses import BatchLoss, GivenLoss

# Outputs are scored together up to this many values, so no rows-by-vocabulary matrix is built whole.
_VALUES_AT_A_TIME = 2**22
# Small batches wait until they have so many values, since each round of scoring has a fixed cost.
_FEWEST_VALUES = 2**16


class Scorer:
    """`labels` are None where only the model's own loss is known. Batches may come in any order."""

    def __init__(self, labels: Labels | None, loss: GivenLoss | BatchLoss | None) -> None:
        self._labels, self._loss = labels, loss
        self._task = task_named(labels.task if labels else "none")
        self._score = Score(self._task)
        self._pending: list[tuple[np.ndarray, torch.Tensor | None, torch.Tensor]] = []
        self._pending_values = 0
        self._loss_totals = np.zeros(2)  # of a loss that is not the task's, and of its weights
        self.row_scores: np.ndarray | None = None
        if labels and self._task.has_loss:
            self.row_scores = np.empty((len(labels.values), RIVAL + 1), np.float32)

    def add(self, rows: np.ndarray, logits: torch.Tensor | None, output: torch.Tensor) -> None:
        """`output` goes to a given loss as it is. `logits` is None where they are unknown."""
        self._pending.append((rows, logits, output))
        self._pending_values += output.numel()
        # A given loss gets many batches at once, since one such as Dice's is not the mean of its batches' values.
        if self._pending_values >= (_VALUES_AT_A_TIME if isinstance(self._loss, GivenLoss) else _FEWEST_VALUES):
            self._score_pending()

    def _score_pending(self) -> None:
        assert self._labels
        places, logits, outputs = zip(*self._pending, strict=True)
        self._pending, self._pending_values = [], 0
        labels = self._labels.values[rows := np.concatenate(places)]
        with torch.autocast(outputs[0].device.type, enabled=False):
            if self.row_scores is None or any(part is None for part in logits):
                self.row_scores = None
            elif self._task.has_classes and labels.ndim == 1 and logits[0].shape[1] > 1:
                self.row_scores[rows] = table = _class_scores(_joined(logits), labels)
                self._score.add_rows(table[:, LOSS], np.sign(np.abs(table[:, PREDICTION] - labels)), labels)
            else:
                self._score.add(values := _joined(logits).cpu().numpy(), labels)
                self.row_scores[rows] = self._task.row_scores(values, labels)
            if isinstance(self._loss, GivenLoss):
                self._loss_totals += self._loss.total(_joined(outputs), rows)

    def add_batch_loss(self, rows: np.ndarray, loss: torch.Tensor | None) -> None:
        if isinstance(self._loss, BatchLoss) and loss is not None:
            weight = self._task.known(self._labels.values[rows]).sum() if self._labels else len(rows)
            if weight:
                self._loss_totals += loss.item() * (1 if self._loss.is_sum else weight), weight

    def finish(self) -> None:
        if self._pending:
            self._score_pending()

    def result(self) -> dict[str, float]:
        """`loss` and `accuracy`, as far as they apply."""
        total, weight = self._loss_totals.tolist()
        return ({} if self.row_scores is None else self._score.result()) | ({"loss": total / weight} if weight else {})


def _joined(parts: tuple[torch.Tensor, ...]) -> torch.Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)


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
