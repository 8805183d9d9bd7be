"""Metrics by step: finds what the cache lacks, reads each such step once, and builds the table."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from ..store.arrays import sample_rows
from ..store.container import Address
from ..store.errors import DamagedRunError, InputError
from ..store.run import Run, open_run
from . import cache as result_cache
from .registry import Absent, Metric, find_metrics
from .scan import StepScan, StepSummary, Totals, merge_all
from .threads import parallel_map

if TYPE_CHECKING:
    import pandas as pd

# A metric's value at a step, or the reason why it has none.
Values = dict[str, float | str]

# Below this, loading numba would take longer than it saves.
_COMPILE_FROM_BYTES = 2**29


def metrics(
    run: Run | Address,
    names: Iterable[str] | str | None = None,
    *,
    probe: str | None = None,
    layer: str | None = None,
    steps: Iterable[int] | None = None,
    max_rows: int | None = None,
    skip_damaged: bool = False,
    cache: bool = True,
    progress: Callable[[int, int], None] | None = None,
) -> pd.DataFrame:
    """A column for each metric, by default all of them, indexed by step.

    A value that does not apply is NaN, and `attrs["notes"]` says why. `max_rows` takes a seeded sample of the
    probe. A damaged step raises DamagedRunError, unless `skip_damaged` leaves it out; `attrs["damaged"]` lists those.
    """
    plan = MetricPlan(open_run(run), find_metrics(names), probe, layer, steps, max_rows, cache)
    for done, (step, outcome) in enumerate(_compute(plan), 1):
        if isinstance(outcome, DamagedRunError) and not skip_damaged:
            raise outcome
        plan.record(step, outcome)
        if progress:
            progress(done, len(plan.missing))
    return plan.table()


@dataclass
class _StepState:
    key: str
    values: Values = field(default_factory=dict)
    damage: str | None = None


class MetricPlan:
    """What is known and what is left to compute. The work itself can run on threads or on a cluster."""

    def __init__(
        self,
        run: Run,
        wanted: list[Metric],
        probe: str | None = None,
        layer: str | None = None,
        steps: Iterable[int] | None = None,
        max_rows: int | None = None,
        cache: bool = True,
    ) -> None:
        if max_rows is not None and max_rows < 2:
            raise InputError(f"A sample needs at least 2 rows, not {max_rows}.")
        if not run.steps:
            raise InputError(f"{run.address} has no steps yet.")
        self.run, self.wanted, self._cache = run, wanted, cache
        self.probe, self.layer = run.probe_name(probe), run.layer_name(layer)
        rows = run.probes[self.probe].rows
        self._rows = sample_rows(rows, max_rows) if max_rows and max_rows < rows else None
        chosen = run.steps_with(self.probe, self.layer) if steps is None else sorted(set(steps))
        self._steps = {step: self._look_up(step) for step in chosen}
        self.missing = {
            step: lacking
            for step, state in self._steps.items()
            if (lacking := [metric for metric in wanted if metric.name not in state.values])
        }
        to_read = sum(run.activations(step, self.probe, self.layer).nbytes for step in self.missing)
        self._compiled = to_read >= _COMPILE_FROM_BYTES

    def _look_up(self, step: int) -> _StepState:
        run, sampled = self.run, None if self._rows is None else len(self._rows)
        content = run.activations(step, self.probe, self.layer).digest, run.head_digest(step, self.layer)
        state = _StepState(result_cache.cache_key("metrics", content, sampled))
        state.values = (self._cache and result_cache.load(state.key)) or {}
        no_head = run.why_no_head(step, self.layer)
        for metric in self.wanted:
            if not run.is_finite(step, self.probe, self.layer):
                state.values[metric.name] = "the activations hold NaN or infinity, so training diverged"
            elif no_head and metric.needs & {"head", "output_squares"}:
                state.values[metric.name] = no_head
        return state

    def scan(self, step: int) -> StepScan:
        needs = {need for metric in self.missing[step] for need in metric.needs}
        return StepScan(self.run, step, self.probe, self.layer, needs, self._rows, self._compiled)

    def evaluate(self, scan: StepScan, totals: Totals) -> Values:
        summary = StepSummary(scan, totals)
        values: Values = {}
        for metric in self.missing[scan.step]:
            try:
                with np.errstate(all="ignore"):
                    value = float(metric.compute(summary))
                values[metric.name] = value if np.isfinite(value) else "the result is not a finite number"
            except Absent as reason:
                values[metric.name] = str(reason)
        return values

    def record(self, step: int, outcome: Values | DamagedRunError) -> None:
        state = self._steps[step]
        if isinstance(outcome, DamagedRunError):
            state.damage = str(outcome)
            return
        state.values |= outcome
        if self._cache:
            result_cache.save(state.key, state.values)

    def table(self) -> pd.DataFrame:
        import pandas as pd

        names = [metric.name for metric in self.wanted]
        whole = {step: state.values for step, state in self._steps.items() if not state.damage}
        numbers = [[np.nan if isinstance(row[name], str) else row[name] for name in names] for row in whole.values()]
        table = pd.DataFrame(numbers, pd.Index(list(whole), dtype=np.int64, name="step"), names, dtype=float)
        damaged = {step: state.damage for step, state in self._steps.items() if state.damage}
        notes = [*damaged.values(), *_absence_notes(whole, names)]
        probe = self.run.probes[self.probe]
        if probe.role_assumed:
            notes.append(f"Probe {probe.name!r} was given no role, and is taken to be {probe.role} data.")
        table.attrs = {"probe": self.probe, "layer": self.layer, "notes": notes, "damaged": list(damaged)}
        return table


def _compute(plan: MetricPlan) -> Iterator[tuple[int, Values | DamagedRunError]]:
    """Each missing step's values, in order. Threads share out the steps, and the parts of a large step."""

    def work(task: tuple[StepScan, list[int]]) -> tuple[StepScan, Totals | Values | DamagedRunError]:
        scan, part = task
        try:
            totals = scan.read(part)
            return scan, plan.evaluate(scan, totals) if len(scan.parts) == 1 else totals
        except DamagedRunError as damage:
            return scan, damage

    def checked(result: Totals | Values | DamagedRunError) -> Totals:
        if isinstance(result, DamagedRunError):
            raise result
        assert isinstance(result, Totals)
        return result

    tasks = ((scan, part) for scan in map(plan.scan, plan.missing) for part in scan.parts)
    for scan, results in groupby(parallel_map(work, tasks), key=lambda result: result[0]):
        try:
            if len(scan.parts) == 1:
                outcome = next(results)[1]
                assert not isinstance(outcome, Totals)
            else:
                outcome = plan.evaluate(scan, merge_all(checked(result) for _, result in results))
        except DamagedRunError as damage:
            outcome = damage
        yield scan.step, outcome


def _absence_notes(rows: dict[int, Values], names: list[str]) -> list[str]:
    absent: dict[tuple[str, str], list[int]] = defaultdict(list)
    for step, values in rows.items():
        for name in names:
            if isinstance(reason := values[name], str):
                absent[name, reason].append(step)
    alike: dict[tuple[str, tuple[int, ...]], list[str]] = defaultdict(list)
    for (name, reason), steps in absent.items():
        alike[reason, tuple(steps)].append(name)
    notes = []
    for (reason, where), group in alike.items():
        listed = ", ".join(map(str, where[:5])) + (f" and {len(where) - 5} more" if len(where) > 5 else "")
        at = "" if len(where) == len(rows) else f" at step{'s' * (len(where) > 1)} {listed}"
        notes.append(f"No {'metrics' if len(group) == len(names) > 1 else ', '.join(group)}{at}: {reason}.")
    return notes
