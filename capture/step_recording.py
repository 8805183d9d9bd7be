"""Writes one step: each probe's activations and scores, and the heads."""

import numpy as np
import xxhash

from ..store import Run, StepWriter
from ..store.tasks import RIVAL, task_named
from .forward_pass import ForwardPass, PlannedProbe
from .model.layers import Tap
from .model.weights import tensor_bytes
from .plan import Plan
from .probes.annotations import token_names
from .scoring.head_totals import HeadTotals
from .scoring.losses import GivenLoss
from .scoring.scorer import Scorer

# A head with more weights, as a language model's, would outweigh the rest of the run.
LARGE_HEAD = 2**22
_LARGE = "a large head that changes is not kept: record with heads='all' (--heads) to keep it"
_UNWANTED = "the run was recorded with heads='none'"
_ROW_SCORE_BYTES, _TOTALS_BYTES = 4 * (RIVAL + 1), 8 * 3  # for each row, and for each output


def _why_head_is_left_out(plan: Plan) -> str | None:
    """Why a step holds row scores and totals in place of the model's head."""
    heads, tap, output = plan.options.get("heads", "auto"), plan.wiring.head_tap, plan.wiring.output
    is_large = tap and output and plan.wiring.units.get(tap.name, 0) * output.width > LARGE_HEAD
    return _UNWANTED if heads == "none" else _LARGE if heads == "auto" and is_large else None


def step_bytes(plan: Plan, forward: ForwardPass, itemsize: int) -> int:
    """What a step adds to a run, if each activation takes `itemsize` bytes and every head changes."""
    wiring, left_out, size = plan.wiring, _why_head_is_left_out(plan), 0
    for name, probe in plan.probes.items():
        size += probe.rows.count * sum(wiring.units.values()) * itemsize
        if left_out or plan.given[name].whole:
            size += plan.data_sets.get(name, probe).rows.count * _ROW_SCORE_BYTES
    for tap in wiring.taps:
        if tap == wiring.head_tap and wiring.output:
            size += wiring.output.width * (len(plan.probes) * _TOTALS_BYTES if left_out else wiring.units[tap.name] * 4)
        elif tap.reader and not tap.last and left_out != _UNWANTED:
            size += forward.weights(tap).weight.nbytes
    return size


