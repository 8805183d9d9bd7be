"""Estimates a step's held-out loss and accuracy from its training rows alone.

A row's logits are predicted from those of the other rows, by kernel regression on the activations of one early step.
The prediction stands for what the network would output had it not seen the row.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import pandas as pd

from ...store import sample_rows
from ...store.tasks import Score, logit_blocks, task_of
from ..wide_rows import row_products
from .history import TrainingHistory

_ROWS = 2000  # the kernel's cost grows with their cube
_LOGITS_A_STEP, _FEWEST_SCORED = 2**22, 500
_RIDGE = 0.03
# Before its training loss has fallen to this share of that of guessing, a network's activations say little about the
# task. Soon afterwards they begin to give away the labels that it has memorised.
_EARLY = 0.8
# A prediction is smoother than a real output, so each gets this multiple of another row's residual, with either sign.
NOISE = {"hopeful": 0.4, "loss": 0.8, "wary": 1.3}
# Logits that would gain from sharpening, on the very rows they were trained on, are a sign of memorising that the
# kernel can miss. The estimate adds the gain from sharpening them by this share.
_SHARPENING = 0.1

_lock = threading.Lock()


class LeaveOneOut:
    """The estimates for one run's training probe."""

    def __init__(self, history: TrainingHistory, probe: str) -> None:
        self.history, self.probe, self.task = history, probe, task_of(history.run.probes[probe])
        labels = history.run.labels(probe)
        assert labels is not None
        known = np.flatnonzero(self.task.known(labels))
        self.rows = known[sample_rows(len(known), _ROWS)]
        self._shuffled = np.random.default_rng(0).permutation(len(self.rows))
        self._labels = labels[self.rows][self._shuffled]

    def kernel_step(self) -> int | None:
        """The early step whose activations say which rows are alike. None if no step can be read."""
        history, loss = self.history, self.history.training_loss
        # A language model memorises long before its loss has fallen far.
        early = loss.index[(loss <= _EARLY * history.loss_of_guessing) & (not self.task.predicts_tokens)]
        held = set(history.run.steps_with(self.probe))
        for step in (step for step in (*early, *history.updated_steps) if step in held):
            if history.by_step("readable", self.probe, [step], lambda step: len(self._activations(step))):
                return int(step)
        return None

    def estimates(self, steps: Iterable[int], kernel_step: int) -> pd.DataFrame:
        """A row for each step, with a loss for each of `NOISE`, and `accuracy`, which is NaN for a regression."""
        run = self.history.run
        key = run.activations(kernel_step, self.probe).digest, run.labels_digest(self.probe)
        kept = _kept(key)

        def estimate(step: int) -> list[float]:
            with _lock:
                if not kept:
                    products = row_products(run.activations(kernel_step, self.probe)[self.rows])
                    kept.append(residual_matrix(products[np.ix_(self._shuffled, self._shuffled)]))
            return self._estimate(step, kept[0])

        found = self.history.by_step(("leave one out", key), self.probe, steps, estimate)
        table = pd.DataFrame(list(found.values()), pd.Index(list(found), int, name="step"), [*NOISE, "accuracy"], float)
        return table.loc[np.isfinite(table[list(NOISE)].to_numpy()).all(axis=1)]

    def _activations(self, step: int) -> np.ndarray:
        values = self.history.run.activations(step, self.probe)[self.rows][self._shuffled]
        return values.astype(np.result_type(values, np.float32), copy=False)

    def _estimate(self, step: int, to_residuals: np.ndarray) -> list[float]:
        activations, head = self._activations(step), self.history.run.head(step)
        assert head
        scored = activations[: max(_FEWEST_SCORED, _LOGITS_A_STEP // len(head.weight))]
        weight = head.weight.T.astype(activations.dtype, copy=False)
        scores = {name: Score(self.task) for name in (*NOISE, "softer", "sharper")}
        for span, logits in logit_blocks(scored, *head):
            labels = self._labels[span]
            residuals = np.linalg.multi_dot([to_residuals[span], activations, weight])
            predicted, others = logits - residuals, np.roll(residuals, 1, axis=0)
            for name, size in NOISE.items():
                scores[name].add(predicted + size * others, labels)
                scores[name].add(predicted - size * others, labels)
            scores["softer"].add(logits * (1 - _SHARPENING / 2), labels)
            scores["sharper"].add(logits * (1 + _SHARPENING / 2), labels)
        loss = {name: score.result()["loss"] for name, score in scores.items()}
        gain = loss["softer"] - loss["sharper"] if self.task.has_accuracy else 0
        return [*(loss[name] + gain for name in NOISE), scores["loss"].result().get("accuracy", math.nan)]


def residual_matrix(products: np.ndarray) -> np.ndarray:
    """The matrix that takes a value for each row to its residual: the value less its prediction from the other rows.

    The prediction is that of kernel ridge regression with an intercept, for which one inverse serves every row.
    `products` are the inner products of the rows' centred activations.
    """
    norms = products.diagonal()
    distances = np.sqrt(np.maximum(norms[:, None] + norms - 2 * products, 0))
    kernel = np.exp(distances / (-2 * (np.median(distances[::3]) or distances.max() or 1)))
    kernel[np.diag_indices_from(kernel)] = 1 + _RIDGE
    inverse = np.linalg.inv(kernel)
    sums = inverse.sum(axis=1)
    inverse -= np.outer(sums, sums / sums.sum())
    return (inverse / np.diag(inverse)[:, None]).astype(np.float32)


@lru_cache(maxsize=2)
def _kept(key: tuple[str, str | None]) -> list[np.ndarray]:
    """A place for one residual matrix, so that `should_stop` does not work it out again after every step."""
    return []
