"""Works out, from one traced batch, how a model is called, what its task is and where it is read."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from ..common.errors import PenultError
from .model.bare_linear import BARE_LINEAR, BareLinear
from .model.declared import Declared, declared_by
from .model.heads import HeadCall, Output, find_head, last_linear, outputs_of
from .model.inputs import Feeder
from .model.isolation import device_of
from .model.layers import Tap, TapFinder, modules_named_in, requested_layers
from .model.linear import widened
from .model.pooling import EACH_POSITION, Axes, Marks
from .model.tracing import Trace, named_modules
from .options import CaptureOptions
from .probes.datasets import Chunk
from .probes.held import HeldProbe, ProbeSamples
from .scoring.choice import NO_TASK, Evidence, choose_rule
from .scoring.losses import MODEL_LOSS
from .scoring.rows import RowRule
from .scoring.undeclared import Reading, undeclared_task

# A batch's largest tensor should stay in a CPU's cache, and should keep an accelerator busy.
_CPU_BATCH_BYTES = 2**23
_ACCELERATOR_BATCH_BYTES = 2**27


@dataclass(frozen=True)
class Wiring:
    """What `find_wiring` found. It holds names and no modules, so it serves every model of the same architecture."""

    declared: Declared
    feeders: dict[str, Feeder]  # by probe, the traced one first
    rule: RowRule
    pooling: str
    taps: list[Tap]
    units: dict[str, int]  # by layer
    output: Output | None
    output_row: torch.Tensor | None  # an example
    head_tap: Tap | None  # the input of the linear layer that gives `output`
    link: str | None  # between that layer's values and `output`
    bare_head_number: int | None  # which `F.linear` or matrix product is the head, if it is no module
    predicts_labels: bool  # `output` has a row for each label
    uses_own_loss: bool  # the loss that the model returns is recorded, in place of ours
    sample_values: int  # in a traced sample's input
    batch_samples: float  # how many such samples make a batch
    warning: str | None  # why labels are not scored
    assumes_classes: bool  # only its width says that `output` holds class scores


def find_wiring(
    model: nn.Module, probes: Mapping[str, HeldProbe], options: CaptureOptions, doubts: Mapping[str, str]
) -> Wiring:
    declared, requests = declared_by(model), requested_layers(options.get("layers"))
    tried = {name: _try_calling(model, declared, probe, options) for name, probe in probes.items()}
    # The probe that tells the most is traced: one with labels and, better still, with the model's own loss.
    order = sorted(tried, key=lambda name: (tried[name].feeder.label_path is None, tried[name].own_loss is None))
    feeders = {name: tried[name].feeder for name in order}
    trace, seen = _traced(model, tried[order[0]], requests)

    given_task, loss_fn, head, output = options.get("task"), options.get("loss_fn"), seen.head, seen.output
    found = choose_rule(seen, given_task, loss_fn)
    uses_own_loss = seen.own_loss is not None and (loss_fn == MODEL_LOSS or not (found or given_task == NO_TASK))
    reading = Reading()
    if found and not found.task and seen.feeder.labels(seen.batch) is not None:
        fed = {probes[name]: feeders[name] for name in order}
        reading = undeclared_task(model, seen, found, fed, options, doubts)
        found = replace(found, task=reading.task)
    # Without a head, only labels or a task make the output more than an embedding.
    is_embedding = not head and not (found and (found.has_loss or loss_fn) and (found.task or seen.feeder.label_path))
    found = None if reading.warning or is_embedding else found
    if not found and uses_own_loss:
        head, output = head or last_linear(trace), None
    elif not found and not head:
        output = None
    for feeder in feeders.values() if uses_own_loss else ():
        feeder.passes_labels = True

    rule = found or RowRule(NO_TASK)
    pooling = EACH_POSITION if rule.by_position else options.get("pooling", "mean")
    marks = rule.of(seen.feeder, seen.traced).marks
    is_encoder = not head and (given_task == NO_TASK or (declared.is_transformers and not found))
    finder = TapFinder(trace, head, pooling, marks, is_encoder)
    taps = finder.taps(requests)
    units = {tap.name: finder.units(tap) for tap in taps}
    gives_output = bool(head and output and head.output == output)
    head_tap = next((tap for tap in taps if tap.last), finder.head_tap) if gives_output else None
    head_size = output.width * finder.units(head_tap) if output and head_tap else 0
    main = seen.feeder.main_input(seen.traced.batch)
    return Wiring(
        declared=declared,
        feeders=feeders,
        rule=rule,
        pooling=pooling,
        taps=taps,
        units=units,
        output=output,
        output_row=widened(output.rows(seen.returned, pooling, marks)[:1]).clone() if output else None,
        head_tap=head_tap,
        link=seen.link if gives_output else None,
        bare_head_number=head.call.number if head and head.call.name == BARE_LINEAR else None,
        predicts_labels=bool(found and output and (rule.by_position or output.positions == 1)),
        uses_own_loss=uses_own_loss,
        sample_values=1 if main is None else main[0].numel(),
        batch_samples=_batch_samples(device_of(model), trace, marks, max(units.values()), head_size),
        warning=reading.warning,
        assumes_classes=reading.assumes_classes,
    )


def _try_calling(model: nn.Module, declared: Declared, probe: HeldProbe, options: CaptureOptions) -> Evidence:
    """What a probe's first samples show before any tracing."""
    batch = next(probe.batches()).batch
    feeder = Feeder(model, declared, batch, options.get("forward"))
    few, loss = few_samples(feeder, probe), None
    feeder.find_lengths_device(model, few.batch)
    # Labels that only the user's loss understands could make the model's own fail, which a GPU does not survive.
    if not (callable(options.get("loss_fn")) and declared.is_transformers) or declared.has_decoder:
        loss = feeder.offer_labels(model, few.batch)
    if loss is not None and options.get("loss_fn") == MODEL_LOSS:
        feeder.passes_labels = True  # before the trace, since the model may then return its output elsewhere
    return Evidence(declared, feeder, batch, few, loss)


