"""Runs a model over its probes and writes one step. Recorder and replay are both built on this."""

import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Unpack, get_args

import numpy as np
import torch
from torch import nn

from ..store.errors import ConflictError, InputError
from ..store.labels import default_loss
from ..store.roles import assign_roles
from ..store.schema import Task
from ..store.step_writer import StepWriter, checked_name, checked_step
from ..store.writer import RunWriter
from .heads import check_head
from .isolation import evaluating
from .layers import Tap, Watcher, requested_layers
from .linear import Weights, linear_weights, widened
from .options import DEFAULT_MAX_SAMPLES, CaptureOptions
from .plan import Plan, PlannedProbe, require_initialised
from .pooling import POOLINGS, pool
from .probes import HeldProbe
from .scoring import Scorer, loss_name
from .sources import named_probes
from .tracing import named_modules
from .weights import require_recordable, unwrap, weights_fingerprint

logger = logging.getLogger("penult")


class Engine:
    """Decodes the probes once. It takes the model at each call, and inputs follow that model's device."""

    def __init__(self, probes: Any, **options: Unpack[CaptureOptions]) -> None:
        check_options(options)
        self._options, self._seed = options, options.get("seed", 0)
        sources, unnamed = named_probes(probes)
        told = options.get("roles") or {}
        if unknown := told.keys() - sources.keys():
            raise InputError(f"roles names {min(unknown)!r}, but the probes are {', '.join(map(repr, sources))}.")
        self._roles = assign_roles([checked_name(name, "probe") for name in sources], told)
        for name, (role, assumed) in self._roles.items():
            self._roles[name] = role, assumed or (unnamed and not told)
            if self._roles[name][1]:
                logger.info("Probe %r is taken to be %s data: say otherwise with roles=.", name, role)
        max_samples = options.get("max_samples", DEFAULT_MAX_SAMPLES)
        self._probes = {name: HeldProbe(name, data, max_samples, self._seed) for name, data in sources.items()}
        self._plan: Plan | None = None
        self._described_in: str | None = None
        self._warned = False

    def check_probes(self, writer: RunWriter) -> None:
        """Refuse a run whose probes of the same names hold other samples."""
        for name, probe in self._probes.items():
            stored = writer.contents.probes.get(name)
            if stored and stored.fingerprint not in (None, probe.fingerprint):
                raise ConflictError(
                    f"{writer.address} already holds probe {name!r} with different inputs or labels: give the same "
                    "data, seed and max_samples, or record to a new run."
                )

    def _planned(self, model: nn.Module) -> Plan:
        self._plan = self._plan or Plan(model, self._probes, self._options)
        return self._plan

    def _evaluating(self, model: nn.Module) -> Any:
        if self._plan is None:
            require_recordable(model)
            require_initialised(model)
        return evaluating(model, self._seed)

    def preview(self, model: nn.Module, rows: int) -> tuple[dict[tuple[str, str], np.ndarray], dict[str, np.ndarray]]:
        """The first rows of each probe and layer, and the head's weight by layer. Nothing is written."""
        model = unwrap(model)
        with self._evaluating(model):
            run = _Pass(model, plan := self._planned(model), None)
            activations = {}
            for name, probe in plan.probes.items():
                blocks: list[dict[str, torch.Tensor]] = []
                for batch in run.batches(probe, plan.taps):
                    blocks.append(batch.rows)
                    if sum(len(block[plan.taps[0].name]) for block in blocks) >= rows:
                        break
                for tap in plan.taps:
                    activations[name, tap.name] = torch.cat([block[tap.name] for block in blocks])[:rows].cpu().numpy()
            heads = {tap.name: run.weights(tap).weight.detach().cpu().numpy() for tap in plan.taps if tap.last}
        return activations, heads

    def record(
        self,
        model: nn.Module,
        writer: RunWriter,
        step: int,
        *,
        fingerprint: str | None = None,
        scalars: Mapping[str, Any] | None = None,
        **info: Any,
    ) -> dict[str, float]:
        """Write what the run lacks of this step, all or none, and return the step's computed scores.

        `info` is that of `RunWriter.step`: epoch, updates, checkpoint, checkpoint_digest.
        """
        model, step = unwrap(model), checked_step(step)
        stored = writer.contents.steps.get(step)
        with self._evaluating(model):
            plan = self._planned(model)
            run = _Pass(model, plan, self._options.get("loss_fn"))
            with writer.step(step, fingerprint=fingerprint or weights_fingerprint(model), **info) as step_writer:
                step_writer.log(scalars or {})
                written: dict[str, Tap] = {}
                for name, probe in plan.probes.items():
                    taps = [tap for tap in plan.taps if not stored or (name, tap.name) not in stored.activations]
                    if self._described_in != writer.contents.header.id:
                        self._describe(step_writer, plan, probe)
                    if taps:
                        self._record_probe(run, step_writer, probe, taps)
                        written |= {tap.name: tap for tap in taps}
                for tap in written.values():
                    self._record_head(run, step_writer, tap)
        self._described_in = writer.contents.header.id
        computed = {name: origins.get("computed", {}) for name, origins in writer.contents.series.items()}
        return {name: values[step] for name, values in computed.items() if step in values}

    def _describe(self, step_writer: StepWriter, plan: Plan, probe: PlannedProbe) -> None:
        rows, loss = probe.rows, None
        if rows.labels and plan.output and plan.can_score:
            loss_fn = self._options.get("loss_fn")
            loss = loss_name(loss_fn) if loss_fn else default_loss(rows.labels.task, plan.output.width)
        role, assumed = self._roles[probe.held.name]
        step_writer.describe_probe(
            probe.held.name,
            rows.count,
            labels=rows.labels,
            sample_ids=rows.sample_ids,
            positions=rows.positions,
            role=role,
            role_assumed=assumed,
            loss=loss,
            fingerprint=probe.held.fingerprint,
        )

    def _record_probe(self, run: "_Pass", step_writer: StepWriter, probe: PlannedProbe, taps: list[Tap]) -> None:
        name = probe.held.name
        writers = {tap: step_writer.activations(name, tap.name, probe.rows.count) for tap in taps}

        def store(rows: Mapping[str, torch.Tensor]) -> None:
            for tap, activations in writers.items():
                activations.append(rows[tap.name])

        scores = run.score(probe, taps, store)
        for tap, activations in writers.items():
            step_writer.describe_layer(tap.describe(activations.units or 0))
        for kind, value in scores.items():
            step_writer.score(f"{name}_{kind}", value, self._roles[name][0])

    def _record_head(self, run: "_Pass", step_writer: StepWriter, tap: Tap) -> None:
        if tap.reader is None:
            step_writer.no_head(tap.name, "no linear layer reads this layer")
        elif tap.last and not run.head_holds:
            reason = f"the model's output is not that of its last linear layer, {tap.reader!r}"
            step_writer.no_head(tap.name, reason)
            if not self._warned:
                logger.warning(
                    "Step %d has no head, so metrics that need one are absent: %s.", step_writer.step, reason
                )
                self._warned = True
        else:
            step_writer.head(tap.name, *run.weights(tap))


