"""Runs a model over its probes and writes one step. Recorder and replay are both built on this."""

import logging
from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np
import torch
from torch import nn

from ..common.errors import InputError
from ..store import ConflictError, RunWriter, StepWriter, checked_name, checked_step
from ..store.series import assign_roles
from ..store.tasks import default_loss
from .forward_pass import ForwardPass, Rows
from .model.isolation import evaluating
from .model.layers import Tap
from .model.onednn import use_onednn
from .model.weights import require_recordable, unwrap, weights_fingerprint
from .options import DEFAULT_MAX_SAMPLES, CaptureOptions, check_options
from .plan import Plan, PlannedProbe
from .probes.datasets import named_probes
from .probes.held import HeldProbe
from .scoring import loss_name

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
                logger.info("Probe %r is taken to be %s data: if it is not, name it train, val or test.", name, role)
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
        if self._plan is None:
            require_recordable(model)
            if any(map(nn.parameter.is_lazy, model.parameters())):
                raise InputError("The model has lazy layers without weights yet: run it once before the first capture.")
            with evaluating(model, self._seed):
                self._plan = Plan(model, self._probes, self._roles, self._options)
        return self._plan

    def preview(self, model: nn.Module, rows: int) -> tuple[dict[tuple[str, str], np.ndarray], dict[str, np.ndarray]]:
        """The first rows of each probe and layer, and the head's weight by layer. Nothing is written."""
        model = unwrap(model)
        plan = self._planned(model)
        with evaluating(model, self._seed):
            run = ForwardPass(model, plan, None)
            activations = {}
            for name, probe in plan.probes.items():
                blocks: list[Rows] = []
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
        plan = self._planned(model)
        with evaluating(model, self._seed):
            if not plan.bare_head_number:  # or else every product is watched
                use_onednn(model)
            run = ForwardPass(model, plan, self._options.get("loss_fn"))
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
                for name, probe in plan.perturbed.items():
                    if step not in writer.contents.series.get(f"{name}_loss", {}).get("computed", {}):
                        for kind, value in run.score(probe).items():
                            step_writer.score(f"{name}_{kind}", value, "perturbed")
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
            fingerprint=self._probes[probe.held.name].fingerprint,
        )

    def _record_probe(self, run: ForwardPass, step_writer: StepWriter, probe: PlannedProbe, taps: list[Tap]) -> None:
        name = probe.held.name
        writers = {tap: step_writer.activations(name, tap.name, probe.rows.count) for tap in taps}

        def store(rows: Rows) -> None:
            for tap, activations in writers.items():
                activations.append(rows[tap.name])

        scores = run.score(probe, taps, store)
        for tap, activations in writers.items():
            step_writer.describe_layer(tap.describe(activations.units or 0))
        for kind, value in scores.items():
            step_writer.score(f"{name}_{kind}", value, self._roles[name][0])

    def _record_head(self, run: ForwardPass, step_writer: StepWriter, tap: Tap) -> None:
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
