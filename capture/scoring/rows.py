"""Says what a probe's rows are, samples or positions in samples, and which label each has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

from ...common.arrays import as_numpy
from ...common.errors import InputError
from ...store import IGNORED_LABEL
from ...store.tasks import Labels, prepare_labels, task_named
from ..model.inputs import Feeder
from ..model.pooling import Marks
from ..probes.datasets import Chunk
from ..probes.held import HeldProbe, ProbeSamples


class BatchRows(NamedTuple):
    marks: Marks
    labels: Any  # one for each row, or None


@dataclass(frozen=True)
class RowRule:
    """How a batch's labels belong to the model's output. By default each sample is a row."""

    task: str | None = None  # None leaves it to the labels
    ignored: tuple[int, ...] = ()  # labels that stand for none, as -100 does
    by_position: bool = False
    shifted: bool = False  # a position's label is the next position's, as in a Transformers language model
    counts_padding: bool = False  # the labels alone say which positions are rows, as in a model's own loss
    prefix: int = 0  # positions that the output has before the labels' first
    target_axis: int | None = None  # of the labels, where a position has several targets
    resize: Callable[..., torch.Tensor] | None = None  # from the head's maps to the labels' pixels

    @property
    def has_loss(self) -> bool:
        return self.task is None or task_named(self.task).has_loss

    def of(self, feeder: Feeder, chunk: Chunk) -> BatchRows:
        """The positions of a batch that count, and a label for each of its rows."""
        padding, labels = feeder.padding, self._masked(feeder.labels(chunk.batch))
        if not self.by_position:
            marks = Marks(chunk.samples, padding.real_inputs(chunk.batch), padding.pooled_by_model(chunk.batch))
            return BatchRows(marks, labels)
        real = None if self.counts_padding and labels is not None else padding.real_outputs(chunk.batch)
        ids: Any = padding.output_tokens(chunk.batch)
        if labels is None and not self.shifted:
            real = torch.ones_like(ids, dtype=torch.bool) if real is None else real
            return BatchRows(Marks(chunk.samples, real), None)
        labels = ids.long() if labels is None else labels
        resize = partial(self.resize, size=labels.shape[-2:]) if self.resize else None
        if self.target_axis is None:
            labels = functional.pad(labels.flatten(1), (self.prefix, 0), value=IGNORED_LABEL)
        else:
            labels = labels.movedim(self.target_axis, -1).flatten(1, -2)
        if real is not None and real.shape != labels.shape[:2]:
            real = None
        if self.shifted:
            labels = labels if real is None else labels.masked_fill(~real, IGNORED_LABEL)
            labels = functional.pad(labels[:, 1:], (0, 1), value=IGNORED_LABEL)
        known = (labels != IGNORED_LABEL) & ~labels.isnan()
        rows = known if self.target_axis is None else known.any(2)
        rows = rows if real is None else rows & real
        return BatchRows(Marks(chunk.samples, rows, resize=resize), labels[rows])

    def _masked(self, labels: Any) -> Any:
        if torch.is_tensor(labels) and (self.ignored or self.by_position):
            labels = labels if labels.is_floating_point() else labels.long()  # a mask of bytes cannot hold -100
            for value in self.ignored:
                labels = labels.masked_fill(labels == value, IGNORED_LABEL)
        return labels


@dataclass(frozen=True)
class ProbeRows:
    starts: np.ndarray  # each sample's first row, and last the number of rows
    sample_ids: np.ndarray
    positions: np.ndarray | None
    labels: Labels | None
    given_labels: np.ndarray | None  # as the data gives them, which is how a loss function expects them

    @property
    def count(self) -> int:
        return len(self.sample_ids)

    def of_samples(self, samples: np.ndarray) -> np.ndarray:
        """The rows of these samples, in their order."""
        if self.positions is None:
            return samples
        counts = self.starts[samples + 1] - self.starts[samples]
        return np.repeat(self.starts[samples] - (counts.cumsum() - counts), counts) + np.arange(counts.sum())


def within_limit(probe: HeldProbe, feeder: Feeder, rule: RowRule, most: int, seed: int) -> HeldProbe:
    """A seeded choice of whole samples that hold at most `most` rows, or else a single sample."""
    masks: Any = (rule.of(feeder, chunk).marks.real for chunk in probe.batches())
    counts = np.concatenate([mask.sum(1).numpy() for mask in masks])
    if counts.sum() <= most:
        return probe
    order = np.random.default_rng(seed).permutation(len(counts))
    kept = order[: max(1, int(np.searchsorted(np.cumsum(counts[order]), most, "right")))]
    return probe.subset(np.isin(np.arange(len(counts)), kept))


def list_rows(
    probe: ProbeSamples, feeder: Feeder, rule: RowRule, outputs: int | None, class_names: Sequence[str] | None
) -> ProbeRows:
    marks, parts = zip(*(rule.of(feeder, chunk) for chunk in probe.batches()), strict=True)
    counts, positions = np.ones(len(probe.sample_ids), np.int64), None
    if rule.by_position:
        counts = np.concatenate([each.real.sum(1).numpy() for each in marks])
        positions = np.concatenate([each.real.nonzero()[:, 1].numpy() for each in marks])
        if not len(positions):
            raise InputError(f"Probe {probe.name!r} has only padding and labels of -100, so it has no rows.")
    given = labels = None
    if all(_describes_rows(part, rule) and part.shape[1:] == parts[0].shape[1:] for part in parts):
        given = np.concatenate([as_numpy(part) for part in parts])
        try:
            labels = prepare_labels(given, outputs, rule.task, class_names)
        except InputError as error:
            raise InputError(f"Probe {probe.name!r}: {error}{_further_advice(rule, outputs)}") from None
    return ProbeRows(np.append(0, counts.cumsum()), np.repeat(probe.sample_ids, counts), positions, labels, given)


def _describes_rows(labels: Any, rule: RowRule) -> bool:
    """An autoencoder's images belong to no row, and nor does a transcript that the model does not align."""
    if labels is None or labels.ndim > 2:
        return False
    is_sequence = labels.ndim == 2 and labels.shape[1] > 1 and torch.is_tensor(labels)
    return rule.has_loss or not is_sequence or labels.is_floating_point() or bool(labels.max() <= 1)


def _further_advice(rule: RowRule, outputs: int | None) -> str:
    if rule.by_position:
        return " If the training's loss ignores a label, give that loss, with its ignore_index, as loss_fn= (--loss)."
    return " If the model's output is no prediction, as with an encoder, pass task='none'." if outputs else ""
