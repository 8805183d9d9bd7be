"""Writes one step: each probe's activations and scores, and the heads."""

from collections.abc import Collection, Mapping

import numpy as np
import xxhash

from ..store import Run, StepWriter
from ..store.tasks import task_named
from .forward_pass import ForwardPass, PlannedProbe
from .model.layers import Tap
from .model.weights import tensor_bytes
from .options import CaptureOptions
from .plan import Plan
from .scoring.head_totals import HeadTotals
from .scoring.scorer import Scorer

# A head with more weights, as a language model's, would outweigh the rest of the run.
LARGE_HEAD = 2**22
_LARGE = "a large head that changes is not kept: record with heads='all' (--heads all) to keep it"
_UNWANTED = "the run was recorded with heads='none'"


def why_head_is_left_out(plan: Plan, options: CaptureOptions) -> str | None:
    """Why a step holds row scores and totals in place of the model's head."""
    heads, tap, output = options.get("heads", "auto"), plan.wiring.head_tap, plan.wiring.output
    is_large = tap and output and plan.units.get(tap.name, 0) * output.width > LARGE_HEAD
    return _UNWANTED if heads == "none" else _LARGE if heads == "auto" and is_large else None


class StepRecording:
    """`before` is the run without this step."""

    def __init__(self, forward: ForwardPass, plan: Plan, writer: StepWriter, before: Run, left_out: str | None) -> None:
        self._forward, self._plan, self._writer, self._before, self._left_out = forward, plan, writer, before, left_out
        self._written: dict[str, Tap] = {}
        self._totals: dict[str, HeadTotals] = {}

    def probes(self, roles: Mapping[str, str], scored_whole: Collection[str]) -> None:
        """All that the run lacks of each probe."""
        step, before = self._writer.step, self._before
        for name, probe in self._plan.probes.items():
            if taps := [tap for tap in self._plan.wiring.taps if (name, tap.name) not in before.recorded_at(step)]:
                self._probe(probe, taps, roles[name], name in scored_whole)
        for name, probe in self._plan.perturbed.items():
            if step not in before.values_by_origin(f"{name}_loss").get("computed", {}):
                self._scores(probe, self._scored(probe), "perturbed")

    def _probe(self, probe: PlannedProbe, taps: list[Tap], role: str, is_scored_whole: bool) -> None:
        name, writer, head = probe.held.name, self._writer, self._plan.wiring.head_tap
        arrays = {tap: writer.activations(name, tap.name, probe.rows.count) for tap in taps}
        # Whether the head gives the output shows only on the way.
        scorer = Scorer(probe.rows.labels, probe.loss, keeps_rows=probe.is_scored)
        if self._left_out and head in taps:
            self._totals[name] = HeadTotals()
        for rows in self._forward.blocks(probe, taps, scorer, self._totals.get(name)):
            for tap, array in arrays.items():
                array.append(rows[tap.name])
        for tap, array in arrays.items():
            writer.describe_layer(tap.describe(array.units or 0))
            self._written[tap.name] = tap
        self._scores(probe, scorer, role)

        # Activations and head give the row scores, where both are there.
        can_be_computed = head in self._plan.wiring.taps and self._forward.head_holds and not self._left_out
        step, before = writer.step, self._before
        is_stored = name in before.probes and step in before.steps and before.row_scores(step, name) is not None
        if scorer.row_scores is not None and not is_stored and (is_scored_whole or not can_be_computed):
            whole = self._plan.data_sets.get(name)
            if (table := (self._scored(whole) if whole else scorer).row_scores) is not None:
                writer.row_scores(name, table)

    def _scored(self, probe: PlannedProbe) -> Scorer:
        scorer = Scorer(probe.rows.labels, probe.loss, keeps_rows=True)
        for _ in self._forward.blocks(probe, [], scorer):
            pass
        return scorer

    def _scores(self, probe: PlannedProbe, scorer: Scorer, role: str) -> None:
        name, labels = probe.held.name, probe.rows.labels
        labelled = int(np.count_nonzero(task_named(labels.task).known(labels.values))) if labels else 0
        facts = {"rows": labelled or probe.rows.count, "probe": name if name in self._plan.probes else None}
        for kind, value in scorer.result().items():
            self._writer.score(f"{name}_{kind}", value, role, kind=kind, **facts)

    def head_digest(self) -> str | None:
        """Of a head that is left out for its size. One that does not change costs nothing to keep."""
        head = self._plan.wiring.head_tap
        if self._left_out != _LARGE or not head or head.name not in self._written or not self._forward.head_holds:
            return None
        return "".join(
            xxhash.xxh3_64_hexdigest(tensor_bytes(part)) for part in self._forward.weights(head) if part is not None
        )

    def heads(self, is_unchanged: bool) -> str | None:
        """Store each layer's head, or why it has none. Returns the reason if the model's own head does not hold."""
        writer, fault = self._writer, None
        for tap in self._written.values():
            if tap.reader is None:
                writer.no_head(tap.name, "no linear layer reads this layer")
            elif tap.last and not self._forward.head_holds:
                fault = f"the model's output is not that of its last linear layer, {tap.reader!r}"
                writer.no_head(tap.name, fault)
            elif self._left_out == _UNWANTED or (self._left_out and tap.last and not is_unchanged):
                weights = self._forward.weights(tap)
                writer.no_head(tap.name, self._left_out, len(weights.weight))
                for name, totals in self._totals.items() if tap.last else ():
                    writer.output_totals(name, tap.name, totals.result(weights))
            else:
                writer.head(tap.name, *self._forward.weights(tap))
        return fault