class _Batch(NamedTuple):
    rows: dict[str, torch.Tensor]  # by layer
    output: torch.Tensor | None  # as the model shaped it or, where rows are positions, rows by outputs
    labels: Any
    precision: torch.dtype


class _Pass:
    """One model's weights, run over the probes."""

    def __init__(self, model: nn.Module, plan: Plan, loss_fn: Any) -> None:
        self._model, self._plan, self._loss_fn = model, plan, loss_fn
        self._modules = named_modules(model)
        self._weights: dict[str, Weights] = {}
        self.head_holds = True

    def weights(self, tap: Tap) -> Weights:
        assert tap.reader is not None
        if tap.reader not in self._weights:
            self._weights[tap.reader] = linear_weights(self._modules[tap.reader])
        return self._weights[tap.reader]

    def batches(self, probe: PlannedProbe, taps: list[Tap]) -> Iterator[_Batch]:
        plan, feeder = self._plan, probe.feeder
        for chunk in probe.held.batches(plan.batch_size):
            real, labels = plan.rule.of(feeder, chunk)
            if plan.rule.by_position and real is not None and not real.any():
                continue
            with Watcher(self._modules, taps, chunk.samples, real) as watcher:
                returned = feeder.call(self._model, feeder.placed(self._model, chunk.batch))
            output = plan.output.of(returned) if plan.output else None
            if plan.output and output is not None and plan.output.positions > 1:
                values = plan.output.axes.arranged(output, chunk.samples)
                output = pool(values, plan.pooling, real if plan.rule.by_position or output.ndim <= 3 else None)
            elif plan.output and output is not None and output.ndim < plan.output.axes.ndim:
                output = output.unsqueeze(0)  # the model squeezed a batch of one
            yield _Batch(watcher.rows(), output, labels, watcher.precision)

    def score(
        self, probe: PlannedProbe, taps: list[Tap], store: Callable[[Mapping[str, torch.Tensor]], None]
    ) -> dict[str, float]:
        """Hand every batch's rows to `store`, and return the probe's loss and accuracy."""
        plan, labels = self._plan, probe.rows.labels
        scorer = Scorer(labels, self._loss_fn) if labels and plan.can_score else None
        head = plan.head_tap
        link = None
        for index, batch in enumerate(self.batches(probe, [*taps, head] if head and head not in taps else taps)):
            store(batch.rows)
            if batch.output is None or plan.output is None:
                continue
            outputs = batch.output.reshape(-1, plan.output.width)
            if head and index == 0:
                link = check_head(self.weights(head), batch.rows[head.name], outputs, batch.precision)
                if link is None or (link != "identity" and plan.rule.task == "regression"):
                    link, self.head_holds = None, False
            if scorer:
                with torch.autocast(outputs.device.type, enabled=False):
                    if head and link not in (None, "identity"):
                        logits: torch.Tensor | None = self.weights(head)(batch.rows[head.name])
                    else:
                        logits = widened(outputs) if link else _logits_in(widened(outputs), plan.rule.task)
                    scorer.add(logits, widened(batch.output), batch.labels)
        return scorer.result() if scorer else {}


