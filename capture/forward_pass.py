"""One set of weights, run over a probe batch by batch."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from ..store.tasks import Task, task_named
from .model.bare_linear import BARE_LINEAR, BareLinear
from .model.heads import check_head
from .model.inputs import Feeder
from .model.layers import Tap, Watcher
from .model.linear import LinearWeights, linear_weights, widened
from .model.nested import leaf_at
from .model.tracing import named_modules
from .probes.batching import InOrder
from .probes.datasets import Chunk
from .probes.held import ProbeSamples
from .scoring.head_totals import HeadTotals
from .scoring.losses import BatchLoss, GivenLoss, mean_loss
from .scoring.rows import ProbeRows
from .scoring.scorer import Scorer
from .wiring import Wiring

Rows = Mapping[str, torch.Tensor]  # by layer


@dataclass(frozen=True)
class PlannedProbe:
    """A probe's samples, and how they are fed, batched and scored."""

    held: ProbeSamples
    feeder: Feeder
    rows: ProbeRows
    batching: InOrder
    is_scored: bool = False  # its labels are compared with the model's output
    loss: GivenLoss | BatchLoss | None = None  # None for the task's own
    loss_name: str | None = None


class BatchOutcome(NamedTuple):
    returned: Any
    rows: Rows
    output: torch.Tensor | None  # as the model shaped it or, where rows are positions, rows by outputs
    loss: torch.Tensor | None  # where it is a `BatchLoss`
    precision: torch.dtype


class ForwardPass:
    def __init__(self, model: nn.Module, wiring: Wiring) -> None:
        self._model, self._wiring = model, wiring
        self._stand_in = BareLinear(wiring.bare_head_number)
        self._modules = named_modules(model) | {BARE_LINEAR: self._stand_in}
        self._weights: dict[str, LinearWeights] = {}
        self._link: str | None = None
        self.head_holds = wiring.head_tap is not None

    def weights(self, tap: Tap) -> LinearWeights:
        assert tap.reader is not None
        if tap.reader not in self._weights:
            self._weights[tap.reader] = linear_weights(self._modules[tap.reader])
        return self._weights[tap.reader]

    def run(
        self, feeder: Feeder, chunk: Chunk, taps: Sequence[Tap], loss: BatchLoss | GivenLoss | None = None
    ) -> BatchOutcome:
        wiring, marks = self._wiring, self._wiring.rule.of(feeder, chunk).marks
        detour = self._stand_in.standing_in() if wiring.bare_head_number else nullcontext()
        with Watcher(self._modules, taps, marks) as watcher, detour:
            returned = feeder.call(self._model, chunk.batch)
        output = wiring.output.rows(returned, wiring.pooling, marks) if wiring.output else None
        value = feeder.own_loss(returned) if wiring.uses_own_loss else None
        if isinstance(loss, BatchLoss) and loss.function and wiring.output:
            value = mean_loss(loss.function, widened(leaf_at(returned, wiring.output.path)), feeder.labels(chunk.batch))
        return BatchOutcome(returned, watcher.rows(returned), output, value, watcher.precision)

    def blocks(
        self,
        probe: PlannedProbe,
        taps: Sequence[Tap],
        scorer: Scorer | None = None,
        totals: HeadTotals | None = None,
        first: int | None = None,
    ) -> Iterator[Rows]:
        """The rows of these taps, in the probe's order, though batches may come in another.

        `scorer` and `totals` are told of every batch. `first` says that only so many samples may be wanted.
        """
        # A probe that is only scored can rely on the check that a stored one has passed.
        head = self._wiring.head_tap if taps or self._link != "identity" else None
        watched, is_first = [*taps, head] if head and head not in taps else taps, True
        waiting: list[tuple[np.ndarray, Rows]] = []
        done = seen = end = 0  # rows yielded, rows run, and the end of the last row run
        for chunk, samples in probe.batching.batches(probe.held, first):
            if not len(places := probe.rows.of_samples(samples)):
                continue
            outcome = self.run(probe.feeder, chunk, watched, probe.loss)
            self._score(probe, places, outcome, head, is_first, scorer, totals)
            is_first, rows = False, outcome.rows
            del outcome  # a vocabulary's logits should be gone before the next batch makes its own
            waiting.append((places - done, {tap.name: rows[tap.name] for tap in taps}))
            seen, end = seen + len(places), max(end, places.max() + 1)
            if seen == end:  # no row before the last is still to come
                yield _in_order(waiting)
                waiting, done = [], end
        if scorer:
            scorer.finish()

    def scored(self, probe: PlannedProbe) -> Scorer:
        """For a probe of which no rows are kept."""
        scorer = Scorer(probe.rows.labels, probe.loss)
        for _ in self.blocks(probe, [], scorer):
            pass
        return scorer

    def _score(
        self,
        probe: PlannedProbe,
        places: np.ndarray,
        outcome: BatchOutcome,
        head: Tap | None,
        is_first: bool,
        scorer: Scorer | None,
        totals: HeadTotals | None,
    ) -> None:
        """`places` are the batch's rows in the probe. The first batch also checks that the head gives the output."""
        if scorer:
            scorer.add_batch_loss(places, outcome.loss)
        if outcome.output is None or self._wiring.output is None:
            return
        outputs = outcome.output.reshape(-1, self._wiring.output.width)
        task = task_named(self._wiring.rule.task or "none")
        if head and is_first:
            self._link = check_head(self.weights(head), outcome.rows[head.name], outputs, outcome.precision)
            if self._link is None or (self._link != "identity" and task.has_loss and not task.has_accuracy):
                self._link, self.head_holds = None, False  # a sigmoid changes a regression's estimates
        if head and totals:
            is_exact = self._link == "identity" and torch.finfo(outcome.precision).bits >= 32
            totals.add(self.weights(head), outcome.rows[head.name], outputs if is_exact else None)
        if scorer and probe.is_scored:
            if head and self._link not in (None, "identity"):
                logits: torch.Tensor | None = self.weights(head)(outcome.rows[head.name])
            else:
                logits = widened(outputs) if self._link else _logits_in(widened(outputs), task)
            scorer.add(places, logits, widened(outcome.output))


def _in_order(batches: list[tuple[np.ndarray, Rows]]) -> Rows:
    places = np.concatenate([places for places, _ in batches])
    if len(batches) == 1 and (np.diff(places) > 0).all():
        return batches[0][1]
    order = np.argsort(places)
    return {name: torch.cat([rows[name] for _, rows in batches])[order] for name in batches[0][1]}


def _logits_in(outputs: torch.Tensor, task: Task) -> torch.Tensor | None:
    """With no head to tell, outputs may be logits or probabilities. None where they could be either."""
    if not task.has_accuracy or not ((outputs >= 0) & (outputs <= 1)).all():
        return outputs
    if not task.has_classes or outputs.shape[1] == 1:
        return None
    return outputs.log() if ((outputs.sum(1) - 1).abs() < 1e-2).all() else outputs
