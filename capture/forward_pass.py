"""One set of weights, run over a probe batch by batch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import nn

from .model.bare_linear import BARE_LINEAR, BareLinear
from .model.heads import check_head
from .model.layers import Tap, Watcher
from .model.linear import Weights, linear_weights, widened
from .model.pooling import pool
from .model.tracing import named_modules
from .plan import Plan, PlannedProbe
from .scoring import LossFunction, Scorer

Rows = Mapping[str, torch.Tensor]  # by layer


class Batch(NamedTuple):
    rows: Rows
    output: torch.Tensor | None  # as the model shaped it or, where rows are positions, rows by outputs
    labels: Any
    precision: torch.dtype


class ForwardPass:
    def __init__(self, model: nn.Module, plan: Plan, loss_fn: LossFunction | None) -> None:
        self._model, self._plan, self._loss_fn = model, plan, loss_fn
        self._stand_in = BareLinear(plan.bare_head_number)
        self._modules = named_modules(model) | {BARE_LINEAR: self._stand_in}
        self._weights: dict[str, Weights] = {}
        self._link: str | None = None
        self.head_holds = True

    def weights(self, tap: Tap) -> Weights:
        assert tap.reader is not None
        if tap.reader not in self._weights:
            self._weights[tap.reader] = linear_weights(self._modules[tap.reader])
        return self._weights[tap.reader]

    def batches(self, probe: PlannedProbe, taps: list[Tap]) -> Iterator[Batch]:
        plan, feeder = self._plan, probe.feeder
        for chunk in probe.held.batches(plan.batch_size):
            real, labels = plan.rule.of(feeder, chunk)
            if plan.rule.by_position and real is not None and not real.any():
                continue
            detour = self._stand_in.standing_in() if plan.bare_head_number else nullcontext()
            with Watcher(self._modules, taps, chunk.samples, real) as watcher, detour:
                returned = feeder.call(self._model, feeder.placed(self._model, chunk.batch))
            output = plan.output.of(returned) if plan.output else None
            if plan.output and output is not None and plan.output.positions > 1:
                values = plan.output.axes.arranged(output, chunk.samples)
                output = pool(values, plan.pooling, real if plan.rule.by_position or output.ndim <= 3 else None)
            elif plan.output and output is not None and output.ndim < plan.output.axes.ndim:
                output = output.unsqueeze(0)  # the model squeezed a batch of one
            yield Batch(watcher.rows(), output, labels, watcher.precision)

    def score(
        self, probe: PlannedProbe, taps: Sequence[Tap] = (), store: Callable[[Rows], None] | None = None
    ) -> dict[str, float]:
        """Hand every batch's rows to `store`, and return the probe's loss and accuracy."""
        plan, labels = self._plan, probe.rows.labels
        scorer = Scorer(labels, self._loss_fn) if labels and plan.can_score else None
        # A probe that is only scored can rely on the check that a stored one has passed.
        head = plan.head_tap if taps or self._link != "identity" else None
        for index, batch in enumerate(self.batches(probe, [*taps, head] if head and head not in taps else [*taps])):
            if store:
                store(batch.rows)
            if batch.output is None or plan.output is None:
                continue
            outputs = batch.output.reshape(-1, plan.output.width)
            if head and index == 0:
                self._link = check_head(self.weights(head), batch.rows[head.name], outputs, batch.precision)
                if self._link is None or (self._link != "identity" and plan.rule.task == "regression"):
                    self._link, self.head_holds = None, False
            if scorer:
                with torch.autocast(outputs.device.type, enabled=False):
                    if head and self._link not in (None, "identity"):
                        logits: torch.Tensor | None = self.weights(head)(batch.rows[head.name])
                    else:
                        logits = widened(outputs) if self._link else _logits_in(widened(outputs), plan.rule.task)
                    scorer.add(logits, widened(batch.output), batch.labels)
        return scorer.result() if scorer else {}


def _logits_in(outputs: torch.Tensor, task: str | None) -> torch.Tensor | None:
    """With no head to tell, outputs may be logits or probabilities. None where they could be either."""
    if task == "regression" or not ((outputs >= 0) & (outputs <= 1)).all():
        return outputs
    if task == "multi-label" or outputs.shape[1] == 1:
        return None
    return outputs.log() if ((outputs.sum(1) - 1).abs() < 1e-2).all() else outputs
