"""Works out, from one traced batch, how a model is fed, which layers are tapped and what the rows are."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from ..common.errors import InputError, PenultError
from ..store.tasks import task_named
from .forward_pass import ForwardPass, PlannedProbe, Wiring
from .model.bare_linear import BARE_LINEAR, BareLinear
from .model.declared import declared_by
from .model.heads import Head, Output, find_head, last_linear, outputs_of, tolerance
from .model.inputs import Feeder
from .model.isolation import device_of
from .model.layers import TapFinder, modules_named_in, requested_layers
from .model.linear import widened
from .model.pooling import EACH_POSITION, Axes
from .model.tracing import Trace, named_modules
from .options import DEFAULT_MAX_SAMPLES, DEFAULT_MAX_TOKENS, CaptureOptions
from .probes.batching import ByLength, InOrder, token_keys
from .probes.datasets import Chunk
from .probes.held import HeldProbe
from .probes.perturbed import perturbed_copies
from .scoring.choice import NO_TASK, Evidence, choose_rule, why_no_prediction
from .scoring.losses import MODEL_LOSS, GivenLoss, is_task_loss
from .scoring.rows import ProbeRows, RowRule, list_rows, within_limit
from .scoring.scorer import OwnLoss

# A batch's largest tensor should stay in a CPU's cache, and should keep an accelerator busy.
_CPU_BATCH_BYTES = 2**23
_ACCELERATOR_BATCH_BYTES = 2**27
_LARGEST_BATCH = 1024
_SORTED_SAMPLES, _SORTED_TOKENS = 4096, 2**15


class Plan:
    """`probes` hold the samples to store, and `data_sets` all the samples of those that are to be scored whole."""

    wiring: Wiring
    link: str | None  # between the head's values and the output
    units: dict[str, int]  # by layer
    probes: dict[str, PlannedProbe]
    data_sets: dict[str, PlannedProbe]  # only those that are more than their probes
    perturbed: dict[str, PlannedProbe]
    warning: str | None

    def __init__(
        self,
        model: nn.Module,
        probes: Mapping[str, HeldProbe],
        data_sets: Mapping[str, HeldProbe],
        training: Sequence[str],
        options: CaptureOptions,
    ) -> None:
        self._options, self._declared, self._device = options, declared_by(model), device_of(model)
        for probe in (*probes.values(), *data_sets.values()):
            probe.fill_padding(max(self._declared.pad_token or 0, 0))
        tried = {name: self._try_probe(model, probe) for name, probe in probes.items()}
        traced = max(
            probes, key=lambda name: (tried[name].feeder.label_path is not None, tried[name].own_loss is not None)
        )
        trace, seen = _traced(model, tried[traced], requested_layers(options.get("layers")))
        self._wire(trace, seen, {probe: tried[name].feeder for name, probe in probes.items()})

        run, planned = ForwardPass(model, self.wiring), {}
        self.data_sets = {}
        for name in sorted(probes, key=traced.__ne__):
            feeder, probe = tried[name].feeder, probes[name]
            planned[name] = self._plan_probe(run, feeder, self._limited(probe, feeder))
            if name in data_sets and len(planned[name].held.sample_ids) < data_sets[name].samples:
                self.data_sets[name] = replace(self._plan_probe(run, feeder, data_sets[name]), loss=None)
        self.probes = {name: planned[name] for name in probes}
        self.perturbed = self._plan_perturbed(
            next((planned[name] for name in training if planned[name].is_scored), None)
        )

    def _try_probe(self, model: nn.Module, probe: HeldProbe) -> Evidence:
        first = next(probe.batches(_LARGEST_BATCH))
        feeder = Feeder(model, self._declared, first.batch, self._options.get("forward"))
        few, loss_fn, loss = _few_samples(feeder, first), self._options.get("loss_fn"), None
        feeder.find_lengths_device(model, few.batch)
        # Labels that only the user's loss understands could make the model's own fail, which a GPU does not survive.
        if not (callable(loss_fn) and self._declared.is_transformers) or self._declared.has_decoder:
            loss = feeder.offer_labels(model, few.batch)
        return Evidence(self._declared, feeder, first.batch, few, None, loss, None, None)

    def _wire(self, trace: Trace, seen: Evidence, feeders: Mapping[HeldProbe, Feeder]) -> None:
        """Settle the task, the rows and the taps."""
        told, loss_fn, head, output = self._options.get("task"), self._options.get("loss_fn"), seen.head, seen.output
        rule, self.warning = choose_rule(seen, told, loss_fn), None
        if loss_fn == MODEL_LOSS and seen.own_loss is None:
            raise InputError("loss_fn='model' needs a model that returns its loss when it is given the labels.")
        self._uses_own_loss = seen.own_loss is not None and (loss_fn == MODEL_LOSS or not (rule or told == NO_TASK))
        if rule and output and rule.task is None and not loss_fn and seen.feeder.label_path:
            parts = (
                rule.of(feeder, chunk)[1]
                for probe, feeder in feeders.items()
                for chunk in probe.batches(_LARGEST_BATCH)
            )
            names = [
                self._options.get("class_names"),
                self._declared.class_names,
                *(each.class_names for each in feeders),
            ]
            if why := why_no_prediction(seen, output, (part for part in parts if part is not None), names):
                rule = None
                self.warning = (
                    f"No loss or accuracy is recorded, since the model's output seems no prediction: {why}. "
                    "If it is one, name its task with task= (--task). To say that it is none, pass task='none'."
                )
        if not head and (
            not rule or (rule.task == NO_TASK and not loss_fn) or not (rule.task or seen.feeder.label_path)
        ):
            rule = output = None
        self._is_aligned, rule = rule is not None, rule or RowRule(NO_TASK)
        if self._uses_own_loss:
            for feeder in feeders.values():
                feeder.passes_labels = True
            head, output = (head, output) if self._is_aligned else (head or last_linear(trace), None)

        pooling = EACH_POSITION if rule.by_position else self._options.get("pooling", "mean")
        marks = rule.of(seen.feeder, seen.traced)[0]
        is_encoder = not head and (told == NO_TASK or (self._declared.is_transformers and not self._is_aligned))
        finder = TapFinder(trace, head, pooling, marks, is_encoder)
        taps = finder.taps(requested_layers(self._options.get("layers")))
        head_tap = next((tap for tap in taps if tap.last), finder.head_tap)
        gives_output = head and output and head.output == output
        bare_head_number = head.call.number if head and head.call.name == BARE_LINEAR else None
        self.wiring = Wiring(rule, pooling, taps, head_tap if gives_output else None, output, bare_head_number)
        self.link, self.units = seen.link if gives_output else None, {tap.name: finder.units(tap) for tap in taps}
        self._output_rows = widened(output.rows(seen.returned, pooling, marks)[:1]).clone() if output else None

        budget = _CPU_BATCH_BYTES if self._device.type == "cpu" else _ACCELERATOR_BATCH_BYTES
        if finder.head_tap and output:  # each batch reads the whole head, which only enough rows make up for
            budget = max(budget, 2 * output.width * finder.units(finder.head_tap))
        enlarged = 4 * max(self.units.values()) * marks.real.numel() if marks.resize and marks.real is not None else 0
        self._fitting = budget * seen.traced.samples / max(trace.largest_bytes, enlarged)
        main = seen.feeder.main_input(seen.traced.batch)
        self._traced_length = 1 if main is None else main[0].numel()

    def _limited(self, probe: HeldProbe, feeder: Feeder) -> HeldProbe:
        is_limited = self._options.get("max_samples", DEFAULT_MAX_SAMPLES) is not None
        most = self._options.get("max_tokens", DEFAULT_MAX_TOKENS if is_limited else None)
        if self.wiring.rule.by_position and most:
            return within_limit(probe, feeder, self.wiring.rule, most, self._options.get("seed", 0))
        return probe

    def _plan_probe(self, run: ForwardPass, feeder: Feeder, probe: HeldProbe) -> PlannedProbe:
        rule, output, given_names = self.wiring.rule, self.wiring.output, self._options.get("class_names")
        can_score = self._is_aligned and (rule.has_loss or callable(self._options.get("loss_fn")))
        outputs = output.width if output and can_score and (rule.by_position or output.positions == 1) else None
        fitting = (names for names in (probe.class_names, self._declared.class_names) if names)
        names = next(
            (names for names in fitting if not (outputs and rule.has_loss) or len(names) == max(outputs, 2)), None
        )
        rows = list_rows(probe, feeder, rule, outputs, given_names or names)
        if rows.labels:
            # One model has one task, whatever a small probe's labels happen to look like.
            self.wiring = replace(self.wiring, rule=replace(rule, task=rows.labels.task))
            if outputs == 1 and not given_names and not task_named(rows.labels.task).has_classes:
                rows = replace(rows, labels=replace(rows.labels, class_names=None))
        is_scored = bool(rows.labels and outputs)
        loss = self._plan_loss(run, feeder, probe, rows, is_scored)
        return PlannedProbe(probe, feeder, rows, self._plan_batching(run, feeder, probe, rows), is_scored, loss)

    def _plan_loss(
        self, run: ForwardPass, feeder: Feeder, probe: HeldProbe, rows: ProbeRows, is_scored: bool
    ) -> GivenLoss | OwnLoss | None:
        loss_fn, output = self._options.get("loss_fn"), self.wiring.output
        if self._uses_own_loss:
            few = _few_samples(feeder, next(probe.batches(_LARGEST_BATCH)))
            doubled = few.take(np.tile(np.arange(few.samples), 2)) if few.divisible else few
            once, twice = (run.run(feeder, chunk, []).own_loss for chunk in (few, doubled))
            return None if once is None or twice is None else OwnLoss(bool(twice.abs() > 1.9 * once.abs()))
        if not (is_scored and callable(loss_fn) and rows.labels and output and self._output_rows is not None):
            return None
        if is_task_loss(loss_fn, rows.labels.task, output.width, self.link):
            return None
        return GivenLoss.fitted(loss_fn, rows, self._output_rows)

    def _plan_batching(self, run: ForwardPass, feeder: Feeder, probe: HeldProbe, rows: ProbeRows) -> InOrder:
        told, rule = self._options.get("batch_size"), self.wiring.rule
        in_order = InOrder(told or int(np.clip(self._fitting, 1, _LARGEST_BATCH)))
        keys = token_keys(probe, with_labels=rule.by_position and not self._declared.has_decoder)
        if not keys or self.wiring.pooling == "flatten":
            return in_order
        tokens = np.inf if told else self._fitting * self._traced_length
        window = max(1, _SORTED_TOKENS // self._traced_length) if rule.by_position else _SORTED_SAMPLES
        by_length = ByLength(told or _LARGEST_BATCH, tokens, window, keys, probe.padding_token or 0, True)
        if _ignores_padding(run, feeder, probe, rows, by_length, self.wiring):
            return by_length
        # Padding that the data came with is part of its samples, and ours is not.
        return replace(by_length, mixes_lengths=False) if probe.was_padded else in_order

    def _plan_perturbed(self, probe: PlannedProbe | None) -> dict[str, PlannedProbe]:
        options, rule, output = self._options, self.wiring.rule, self.wiring.output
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
            if isinstance(loss, GivenLoss) and self._output_rows is not None:
                loss = GivenLoss.fitted(loss.function, rows, self._output_rows)
            planned[copy.name] = replace(probe, held=copy, rows=rows, loss=loss)
        return planned


def _traced(model: nn.Module, tried: Evidence, requests: list[str]) -> tuple[Trace, Evidence]:
    """Watch the model run, and add what it returned and its head to the evidence."""
    feeder, chunk, labels = tried.feeder, tried.traced, tried.feeder.labels(tried.batch)
    marks, needed = RowRule().of(feeder, chunk)[0], _outputs_needed(labels)

    def attempt(stand_in: BareLinear | None) -> tuple[Trace, Head | None]:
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
    main = feeder.main_input(chunk.batch)
    has_choices = main is not None and main.ndim == 3 and not main.is_floating_point()
    if head and output and main is not None and has_choices and (output.positions, output.width) == (main.shape[1], 1):
        # The head scores each choice of a multiple-choice question, and those scores are the question's logits.
        head, output = replace(head, pooling="flatten"), Output(output.path, Axes(2, 0, 1), 1, output.positions)
    own_loss = feeder.own_loss(trace.output)
    own_loss = tried.own_loss if own_loss is None else own_loss
    return trace, replace(tried, returned=trace.output, own_loss=own_loss, head=head, output=output)


def _few_samples(feeder: Feeder, chunk: Chunk) -> Chunk:
    """Five is seldom the length of any other axis. The trace keeps copies, so long sequences get two."""
    main = feeder.main_input(chunk.batch)
    is_long = main is not None and main[0].numel() > (2**18 if main.is_floating_point() else 32)
    if not chunk.divisible:
        return chunk
    real = feeder.padding.real_inputs(chunk.batch)
    # The most padded sample shows how the model pools.
    order = np.arange(chunk.samples) if real is None else np.roll(np.argsort(-real.sum(1).numpy(), kind="stable"), 1)
    return chunk.take(np.resize(order, 2 if is_long else 5))


def _outputs_needed(labels: torch.Tensor | np.ndarray | None) -> int | None:
    if not isinstance(labels, torch.Tensor):
        return None
    if labels.is_floating_point():
        return labels.shape[-1] if labels.ndim == 2 else 1
    return classes if (classes := int(labels.long().max()) + 1) > 2 else 1


def _ignores_padding(
    run: ForwardPass, feeder: Feeder, probe: HeldProbe, rows: ProbeRows, batching: ByLength, wiring: Wiring
) -> bool:
    """Whether the sample with the most padding gives the same rows, output and loss without it."""
    chunks = list(probe.chunks())
    spare = [chunk.batch["attention_mask"].shape[1] - batching.lengths(chunk) for chunk in chunks]
    padding = np.concatenate(spare) * (np.diff(rows.starts) > 0)
    if not padding.any():
        return False
    number = int(padding.argmax())
    starts = np.cumsum([0, *(chunk.samples for chunk in chunks)])
    index = int(np.searchsorted(starts, number, "right")) - 1
    sample = chunks[index].take([number - starts[index]])
    padded = run.run(feeder, sample, wiring.taps)
    try:
        bare = run.run(feeder, batching.trimmed(sample, batching.lengths(sample)[0]), wiring.taps)
    except torch.OutOfMemoryError:
        raise
    except Exception:
        return False  # as a model does that takes one length only
    pairs = zip(*([*each.rows.values(), each.output, each.own_loss] for each in (padded, bare)), strict=True)
    return all(
        first.shape == second.shape
        and (first - second).abs().max() <= max(1e-4, tolerance(padded.precision, first.device)) * first.abs().max()
        for first, second in pairs
        if first is not None and second is not None
    )
