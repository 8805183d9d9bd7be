"""Works out, from one traced batch, how a model is fed, which layers are tapped and what the rows are."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from ..common.errors import InputError, PenultError
from ..store.tasks import CLASS_TASKS
from .model.bare_linear import BARE_LINEAR, BareLinear
from .model.heads import Head, Output, find_head, outputs_of
from .model.inputs import Feeder
from .model.isolation import device_of
from .model.layers import Tap, TapFinder, modules_named_in, requested_layers
from .model.pooling import EACH_POSITION
from .model.tracing import Trace, named_modules
from .options import DEFAULT_MAX_SAMPLES, DEFAULT_MAX_TOKENS, CaptureOptions
from .probes.datasets import Chunk
from .probes.held import HeldProbe, Samples
from .probes.perturbed import perturbed_copies
from .rows import ProbeRows, RowRule, limit_positions, list_rows

# A batch's largest tensor should stay in a CPU's cache, and should keep an accelerator busy.
_CPU_BATCH_BYTES = 2**23
_ACCELERATOR_BATCH_BYTES = 2**27
_LARGEST_BATCH = 1024

logger = logging.getLogger("penult")


@dataclass(frozen=True)
class PlannedProbe:
    held: Samples
    feeder: Feeder
    rows: ProbeRows


class Plan:
    """Holds names and no modules, so it serves every model of the same architecture."""

    def __init__(
        self,
        model: nn.Module,
        probes: Mapping[str, HeldProbe],
        roles: Mapping[str, tuple[str, bool]],
        options: CaptureOptions,
    ) -> None:
        firsts = {name: next(probe.batches(_LARGEST_BATCH)) for name, probe in probes.items()}
        feeders = {name: Feeder(model, first.batch, options.get("forward")) for name, first in firsts.items()}
        traced = max(probes, key=lambda name: feeders[name].labels(firsts[name].batch) is not None)
        feeder, chunk = feeders[traced], _few_samples(feeders[traced], firsts[traced])
        requests = requested_layers(options.get("layers"))
        needed = _outputs_needed(feeder.labels(firsts[traced].batch))
        trace, head = _trace(model, feeder, chunk, requests, needed)
        self.bare_head_number = head.call.number if head and head.call.name == BARE_LINEAR else None
        self.output = head.output if head else _plain_output(trace, needed, options)
        self.rule = RowRule.find(
            model, feeder, firsts[traced].batch, self.output, head is not None, options.get("task")
        )
        self.pooling = EACH_POSITION if self.rule.by_position else options.get("pooling", "mean")
        finder = TapFinder(trace, head, self.pooling, self.rule.of(feeder, chunk).real)
        self.taps: list[Tap] = finder.taps(requests)
        self.head_tap = next((tap for tap in self.taps if tap.last), finder.head_tap)
        self.can_score = self.output is not None and (self.rule.by_position or self.output.positions == 1)

        budget = _CPU_BATCH_BYTES if device_of(model).type == "cpu" else _ACCELERATOR_BATCH_BYTES
        fitting = int(np.clip(budget * chunk.samples // trace.largest_bytes, 1, _LARGEST_BATCH))
        self.batch_size = options.get("batch_size") or fitting
        self.probes: dict[str, PlannedProbe] = {}
        for name in sorted(probes, key=lambda name: name != traced):
            self.probes[name] = self._plan_probe(model, probes[name], feeders[name], options)
        self.probes = {name: self.probes[name] for name in probes}
        training = [self.probes[name] for name in sorted(probes, key="train".__ne__) if roles[name][0] == "train"]
        self.perturbed = self._plan_perturbed(next((each for each in training if each.rows.labels), None), options)

    def _plan_perturbed(self, probe: PlannedProbe | None, options: CaptureOptions) -> dict[str, PlannedProbe]:
        perturb = options.get("perturb", True)
        if not probe or not probe.rows.labels or not self.output or not self.can_score:
            if not isinstance(perturb, bool):
                raise InputError("perturb needs a training probe with labels, and a model that predicts them.")
            return {}
        # A warp keeps an image's class, but would move a box, a mask or any other target.
        if perturb is True and (self.rule.by_position or self.rule.task == "regression"):
            return {}
        copies = perturbed_copies(probe.held, probe.feeder, perturb, options.get("image_shape"), options.get("seed", 0))
        if taken := {copy.name for copy in copies} & self.probes.keys():
            raise InputError(f"Both a probe and a perturbation are named {min(taken)!r}: rename one of them.")
        width, names = self.output.width, probe.rows.labels.class_names
        return {
            copy.name: PlannedProbe(copy, probe.feeder, list_rows(copy, probe.feeder, self.rule, width, names))
            for copy in copies
        }

    def _plan_probe(self, model: nn.Module, probe: HeldProbe, feeder: Feeder, options: CaptureOptions) -> PlannedProbe:
        limited = options.get("max_samples", DEFAULT_MAX_SAMPLES) is not None
        if self.rule.by_position and (most := options.get("max_tokens", DEFAULT_MAX_TOKENS if limited else None)):
            limit_positions(probe, feeder, self.rule, most, options.get("seed", 0))
        outputs = self.output.width if self.output and self.can_score else None
        names = options.get("class_names") or _class_names(model, probe, outputs)
        rows = list_rows(probe, feeder, self.rule, outputs, names)
        if rows.labels:
            # One model has one task, whatever a small probe's labels happen to look like.
            self.rule = replace(self.rule, task=rows.labels.task)
            if rows.labels.task not in CLASS_TASKS and not options.get("class_names") and outputs == 1:
                rows = replace(rows, labels=replace(rows.labels, class_names=None))
        if not rows.labels or not self.can_score:
            reason = "it has no labels for its rows" if not rows.labels else "the model's output is no prediction"
            logger.info("Probe %r gets no loss or accuracy: %s.", probe.name, reason)
        return PlannedProbe(probe, feeder, rows)


def _trace(
    model: nn.Module, feeder: Feeder, chunk: Chunk, requests: list[str], needed: int | None
) -> tuple[Trace, Head | None]:
    real = feeder.real_positions(chunk.batch)

    def attempt(stand_in: BareLinear | None) -> tuple[Trace, Head | None]:
        def run() -> Any:
            with stand_in.standing_in() if stand_in else nullcontext():
                return feeder.call(model, feeder.placed(model, chunk.batch))

        modules = named_modules(model) | ({BARE_LINEAR: stand_in} if stand_in else {})
        try:
            trace = Trace(modules, run, chunk.samples, real, modules_named_in(requests))
        except (PenultError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            raise feeder.explain(chunk.batch, error) from error
        return trace, find_head(trace, real, needed)

    trace, head = attempt(None)
    if not head or head.altered or head.output.width < (needed or 0):
        # Watching every function slows a forward pass, so it is kept for the models that need it.
        closer_trace, bare_head = attempt(BareLinear())
        if bare_head and bare_head.call.name == BARE_LINEAR:
            return closer_trace, bare_head
    return trace, head


def _few_samples(feeder: Feeder, chunk: Chunk) -> Chunk:
    """Five is seldom the length of any other axis. The trace keeps copies, so long sequences get two."""
    main = feeder.main_input(chunk.batch)
    is_long = main is not None and main[0].numel() > (2**18 if main.is_floating_point() else 32)
    if not chunk.divisible:
        return chunk
    real = feeder.real_positions(chunk.batch)
    # The most padded sample shows how the model pools.
    order = np.arange(chunk.samples) if real is None else np.roll(np.argsort(-real.sum(1).numpy(), kind="stable"), 1)
    return chunk.take(np.resize(order, 2 if is_long else 5))


def _outputs_needed(labels: torch.Tensor | np.ndarray | None) -> int | None:
    if not isinstance(labels, torch.Tensor):
        return None
    if labels.is_floating_point():
        return labels.shape[-1] if labels.ndim > 1 else 1
    return classes if (classes := int(labels.long().max()) + 1) > 2 else 1


def _plain_output(trace: Trace, needed: int | None, options: CaptureOptions) -> Output | None:
    """Without a head, the output may be an embedding. It counts as a prediction only where something says so."""
    output, _ = next(outputs_of(trace), (None, None))
    told = options.get("task") or options.get("loss_fn")
    if output and (told or output.path[-1:] == ("logits",) or output.width in (needed, 2 if needed == 1 else None)):
        return output
    return None


def _class_names(model: nn.Module, probe: HeldProbe, outputs: int | None) -> Sequence[str] | None:
    by_number = getattr(getattr(model, "config", None), "id2label", None) or {}
    from_model = None if by_number.get(0, "LABEL_0") == "LABEL_0" else [by_number[key] for key in sorted(by_number)]
    fitting = (names for names in (probe.class_names, from_model) if names)
    return next((names for names in fitting if outputs is None or len(names) == max(outputs, 2)), None)
