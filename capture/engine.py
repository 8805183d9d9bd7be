"""Runs a model over its probes and writes one step. Recorder and replay are both built on this."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Unpack

import numpy as np
import torch
from torch import nn

from ..common.errors import InputError
from ..store import ConflictError, Declaration, Run, RunWriter, StepWriter, checked_name, checked_step
from ..store.series import assign_roles
from ..store.tasks import RIVAL, task_named
from .forward_pass import ForwardPass, PlannedProbe, Rows
from .model.declared import configured
from .model.isolation import evaluating
from .model.onednn import use_onednn
from .model.weights import require_recordable, unwrap, weights_fingerprint
from .options import DEFAULT_MAX_SAMPLES, CaptureOptions, check_options
from .plan import Plan
from .probes.annotations import Annotator, for_each_probe, token_names
from .probes.datasets import named_probes
from .probes.held import HeldProbe
from .scoring.losses import MODEL_LOSS, GivenLoss, loss_name
from .step_recording import StepRecording, why_head_is_left_out

logger = logging.getLogger("penult")


class Engine:
    """Decodes the probes once. It takes the model at each call, and inputs follow that model's device."""

    def __init__(self, probes: Any, **options: Unpack[CaptureOptions]) -> None:
        check_options(options)
        self._options, self._seed = options, options.get("seed", 0)
        sources, unnamed = named_probes(probes)
        told, score_all = options.get("roles") or {}, options.get("score_all") or ()
        whole = sources if score_all is True else [score_all] if isinstance(score_all, str) else score_all
        for option, names in (("roles", told), ("score_all", whole)):
            if unknown := set(names) - sources.keys():
                raise InputError(
                    f"{option} names {min(unknown)!r}, but the probes are {', '.join(map(repr, sources))}."
                )
        self._roles = assign_roles([checked_name(name, "probe") for name in sources], told)
        for name, (role, assumed) in self._roles.items():
            self._roles[name] = role, assumed or (unnamed and not told)
            if self._roles[name][1]:
                logger.info("Probe %r is taken to be %s data: if it is not, name it train, val or test.", name, role)
        max_samples = options.get("max_samples", DEFAULT_MAX_SAMPLES)
        self._probes = {name: HeldProbe(name, data, max_samples, self._seed) for name, data in sources.items()}
        self._data_sets = {name: self._probes[name].whole(sources[name], max_samples, self._seed) for name in whole}
        previews, metadata = (for_each_probe(kind, options.get(kind), sources) for kind in ("previews", "metadata"))
        self._annotators = {
            name: Annotator(probe, previews.get(name), metadata.get(name), options.get("tokenizer"))
            for name, probe in (self._probes | self._data_sets).items()
            if name in previews or name in metadata
        }
        self._plan: Plan | None = None
        self._described_in: str | None = None
        self._last_head: tuple[str, int, str] | None = None  # a large one's digest, step and that step's fingerprint
        self._said: set[str] = set()

    def check_probes(self, writer: RunWriter) -> None:
        """Refuse a run whose probes of the same names hold other samples."""
        for name, probe in self._probes.items():
            stored = writer.run.probes.get(name)
            if stored and stored.fingerprint not in (None, probe.fingerprint):
                raise ConflictError(
                    f"{writer.address} already holds probe {name!r} with different inputs or labels: give the same "
                    "data, seed and max_samples, or record to a new run."
                )
            if stored and stored.data_set and name not in self._data_sets:
                raise ConflictError(
                    f"{writer.address} scores all the data of probe {name!r}: go on with score_all (--score-all), or "
                    "record to a new run."
                )

    @contextmanager
    def _running(self, model: nn.Module) -> Iterator[tuple[Plan, ForwardPass]]:
        require_recordable(model)
        if any(map(nn.parameter.is_lazy, model.parameters())):
            raise InputError("The model has lazy layers without weights yet: run it once before the first capture.")
        tokens = [probe.padding_token for probe in self._probes.values() if not probe.was_padded]
        tokens.append(getattr(self._options.get("tokenizer"), "pad_token_id", None))
        with (
            evaluating(model, self._seed),
            configured(model, next((each for each in tokens if each is not None), None)),
        ):
            if self._plan is None:
                with evaluating(model, self._seed):  # so that the first capture draws the same numbers as the others
                    self._plan = self._new_plan(model)
            yield self._plan, ForwardPass(model, self._plan.wiring)

    def _new_plan(self, model: nn.Module) -> Plan:
        training = [name for name in sorted(self._probes, key="train".__ne__) if self._roles[name][0] == "train"]
        plan = Plan(model, self._probes, self._data_sets, training, self._options)
        for name, annotator in self._annotators.items():
            annotator.check(plan.probes[name].feeder)
        self._warn_once(plan.warning)
        for name, probe in plan.probes.items():
            if not probe.is_scored and not probe.loss:
                reason = "the model's output is no prediction" if probe.rows.labels else "it has no labels for its rows"
                logger.info("Probe %r gets no loss or accuracy: %s.", name, reason)
        return plan

    def _warn_once(self, message: str | None, prefix: str = "") -> None:
        if message and message not in self._said:
            self._said.add(message)
            logger.warning("%s%s", prefix, message)

    def check(self, model: nn.Module, run: Run) -> None:
        """Raise now what a capture into this run would. Untrained weights hide much, so the plan is not kept."""
        is_new = self._plan is None
        self.preview(model, 1)
        assert self._plan
        for name, probe in self._plan.probes.items():
            stored, task = run.probes.get(name), probe.rows.labels and probe.rows.labels.task
            if stored and (stored.rows, stored.task or task) != (probe.rows.count, task or stored.task):
                raise ConflictError(
                    f"{run.address} holds probe {name!r} with {stored.rows:,} rows and the task {stored.task}, not "
                    f"{probe.rows.count:,} and {task}: record to a new run."
                )
        self._plan = None if is_new else self._plan

    def preview(self, model: nn.Module, rows: int) -> tuple[dict[tuple[str, str], np.ndarray], dict[str, np.ndarray]]:
        """The first rows of each probe and layer, and the head's weight by layer. Nothing is written."""
        with self._running(unwrap(model)) as (plan, forward):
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

    def expected_bytes(self, model: nn.Module, steps: int, itemsize: int = 4) -> int:
        """What so many steps add to a run, if each activation takes `itemsize` bytes and every head changes."""
        with self._running(unwrap(model)) as (plan, forward):
            left_out, size = why_head_is_left_out(plan, self._options), 0
            for name, probe in plan.probes.items():
                size += probe.rows.count * sum(plan.units.values()) * itemsize
                if left_out or name in self._data_sets:
                    size += plan.data_sets.get(name, probe).rows.count * (RIVAL + 1) * 4
            for tap in plan.wiring.taps:
                if left_out and tap.last and plan.wiring.output:
                    size += len(plan.probes) * plan.wiring.output.width * 3 * 8
                elif tap.last and plan.wiring.output:
                    size += plan.units[tap.name] * plan.wiring.output.width * 4
                elif tap.reader and not tap.last and self._options.get("heads") != "none":
                    size += forward.weights(tap).weight.nbytes
        return steps * size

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
        fingerprint, is_first = fingerprint or weights_fingerprint(model), self._described_in != before.id
        with self._running(model) as (plan, forward):
            if not plan.wiring.bare_head_number:  # or else every product is watched
                use_onednn(model)
            with writer.step(step, fingerprint=fingerprint, **info) as step_writer:
                step_writer.log(scalars or {}, declared)
                for probe in plan.probes.values() if is_first else ():
                    self._describe(step_writer, before, plan, probe)
                recording = StepRecording(forward, plan, step_writer, before, why_head_is_left_out(plan, self._options))
                recording.probes({name: role for name, (role, _) in self._roles.items()}, self._data_sets)
                digest = recording.head_digest()
                earlier = self._last_head if self._last_head and self._last_head[0] == digest else None
                fault = recording.heads(is_unchanged=earlier is not None)
            if earlier:
                _add_head(writer, *earlier[1:], plan, forward)
        self._last_head = (digest, step, fingerprint) if digest else self._last_head
        if fault and plan.wiring.output:
            self._warn_once(f"so metrics that need one are absent: {fault}.", f"Step {step} has no head, ")
        self._described_in = before.id
        if is_first:
            self.annotate(model, writer)
        run = writer.run
        names = [f"{name}_{kind}" for name in (*plan.probes, *plan.perturbed) for kind in ("loss", "accuracy")]
        computed = {name: run.values_by_origin(name).get("computed", {}) for name in names}
        return {name: values[step] for name, values in computed.items() if step in values}

    def _describe(self, step_writer: StepWriter, before: Run, plan: Plan, probe: PlannedProbe) -> None:
        name, rows, output = probe.held.name, probe.rows, plan.wiring.output
        stored, loss, chance = before.probes.get(name), MODEL_LOSS if probe.loss else None, None
        if isinstance(probe.loss, GivenLoss):
            loss, chance = loss_name(probe.loss.function), None if stored else probe.loss.chance(plan.link)
        elif probe.is_scored and rows.labels and output and not loss:
            loss, given = task_named(rows.labels.task).loss_name(output.width), self._options.get("loss_fn")
            if stored and callable(given) and stored.loss == loss_name(given):  # as format 1 named it
                loss = stored.loss
        step_writer.describe_probe(
            name,
            rows.count,
            labels=rows.labels,
            sample_ids=rows.sample_ids,
            positions=rows.positions,
            role=self._roles[name][0],
            role_assumed=self._roles[name][1],
            loss=loss,
            chance_loss=chance,
            fingerprint=self._probes[name].fingerprint,
            drawn_from=None if stored else self._probes[name].origin.drawn_from,
        )
        if (whole := plan.data_sets.get(name)) and probe.is_scored:
            every = whole.rows
            step_writer.describe_data_set(
                name, every.count, labels=every.labels, sample_ids=every.sample_ids, positions=every.positions
            )
        tokenizer = self._options.get("tokenizer")
        if tokenizer and output and rows.labels and name == next(iter(plan.probes)) and not before.token_names():
            is_vocabulary = plan.wiring.rule.by_position and output.width >= tokenizer.vocab_size
            if is_vocabulary or task_named(rows.labels.task).predicts_tokens:
                step_writer.token_names(token_names(tokenizer, output.width))

    def annotate(self, model: nn.Module, writer: RunWriter) -> None:
        """Store the previews and metadata that the run lacks. Its first step does this."""
        for name, annotator in self._annotators.items():
            with self._running(unwrap(model)) as (plan, _):
                run = writer.run
                probe = plan.data_sets[name] if run.probes[name].data_set else plan.probes[name]
            previews = None if run.has_previews(name) else annotator.previews(probe.feeder)
            known = run.metadata_columns(name)
            columns = {key: values for key, values in annotator.metadata(probe.feeder).items() if key not in known}
            if previews or columns:
                ids, first_rows = np.unique(run.scored_rows(name).sample_ids, return_index=True)
                numbers = annotator.numbers_of(probe.rows.sample_ids[first_rows])
                writer.annotate(
                    name,
                    ids,
                    previews=previews and [previews[number] for number in numbers],
                    metadata={key: [values[number] for number in numbers] for key, values in columns.items()},
                )


def _add_head(writer: RunWriter, step: int, fingerprint: str, plan: Plan, forward: ForwardPass) -> None:
    """To the step that was the first to have this large head, before it was known to stay the same."""
    run, tap = writer.run, plan.wiring.head_tap
    if (
        tap
        and step in run.steps
        and run.step_info(step).fingerprint == fingerprint
        and not run.head_arrays(step, tap.name)
    ):
        with writer.step(step) as step_writer:
            step_writer.head(tap.name, *forward.weights(tap))