def _traced(model: nn.Module, tried: Evidence, requests: list[str]) -> tuple[Trace, Evidence]:
    """Watch the model run, and add what it returned and its head to the evidence."""
    feeder, chunk = tried.feeder, tried.traced
    marks, needed = RowRule().of(feeder, chunk).marks, _outputs_needed(feeder.labels(tried.batch))

    def attempt(stand_in: BareLinear | None) -> tuple[Trace, HeadCall | None]:
        def run() -> Any:
            with stand_in.standing_in() if stand_in else nullcontext():
                return feeder.call(model, chunk.batch)

        modules = named_modules(model) | ({BARE_LINEAR: stand_in} if stand_in else {})
        try:
            trace = Trace(modules, run, chunk.samples, marks.real, modules_named_in(requests))
        except (PenultError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            raise feeder.explain(chunk.batch, error) from error
        return trace, find_head(trace, marks, needed)

    trace, head = attempt(None)
    if not head or not head.link or (head.output and head.output.width < (needed or 0)):
        # Watching every function slows a forward pass, so it is kept for the models that need it.
        closer_trace, bare_head = attempt(BareLinear())
        if bare_head and bare_head.call.name == BARE_LINEAR:
            trace, head = closer_trace, bare_head
    output = head.output if head else next((output for output, _ in outputs_of(trace)), None)
    if head and output and (output.positions, output.width) == (_choice_count(feeder.main_input(chunk.batch)), 1):
        # The head scores each choice, and those scores are the question's logits.
        head, output = replace(head, pooling="flatten"), Output(output.path, Axes(2, 0, 1), 1, output.positions)
    own_loss = feeder.own_loss(trace.output)
    own_loss = tried.own_loss if own_loss is None else own_loss
    return trace, replace(tried, own_loss=own_loss, returned=trace.output, head=head, output=output)


def _choice_count(ids: torch.Tensor | None) -> int | None:
    """A multiple-choice question has a text for each."""
    return ids.shape[1] if ids is not None and ids.ndim == 3 and not ids.is_floating_point() else None


def _batch_samples(device: torch.device, trace: Trace, marks: Marks, units: int, head_size: int) -> float:
    """How many samples like the traced ones make a batch whose largest tensor fits the budget."""
    budget = _CPU_BATCH_BYTES if device.type == "cpu" else _ACCELERATOR_BATCH_BYTES
    budget = max(budget, 2 * head_size)  # each batch reads the whole head, which only enough rows make up for
    enlarged = 4 * units * marks.real.numel() if marks.resize and marks.real is not None else 0
    return budget * trace.samples / max(trace.largest_bytes, enlarged)


def few_samples(feeder: Feeder, probe: ProbeSamples) -> Chunk:
    """A trial batch. Five is seldom the length of any other axis. The trace keeps copies, so long sequences get two."""
    chunk = next(probe.batches())
    main = feeder.main_input(chunk.batch)
    is_long = main is not None and main[0].numel() > (2**18 if main.is_floating_point() else 32)
    if not chunk.divisible:
        return chunk
    real = feeder.padding.real_inputs(chunk.batch)
    # The most padded sample shows how the model pools.
    order = np.arange(chunk.samples) if real is None else np.roll(np.argsort(-real.sum(1).numpy(), kind="stable"), 1)
    return chunk.take(np.resize(order, 2 if is_long else 5))


def _outputs_needed(labels: torch.Tensor | np.ndarray | None) -> int | None:
    """The fewest outputs that could predict these labels."""
    if not isinstance(labels, torch.Tensor):
        return None
    if labels.is_floating_point():
        return labels.shape[-1] if labels.ndim == 2 else 1
    return classes if (classes := int(labels.long().max()) + 1) > 2 else 1
