"""Runs a model over its probes and writes one step. Recorder and replay are both built on this."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, Unpack

import numpy as np
import torch
from torch import nn

from ..common.errors import InputError
from ..store import ConflictError, Declaration, Run, RunWriter, checked_step
from ..store.tasks import task_named, task_of
from .forward_pass import ForwardPass, Rows
from .given_probes import read_probes
from .model.declared import configured
from .model.isolation import evaluating
from .model.linear import widened
from .model.onednn import use_onednn
from .model.weights import require_recordable, unwrap, weights_fingerprint
from .options import CaptureOptions, check_options
from .plan import Plan
from .probes.held import HeldProbe
from .scoring.classifier_signs import leans_to_classes
from .scoring.losses import function_name
from .scoring.undeclared import judged_samples
from .step_recording import StepRecording, step_bytes

logger = logging.getLogger("penult")

_LOSS_OPTIONS = {"task", "loss_fn", "class_names", "forward", "layers", "pooling"}


class _LargeHead(NamedTuple):
    """The large head that the last capture saw. If the next sees the same, both steps get it."""

    digest: str
    step: int
    fingerprint: str  # of that step's weights


class Engine:
    """Decodes the probes once. It takes the model at each call, and inputs follow that model's device."""

    def __init__(self, probes: Any, **options: Unpack[CaptureOptions]) -> None:
        check_options(options)
        self._options, self._seed = options, options.get("seed", 0)
        self._given = read_probes(probes, options)
        tokens = [probe.held.padding_token for probe in self._given.values() if not probe.held.was_padded]
        tokens.append(getattr(options.get("tokenizer"), "pad_token_id", None))
        self._pad_token = next((token for token in tokens if token is not None), None)
        self._plan: Plan | None = None
        self._described_in: str | None = None  # the id of the run whose probes have been described
        self._large_head: _LargeHead | None = None
        self._warnings: set[str] = set()
        self.doubts: dict[str, str] = {}  # by layer, why the training seems to make it no classifier's head

    def check_probes(self, writer: RunWriter) -> None:
        """Refuse a run whose probes of the same names hold other samples."""
        for name, probe in self._given.items():
            stored = writer.run.probes.get(name)
            if stored and stored.fingerprint not in (None, probe.held.fingerprint):
                raise ConflictError(
                    f"{writer.address} already holds probe {name!r} with different inputs or labels: give the same "
                    "data, seed and max_samples, or record to a new run."
                )

    def _require_same_scoring(self, plan: Plan, run: Run) -> None:
        """A probe's series and row scores must mean the same at every step."""
        given_loss = self._options.get("loss_fn")
        for name in plan.probes.keys() & run.probes.keys():
            probe, stored = plan.probes[name], run.probes[name]
            # Format 1 kept the name of a given loss even where it was the task's own.
            is_renamed = callable(given_loss) and stored.loss == function_name(given_loss)
            task = probe.rows.labels.task if probe.rows.labels else None
            # It also called a decoder's targets single-label, which is scored alike.
            task = None if task and task_named(task).has_classes and task_of(stored).has_classes else task
            for what, before, now in (
                ("row count", stored.rows, probe.rows.count),
                ("task", stored.task, task),
                ("loss", None if is_renamed else stored.loss, probe.loss_name),
                ("score_all", bool(stored.data_set), name in plan.data_sets),
            ):
                if None not in (before, now) and before != now:
                    remedy = f"pass task={before!r}" if what == "task" else "give the options that it began with"
                    raise ConflictError(
                        f"{run.address} already holds probe {name!r} with {what} {before!r}, not {now!r}: {remedy}, "
                        "or record to a new run."
                    )

    @contextmanager
    def _running(self, model: nn.Module) -> Iterator[tuple[Plan, ForwardPass]]:
        model = unwrap(model)
        with configured(model, self._pad_token):
            plan = self._plan = self._plan or self._new_plan(model)
            with evaluating(model, self._seed):
                yield plan, ForwardPass(model, plan.wiring)

    def _new_plan(self, model: nn.Module) -> Plan:
        require_recordable(model)
        if any(map(nn.parameter.is_lazy, model.parameters())):
            raise InputError("The model has lazy layers without weights yet: run it once before the first capture.")
        with evaluating(model, self._seed):
            plan = Plan(model, self._given, self._options, self.doubts)
        if plan.wiring.warning:
            self._warn_once(plan.wiring.warning)
        for name, probe in plan.probes.items():
            if annotator := self._given[name].annotator:
                annotator.check(probe.feeder)
            if not probe.loss_name:
                reason = "the model's output is no prediction" if probe.rows.labels else "it has no labels for its rows"
                logger.info("Probe %r gets no loss or accuracy: %s.", name, reason)
        return plan

    def _warn_once(self, message: str, opening: str = "") -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            logger.warning("%s%s", opening, message)

    def check(self, model: nn.Module, run: Run) -> None:
        """Raise now what a capture into this run would. Untrained weights hide much, so a new plan is not kept."""
        earlier = self._plan
        try:
            with self._running(model) as (plan, _):
                self._require_same_scoring(plan, run)
            self.preview(model, 1)
        finally:
            self._plan = earlier

    def preview(self, model: nn.Module, rows: int) -> tuple[dict[tuple[str, str], np.ndarray], dict[str, np.ndarray]]:
        """The first rows of each probe and layer, and the head's weight by layer. Nothing is written."""
        with self._running(model) as (plan, forward):
            activations, taps = {}, plan.wiring.taps
            for name, probe in plan.probes.items():
                blocks: list[Rows] = []
                for block in forward.blocks(probe, taps, first=int(np.searchsorted(probe.rows.starts, rows))):
                    blocks.append(block)
                    if sum(len(each[taps[0].name]) for each in blocks) >= rows:
                        break
                for tap in taps:
                    activations[name, tap.name] = torch.cat([block[tap.name] for block in blocks])[:rows].cpu().numpy()
            heads = {tap.name: forward.weights(tap).weight.detach().cpu().numpy() for tap in taps if tap.last}
        return activations, heads

    def assumed_class_scores(self, model: nn.Module) -> tuple[np.ndarray, np.ndarray] | None:
        """The outputs and labels of some samples, if only their width says that the outputs are class scores."""
        with self._running(model) as (plan, forward):
            if not plan.wiring.assumes_classes:
                return None
            probe = plan.probes[next(iter(plan.wiring.feeders))]
            assert isinstance(probe.held, HeldProbe)
            outputs: list[Any] = []
            labels = []
            for chunk, _ in probe.batching.batches(judged_samples(probe.held)):
                outputs.append(forward.run(probe.feeder, chunk, []).output)
                labels.append(probe.feeder.labels(chunk.batch))
        return widened(torch.cat(outputs).flatten(1)).cpu().numpy(), torch.cat(labels).numpy()

    def doubt_head(self, reason: str) -> None:
        """From now on, the output is taken for class scores only if it predicts the labels."""
        assert self._plan and self._plan.wiring.head_tap and self._plan.wiring.head_tap.reader
        self.doubts[self._plan.wiring.head_tap.reader], self._plan = reason, None

    def _warn_of_late_doubt(self, model: nn.Module) -> None:
        """A run that began before the training did has its task already."""
        tap = self._plan.wiring.head_tap if self._plan else None
        reason = self.doubts.pop(tap.reader or "", None) if tap else None
        if reason and (scores := self.assumed_class_scores(model)) and not leans_to_classes(*scores):
            self._warn_once(
                f"The run scores the model's output as classes, but {reason}, and it does not predict the labels. If "
                "it is an encoder's projection, record a new run with task='none'."
            )

    def expected_bytes(self, model: nn.Module, steps: int, itemsize: int = 4) -> int:
        """What so many steps add to a run, if each activation takes `itemsize` bytes and every head changes."""
        with self._running(model) as (plan, forward):
            return steps * step_bytes(plan, forward, itemsize)

    def record(
        self,
        model: nn.Module,
        writer: RunWriter,
        step: int,
        *,
        fingerprint: str | None = None,
        scalars: Mapping[str, Any] | None = None,
        declared: Mapping[str, Declaration] | None = None,
        **info: Any,
    ) -> dict[str, float]:
        """Write what the run lacks of this step, all or none, and return the step's computed scores.

        `info` is that of `RunWriter.step`: epoch, updates, checkpoint, checkpoint_digest.
        """
        model, step, before = unwrap(model), checked_step(step), writer.run
        self._warn_of_late_doubt(model)
        fingerprint, is_first = fingerprint or weights_fingerprint(model), self._described_in != before.id
        with self._running(model) as (plan, forward):
            if not plan.wiring.bare_head_number:  # or else every product is watched
                use_onednn(model)
            with writer.step(step, fingerprint=fingerprint, **info) as step_writer:
                step_writer.log(scalars or {}, declared)
                recording = StepRecording(plan, forward, step_writer, before)
                if is_first:
                    self._require_same_scoring(plan, before)
                    recording.describe_probes()
                recording.record_probes()
                digest, earlier = recording.large_head_digest(), self._large_head
                is_unchanged = earlier is not None and earlier.digest == digest
                fault = recording.record_heads(keep_large=is_unchanged)
            if earlier and is_unchanged:
                _add_head(writer, earlier, plan, forward)
        self._large_head = _LargeHead(digest, step, fingerprint) if digest else earlier
        if fault and plan.wiring.output:
            self._warn_once(f"so metrics that need one are absent: {fault}.", opening=f"Step {step} has no head, ")
        self._warn_if_not_finite(writer.run, step, plan)
        if is_first:
            self.annotate(model, writer)
        self._described_in = before.id
        return _computed_scores(writer.run, step, plan)

    def _warn_if_not_finite(self, run: Run, step: int, plan: Plan) -> None:
        for name, probe in plan.probes.items():
            if not all(run.is_finite(step, name, tap.name) for tap in plan.wiring.taps):
                inputs = (probe.feeder.main_input(chunk.batch) for chunk in probe.held.chunks())
                is_data = any(each is not None and not each.isfinite().all() for each in inputs)
                cause = f"so do the inputs of probe {name!r}" if is_data else "the training seems to have diverged"
                self._warn_once(f"NaN or infinity: {cause}.", opening=f"The activations of step {step} hold ")

    def annotate(self, model: nn.Module, writer: RunWriter) -> None:
        """Store the previews and metadata that the run lacks. `record` does this too."""
        for name, given in self._given.items():
            if given.annotator:
                with self._running(model) as (plan, _):
                    self._require_same_scoring(plan, writer.run)
                probe = plan.data_sets.get(name, plan.probes[name])
                given.annotator.write(writer, probe.feeder, probe.rows.sample_ids)