class StepRecording:
    """`before` is the run without this step."""

    def __init__(self, plan: Plan, forward: ForwardPass, writer: StepWriter, before: Run) -> None:
        self._plan, self._forward, self._writer, self._before = plan, forward, writer, before
        self._left_out = _why_head_is_left_out(plan)
        self._written: dict[str, Tap] = {}
        self._totals: dict[str, HeadTotals] = {}

    def describe_probes(self) -> None:
        plan = self._plan
        for name, probe in plan.probes.items():
            given, rows, stored = plan.given[name], probe.rows, self._before.probes.get(name)
            chance = probe.loss.chance(plan.wiring.link) if isinstance(probe.loss, GivenLoss) and not stored else None
            self._writer.describe_probe(
                name,
                rows.count,
                labels=rows.labels,
                sample_ids=rows.sample_ids,
                positions=rows.positions,
                role=given.role,
                role_assumed=given.role_assumed,
                task=stored.task if stored else None,
                loss=(stored.loss if stored else None) or probe.loss_name,
                chance_loss=chance,
                fingerprint=given.held.fingerprint,
                drawn_from=None if stored else given.held.origin.drawn_from,
            )
        for name, whole in plan.data_sets.items():
            rows = whole.rows
            self._writer.describe_data_set(
                name, rows.count, labels=rows.labels, sample_ids=rows.sample_ids, positions=rows.positions
            )
        tokenizer, rule, output = plan.options.get("tokenizer"), plan.wiring.rule, plan.wiring.output
        if tokenizer and output and rule.task and not self._before.token_names():
            is_vocabulary = rule.by_position and output.width >= tokenizer.vocab_size
            if is_vocabulary or task_named(rule.task).predicts_tokens:
                self._writer.token_names(token_names(tokenizer, output.width))

    def record_probes(self) -> None:
        """All that the run lacks of each probe."""
        step, stored = self._writer.step, self._before.recorded_at(self._writer.step)
        for name, probe in self._plan.probes.items():
            if taps := [tap for tap in self._plan.wiring.taps if (name, tap.name) not in stored]:
                scorer = self._record_rows(probe, taps)
                self._record_scores(probe, scorer, self._plan.given[name].role)
                if not any(probe_name == name for probe_name, _ in stored):
                    self._record_row_scores(name, scorer)
        for name, probe in self._plan.perturbed.items():
            if step not in self._before.values_by_origin(f"{name}_loss").get("computed", {}):
                self._record_scores(probe, self._forward.scored(probe), "perturbed")

    def _record_rows(self, probe: PlannedProbe, taps: list[Tap]) -> Scorer:
        name, scorer = probe.held.name, Scorer(probe.rows.labels if probe.is_scored else None, probe.loss)
        arrays = {tap: self._writer.activations(name, tap.name, probe.rows.count) for tap in taps}
        if self._left_out and self._plan.wiring.head_tap in taps:
            self._totals[name] = HeadTotals()
        for rows in self._forward.blocks(probe, taps, scorer, self._totals.get(name)):
            for tap, array in arrays.items():
                array.append(rows[tap.name])
        for tap, array in arrays.items():
            self._writer.describe_layer(tap.describe(array.units or 0))
            self._written[tap.name] = tap
        return scorer

    def _record_scores(self, probe: PlannedProbe, scorer: Scorer, role: str) -> None:
        name, labels = probe.held.name, probe.rows.labels
        labelled = int(np.count_nonzero(task_named(labels.task).known(labels.values))) if labels else 0
        facts = {"rows": labelled or probe.rows.count, "probe": name if name in self._plan.probes else None}
        for kind, value in scorer.result().items():
            self._writer.score(f"{name}_{kind}", value, role, kind=kind, **facts)

    def _record_row_scores(self, name: str, scorer: Scorer) -> None:
        """Where they were asked for, or where the stored activations and head will not give them."""
        plan = self._plan
        has_head = plan.wiring.head_tap in plan.wiring.taps and self._forward.head_holds and not self._left_out
        if name in plan.data_sets:
            scorer = self._forward.scored(plan.data_sets[name])
        if scorer.row_scores is not None and (plan.given[name].whole or not has_head):
            self._writer.row_scores(name, scorer.row_scores)

    def large_head_digest(self) -> str | None:
        """Of a head that is left out for its size. One that does not change is worth keeping once."""
        tap = self._plan.wiring.head_tap
        if self._left_out != _LARGE or not tap or tap.name not in self._written or not self._forward.head_holds:
            return None
        parts = (part for part in self._forward.weights(tap) if part is not None)
        return "".join(xxhash.xxh3_64_hexdigest(tensor_bytes(part)) for part in parts)

    def record_heads(self, keep_large: bool) -> str | None:
        """Store each layer's head, or why it has none. Returns the reason if the model's own head does not hold."""
        writer, fault = self._writer, None
        for tap in self._written.values():
            if tap.reader is None:
                writer.no_head(tap.name, "no linear layer reads this layer")
            elif tap.last and not self._forward.head_holds:
                fault = f"the model's output is not that of its last linear layer, {tap.reader!r}"
                writer.no_head(tap.name, fault)
            elif self._left_out == _UNWANTED or (self._left_out and tap.last and not keep_large):
                weights = self._forward.weights(tap)
                writer.no_head(tap.name, self._left_out, len(weights.weight))
                for name, totals in self._totals.items() if tap == self._plan.wiring.head_tap else ():
                    writer.output_totals(name, tap.name, totals.result(weights))
            else:
                writer.head(tap.name, *self._forward.weights(tap))
        return fault
