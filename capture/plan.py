"""Settles, for each probe, its rows, its loss and its batches."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from ..common.errors import InputError
from ..store.tasks import task_named
from .forward_pass import ForwardPass, PlannedProbe
from .given_probes import GivenProbe
from .model.declared import declared_by
from .model.heads import tolerance
from .model.inputs import Feeder
from .model.linear import widened
from .model.nested import leaf_at
from .options import DEFAULT_MAX_SAMPLES, DEFAULT_MAX_TOKENS, CaptureOptions
from .probes.batching import ByLength, InOrder, token_keys
from .probes.datasets import Chunk
from .probes.held import LARGEST_BATCH, HeldProbe
from .probes.perturbed import perturbed_copies
from .scoring.losses import MODEL_LOSS, BatchLoss, GivenLoss, LossFunction, is_task_loss, loss_name, takes_images
from .scoring.rows import ProbeRows, list_rows, within_limit
from .wiring import few_samples, find_wiring

# How many samples are sorted by length together or, where rows are positions, how many tokens.
_SORTED_SAMPLES, _SORTED_TOKENS = 4096, 2**15


class Plan:
    """`probes` are stored, `perturbed` copies are only scored, and `data_sets` give row scores beyond a probe's."""

    def __init__(
        self, model: nn.Module, given: Mapping[str, GivenProbe], options: CaptureOptions, doubts: Mapping[str, str]
    ) -> None:
        self.given, self.options = given, options
        pad_token = max(declared_by(model).pad_token or 0, 0)
        for probe in given.values():
            for samples in filter(None, (probe.held, probe.whole)):
                samples.fill_padding(pad_token)
        self.wiring = find_wiring(model, {name: probe.held for name, probe in given.items()}, options, doubts)

        forward, planned = ForwardPass(model, self.wiring), {}
        self.data_sets: dict[str, PlannedProbe] = {}
        for name, feeder in self.wiring.feeders.items():
            held, whole = self._within_max_tokens(given[name].held, feeder), given[name].whole
            planned[name] = self._with_loss(forward, self._plan_probe(forward, feeder, held))
            if whole and held.samples < whole.samples and planned[name].is_scored:
                self.data_sets[name] = self._plan_probe(forward, feeder, whole)
        self.probes = {name: planned[name] for name in given}
        training = (planned[name] for name in sorted(given, key="train".__ne__) if given[name].role == "train")
        self.perturbed = self._plan_perturbed(next((probe for probe in training if probe.is_scored), None))

    def _within_max_tokens(self, probe: HeldProbe, feeder: Feeder) -> HeldProbe:
        is_limited = self.options.get("max_samples", DEFAULT_MAX_SAMPLES) is not None
        most = self.options.get("max_tokens", DEFAULT_MAX_TOKENS if is_limited else None)
        if self.wiring.rule.by_position and most:
            return within_limit(probe, feeder, self.wiring.rule, most, self.options.get("seed", 0))
        return probe

    def _plan_probe(self, forward: ForwardPass, feeder: Feeder, probe: HeldProbe) -> PlannedProbe:
        wiring, given_names = self.wiring, self.options.get("class_names")
        outputs = wiring.output.width if wiring.output and wiring.predicts_labels and wiring.rule.has_loss else None
        rows = list_rows(probe, feeder, wiring.rule, outputs, given_names or self._class_names(probe, outputs))
        if rows.labels:
            # One model has one task, whatever a small probe's labels happen to look like.
            self.wiring = replace(wiring, rule=replace(wiring.rule, task=rows.labels.task))
            if outputs == 1 and not given_names and not task_named(rows.labels.task).has_classes:
                rows = replace(rows, labels=replace(rows.labels, class_names=None))
        has_loss = wiring.rule.has_loss or callable(self.options.get("loss_fn"))
        is_scored = bool(rows.labels and wiring.predicts_labels and has_loss)
        return PlannedProbe(probe, feeder, rows, self._batching(forward, feeder, probe, rows), is_scored)

    def _class_names(self, probe: HeldProbe, outputs: int | None) -> Sequence[str] | None:
        known = filter(None, (probe.origin.class_names, self.wiring.declared.class_names))
        return next((names for names in known if outputs is None or len(names) == max(outputs, 2)), None)

    def _with_loss(self, forward: ForwardPass, probe: PlannedProbe) -> PlannedProbe:
        wiring, loss_fn, labels = self.wiring, self.options.get("loss_fn"), probe.rows.labels
        if wiring.uses_own_loss:
            own = _batch_loss(forward, probe, BatchLoss())
            return replace(probe, loss=own, loss_name=MODEL_LOSS) if own else probe
        if not (probe.is_scored and labels and wiring.output and wiring.output_row is not None):
            return probe
        if callable(loss_fn) and not is_task_loss(loss_fn, labels.task, wiring.output.width, wiring.link):
            loss = self._image_loss(forward, probe, loss_fn) or GivenLoss.fitted(loss_fn, probe.rows, wiring.output_row)
            return replace(probe, loss=loss, loss_name=loss_name(loss_fn))
        return replace(probe, loss_name=task_named(labels.task).loss_name(wiring.output.width))

    def _image_loss(self, forward: ForwardPass, probe: PlannedProbe, loss_fn: LossFunction) -> BatchLoss | None:
        output = self.wiring.output
        if not (output and output.axes.ndim >= 4 and self.wiring.rule.by_position):
            return None
        few = few_samples(probe.feeder, probe.held)
        returned = forward.run(probe.feeder, few, []).returned
        if takes_images(loss_fn, widened(leaf_at(returned, output.path)), probe.feeder.labels(few.batch)):
            return _batch_loss(forward, probe, BatchLoss(loss_fn))
        return None

    def _batching(self, forward: ForwardPass, feeder: Feeder, probe: HeldProbe, rows: ProbeRows) -> InOrder:
        wiring, given_size = self.wiring, self.options.get("batch_size")
        in_order = InOrder(given_size or int(np.clip(wiring.batch_samples, 1, LARGEST_BATCH)))
        keys = token_keys(probe, with_labels=wiring.rule.by_position and not wiring.declared.has_decoder)
        if not keys or wiring.pooling == "flatten":
            return in_order
        by_length = ByLength(
            size=given_size or LARGEST_BATCH,
            most_tokens=np.inf if given_size else wiring.batch_samples * wiring.sample_values,
            window=max(1, _SORTED_TOKENS // wiring.sample_values) if wiring.rule.by_position else _SORTED_SAMPLES,
            keys=keys,
            pad_token=probe.padding_token or 0,
        )
        if self._ignores_padding(forward, feeder, by_length, by_length.most_padded(probe, np.diff(rows.starts) > 0)):
            return by_length
        # Padding that the data came with is part of its samples, and ours is not.
        return replace(by_length, mixes_lengths=False) if probe.was_padded else in_order

    def _ignores_padding(self, forward: ForwardPass, feeder: Feeder, batching: ByLength, sample: Chunk | None) -> bool:
        """Whether the sample gives the same rows, output and loss without its padding."""
        if sample is None:
            return False
        padded = forward.run(feeder, sample, self.wiring.taps)
        try:
            bare = forward.run(feeder, batching.trimmed(sample, batching.lengths(sample)[0]), self.wiring.taps)
        except torch.OutOfMemoryError:
            raise
        except Exception:
            return False  # as a model does that takes one length only
        pairs = zip(*([*each.rows.values(), each.output, each.loss] for each in (padded, bare)), strict=True)
        return all(
            first.shape == second.shape
            and (first - second).abs().max() <= max(1e-4, tolerance(padded.precision, first.device)) * first.abs().max()
            for first, second in pairs
            if first is not None and second is not None
        )

    def _plan_perturbed(self, probe: PlannedProbe | None) -> dict[str, PlannedProbe]:
        options, rule, output = self.options, self.wiring.rule, self.wiring.output
        perturb = options.get("perturb", True)
        if not probe or not probe.rows.labels or not output:
            if not isinstance(perturb, bool):
                raise InputError("perturb needs a training probe with labels, and a model that predicts them.")
            return {}
        # A warp keeps an image's class, but would move a box, a mask or any other target.
        if perturb is True and (rule.by_position or not task_named(probe.rows.labels.task).has_accuracy):
            return {}
        planned = {}
        for copy in perturbed_copies(
            probe.held, probe.feeder, perturb, options.get("image_shape"), options.get("seed", 0)
        ):
            if copy.name in self.probes:
                raise InputError(f"Both a probe and a perturbation are named {copy.name!r}: rename one of them.")
            rows, loss = list_rows(copy, probe.feeder, rule, output.width, probe.rows.labels.class_names), probe.loss
            if isinstance(loss, GivenLoss) and self.wiring.output_row is not None:
                loss = GivenLoss.fitted(loss.function, rows, self.wiring.output_row)
            planned[copy.name] = replace(probe, held=copy, rows=rows, loss=loss)
        return planned


def _batch_loss(forward: ForwardPass, probe: PlannedProbe, loss: BatchLoss) -> BatchLoss | None:
    """It is a sum if it doubles with the batch. None for a probe that gives the model no labels."""
    few = few_samples(probe.feeder, probe.held)
    doubled = few.take(np.tile(np.arange(few.samples), 2)) if few.divisible else few
    once, twice = (forward.run(probe.feeder, chunk, [], loss).loss for chunk in (few, doubled))
    return None if once is None or twice is None else loss._replace(is_sum=bool(twice.abs() > 1.9 * once.abs()))