def unrecorded_loss(model: nn.Module, data: Any, options: Mapping[str, Any]) -> float | None:
    """The loss that a capture would store for this data, under those of the options that bear on it."""
    kept: Any = {name: options[name] for name in options.keys() & _LOSS_OPTIONS} | {"perturb": False}
    check_options(kept)
    with configured(model, None), evaluating(model, 0):
        plan = Plan(model, read_probes({"train": data}, kept), kept, {})
        return ForwardPass(model, plan.wiring).scored(plan.probes["train"]).result().get("loss")


def _add_head(writer: RunWriter, earlier: _LargeHead, plan: Plan, forward: ForwardPass) -> None:
    """To the first step that had this large head, before it was known to stay the same."""
    run, tap, step = writer.run, plan.wiring.head_tap, earlier.step
    is_current = step in run.steps and run.step_info(step).fingerprint == earlier.fingerprint
    if tap and is_current and not run.head_arrays(step, tap.name):
        with writer.step(step) as step_writer:
            step_writer.head(tap.name, *forward.weights(tap))


def _computed_scores(run: Run, step: int, plan: Plan) -> dict[str, float]:
    names = [f"{name}_{kind}" for name in (*plan.probes, *plan.perturbed) for kind in ("loss", "accuracy")]
    computed = {name: run.values_by_origin(name).get("computed", {}) for name in names}
    return {name: values[step] for name, values in computed.items() if step in values}
