"""Says what a probe's rows are, samples or positions in samples, and which label each has."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from ..common.arrays import as_numpy
from ..common.errors import InputError
from ..store import IGNORED_LABEL
from ..store.tasks import Labels, prepare_labels
from .model.heads import Output
from .model.inputs import Feeder
from .probes.datasets import Chunk
from .probes.held import HeldProbe, Samples

_SAMPLES_AT_A_TIME = 1024


class BatchRows(NamedTuple):
    real: torch.Tensor | None  # samples by positions: those to pool over or, where rows are positions, the rows
    labels: Any  # one for each row, as the data gives them


@dataclass(frozen=True)
class RowRule:
    by_position: bool = False
    shifted: bool = False  # a position's label is the next position's, as in a Transformers language model
    task: str | None = None

    @classmethod
    def find(
        cls, model: nn.Module, feeder: Feeder, batch: Any, output: Output | None, has_head: bool, task: str | None
    ) -> "RowRule":
        ids, labels = feeder.main_input(batch), feeder.labels(batch)
        if output is None or output.positions == 1:
            return cls(task=task)
        is_text = ids is not None and not ids.is_floating_point() and ids.shape[1:] == (output.positions,)
        if labels is None:
            generates = has_head and getattr(model, "can_generate", lambda: False)()
            if is_text and (task == "next-token" or (task is None and generates)):
                return cls(True, True, "next-token")
            return cls(is_text and has_head, task=task)
        if labels[0].reshape(-1).shape[0] not in (output.positions, output.positions * output.width):
            if has_head:
                raise InputError(
                    f"The model gives {output.positions} positions a sample, but the labels have shape "
                    f"{tuple(labels.shape[1:])} a sample: say which output they belong to with forward= (--forward), "
                    "a function of model and batch that returns, say, model(batch[0])[:, -1]."
                )
            return cls(task=task)
        if is_text and ids is not None and labels.shape == ids.shape and task in (None, "next-token"):
            known = labels != IGNORED_LABEL
            if (labels == ids)[known].all():
                return cls(True, True, "next-token")
            if (labels[:, :-1] == ids[:, 1:])[known[:, :-1] & known[:, 1:]].all() and output.width > ids.max():
                return cls(True, task="next-token")
        return cls(True, task=task)

    def of(self, feeder: Feeder, chunk: Chunk) -> BatchRows:
        real, labels = feeder.real_positions(chunk.batch), feeder.labels(chunk.batch)
        if not self.by_position:
            return BatchRows(real, labels)
        ids: Any = feeder.main_input(chunk.batch)
        if self.shifted:
            labels = ids if labels is None else labels
            labels = labels if real is None else labels.masked_fill(~real, IGNORED_LABEL)
            labels = nn.functional.pad(labels[:, 1:], (0, 1), value=IGNORED_LABEL)
        if labels is None:
            return BatchRows(torch.ones(ids.shape[:2], dtype=torch.bool) if real is None else real, None)
        if labels.is_floating_point():
            rows = torch.ones(labels.shape[:2], dtype=torch.bool)
        else:
            labels = labels.flatten(1)
            rows = labels != IGNORED_LABEL
        if real is not None and real.shape == rows.shape and not feeder.has_decoder:
            rows &= real
        return BatchRows(rows, labels[rows])


@dataclass(frozen=True)
class ProbeRows:
    count: int
    labels: Labels | None
    sample_ids: np.ndarray
    positions: np.ndarray | None


def limit_positions(probe: HeldProbe, feeder: Feeder, rule: RowRule, most: int, seed: int) -> None:
    """Keep a seeded choice of whole samples that hold at most `most` rows, or else a single sample."""
    masks: Any = (rule.of(feeder, chunk).real for chunk in probe.batches(_SAMPLES_AT_A_TIME))
    counts = np.concatenate([mask.sum(1).numpy() for mask in masks])
    if counts.sum() > most:
        order = np.random.default_rng(seed).permutation(len(counts))
        kept = order[: max(1, int(np.searchsorted(np.cumsum(counts[order]), most, "right")))]
        probe.keep_only(np.isin(np.arange(len(counts)), kept))


def list_rows(
    probe: Samples, feeder: Feeder, rule: RowRule, outputs: int | None, class_names: Sequence[str] | None
) -> ProbeRows:
    parts = [rule.of(feeder, chunk) for chunk in probe.batches(_SAMPLES_AT_A_TIME)]
    sample_ids, positions = probe.sample_ids, None
    if rule.by_position:
        masks: list[Any] = [part.real for part in parts]
        sample_ids = np.repeat(sample_ids, np.concatenate([mask.sum(1).numpy() for mask in masks]))
        positions = np.concatenate([mask.nonzero()[:, 1].numpy() for mask in masks])
        if not len(positions):
            raise InputError(f"Probe {probe.name!r} has only padding and labels of -100, so it has no rows.")
    labels = None
    # Labels with further axes, such as an autoencoder's images, belong to no row.
    if parts[0].labels is not None and parts[0].labels.ndim <= 2 and len({p.labels.shape[1:] for p in parts}) == 1:
        try:
            values = np.concatenate([as_numpy(part.labels) for part in parts])
            labels = prepare_labels(values, outputs, rule.task, class_names)
        except InputError as error:
            raise InputError(f"Probe {probe.name!r}: {error}") from None
    return ProbeRows(len(sample_ids), labels, sample_ids, positions)
