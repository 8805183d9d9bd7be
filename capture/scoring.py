"""A probe's loss and accuracy, gathered batch by batch from the model's own output."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ..store import IGNORED_LABEL
from ..store.tasks import Labels, Score

LossFunction = Callable[[Any, Any], Any]

# Outputs are scored together up to this many values, so no rows-by-vocabulary matrix is built whole.
_VALUES_AT_A_TIME = 2**22


def loss_name(loss_fn: LossFunction) -> str:
    function = getattr(loss_fn, "func", loss_fn)
    return getattr(function, "__name__", type(function).__name__).strip("<>")


class Scorer:
    def __init__(self, labels: Labels, loss_fn: LossFunction | None) -> None:
        self._labels, self._loss_fn = labels, loss_fn
        self._score = Score(labels.task)
        self._rows = 0
        self._has_logits = True
        self._class_sums = np.zeros(3)  # loss, correct rows, labelled rows
        self._pending: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._custom_sum = self._custom_count = 0.0

    def add(self, logits: torch.Tensor | None, output: torch.Tensor, given_labels: Any) -> None:
        """`output` and `given_labels` go to `loss_fn` as they are. `logits` is None where they are unknown."""
        labels = self._labels.values[self._rows : self._rows + len(output)]
        self._rows += len(output)
        if logits is None:
            self._has_logits = False
        elif labels.ndim == 1 and logits.shape[1] > 1:
            self._add_classes(logits, torch.from_numpy(labels).to(logits.device))
        else:
            self._score.add(logits.cpu().numpy(), labels)
        if self._loss_fn:
            targets = given_labels if torch.is_tensor(given_labels) else torch.from_numpy(labels)
            self._pending.append(
                (output, targets.to(output.device, output.dtype if targets.is_floating_point() else None))
            )
            if sum(part.numel() for part, _ in self._pending) >= _VALUES_AT_A_TIME:
                self._apply_loss_fn()

    def _add_classes(self, logits: torch.Tensor, labels: torch.Tensor) -> None:
        """On the model's device, since a vocabulary's logits take longer to move than to score."""
        at_a_time = max(1, _VALUES_AT_A_TIME // logits.shape[1])
        for part, wanted in zip(logits.split(at_a_time), labels.split(at_a_time), strict=True):
            losses = torch.nn.functional.cross_entropy(part, wanted, ignore_index=IGNORED_LABEL, reduction="none")
            loss = losses.cpu().double().sum().item()
            correct = np.nan if np.isnan(loss) else (part.argmax(1) == wanted).sum().item()
            self._class_sums += loss, correct, (wanted != IGNORED_LABEL).sum().item()

    def _apply_loss_fn(self) -> None:
        """On many batches at once: the mean of a class-weighted loss is not the mean of its batches' means."""
        assert self._loss_fn
        outputs, targets = (torch.cat(parts) for parts in zip(*self._pending, strict=True))
        self._pending = []
        if targets.ndim == 1 and self._labels.task != "regression":
            outputs, targets = outputs[targets != IGNORED_LABEL], targets[targets != IGNORED_LABEL]
        if len(targets):
            loss = torch.as_tensor(self._loss_fn(outputs, targets)).float().mean().item()
            summed = getattr(self._loss_fn, "reduction", None) == "sum"
            self._custom_sum += loss if summed else loss * len(targets)
            self._custom_count += len(targets)

    def result(self) -> dict[str, float]:
        """`loss` and `accuracy`, as far as they apply."""
        loss, correct, count = self._class_sums.tolist()
        scores = {"loss": loss / count, "accuracy": correct / count} if count else self._score.result()
        scores = scores if self._has_logits else {}
        if self._pending:
            self._apply_loss_fn()
        if self._custom_count:
            scores["loss"] = self._custom_sum / self._custom_count
        return scores