def _logits_in(outputs: torch.Tensor, task: str | None) -> torch.Tensor | None:
    """With no head to tell, outputs may be logits or probabilities. None where they could be either."""
    if task == "regression" or not ((outputs >= 0) & (outputs <= 1)).all():
        return outputs
    if task == "multi-label" or outputs.shape[1] == 1:
        return None
    return outputs.log() if ((outputs.sum(1) - 1).abs() < 1e-2).all() else outputs


def check_options(options: Mapping[str, Any]) -> None:
    if unknown := options.keys() - CaptureOptions.__annotations__.keys():
        raise InputError(f"There is no option {min(unknown)!r}: use {', '.join(CaptureOptions.__annotations__)}.")
    for name, least in (("max_samples", 1), ("max_tokens", 1), ("batch_size", 1), ("seed", 0)):
        value = options.get(name, least)
        if (value is not None or name == "seed") and (not isinstance(value, int | np.integer) or value < least):
            raise InputError(f"{name} must be a whole number from {least} up, not {value!r}.")
    for name, known in (("pooling", POOLINGS), ("task", (*get_args(Task), None))):
        if options.get(name, known[0]) not in known:
            raise InputError(f"{name} must be one of {', '.join(filter(None, known))}, not {options[name]!r}.")
    for name in ("loss_fn", "forward"):
        if options.get(name) is not None and not callable(options[name]):
            raise InputError(f"{name} must be a function, not {options[name]!r:.80}.")
    requested_layers(options.get("layers"))
