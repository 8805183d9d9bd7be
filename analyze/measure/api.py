"""Metrics by step: finds what the cache lacks, reads each such step once, and builds the table."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain, groupby
from typing import TYPE_CHECKING

import numpy as np

from ...common.errors import InputError, PenultError
from ...common.number_table import NumberTable
from ...common.threads import map_in_order, on_threads, one_blas_thread
from ...store import Address, DamagedRunError, Run, open_run
from .. import cache as result_cache
from ..wide_rows import keeping_products
from .absent import Absent
from .metric import Metric
from .probe_layer import ProbeLayer
from .registry import find_metrics
from .scan import StepScan
from .step_tables import cache_step_tables
from .summary import OtherStepDamaged, StepSummary

if TYPE_CHECKING:
    import pandas as pd

# A metric's value at a step, or the reason why it has none.
Values = dict[str, float | str]

# Loading numba pays only over this much work, which a server or a notebook may also reach in several jobs.
_COMPILE_FROM_BYTES = 3 * 2**29
_planned_bytes = 0
# Steps that take more memory than this are worked on one at a time.
_LARGE_STEP_BYTES = 2**28


def metrics(
    run: Run | Address,
    names: Iterable[str] | str | None = None,
    *,
    probe: str | None = None,
    layer: str | None = None,
    steps: Iterable[int] | None = None,
    max_rows: int | None = None,
    reference: int | None = None,
    skip_damaged: bool = False,
    cache: bool = True,
    progress: Callable[[int, int], None] | None = None,
) -> pd.DataFrame:
    """Metrics of the activations: a column for each, indexed by step.

    Args:
        run: A run or its address.
        names: Which metrics. By default all that apply. `known_metrics()` lists them.
        probe, layer: By default the training probe and the last hidden layer.
        steps: By default all.
        max_rows: Use a seeded sample of so many rows, the same at every step.
        reference: The step that stands for the ideal model in the layer error.
        skip_damaged: Leave a damaged step out, and list it in `attrs["damaged"]`, in place of raising.
        cache: Use and fill the result cache.
        progress: Called with the steps done and their total.

    Returns:
        The table. A value that does not apply is NaN, and `attrs["notes"]` says why.

    Example:
        >>> table = metrics("run.zarr", ["vovu", "diversity"])
        >>> table.shape, int(table["vovu"].idxmin())
        ((12, 2), 1)
    """
    wanted = None if names is None else find_metrics(names)
    plan = MetricPlan(open_run(run), wanted, probe, layer, steps, max_rows, cache, reference)
    plan.fill(skip_damaged, progress)
    return plan.table().to_pandas()


def _worth_compiling(job_bytes: int) -> bool:
    global _planned_bytes
    _planned_bytes += job_bytes
    return _planned_bytes >= _COMPILE_FROM_BYTES


class _PassingReason(str):
    """A reason that may no longer hold next time."""


@dataclass
class _StepState:
    key: str
    stored: Values  # the step's cache entry, in which each name comes with all else that its value depends on
    stored_names: dict[str, str] = field(default_factory=dict)
    values: Values = field(default_factory=dict)


class MetricPlan:
    """What is known and what is `missing`. With `wanted=None` the table has every metric that applies."""

    def __init__(
        self,
        run: Run,
        wanted: list[Metric] | None,
        probe: str | None = None,
        layer: str | None = None,
        steps: Iterable[int] | None = None,
        max_rows: int | None = None,
        cache: bool = True,
        reference: int | None = None,
    ) -> None:
        self._probe_layer = probe_layer = ProbeLayer(run, probe, layer, max_rows, reference)
        self._only_applicable = wanted is None
        if wanted is None:
            wanted = [each for each in find_metrics(None) if reference is not None or "reference" not in each.needs]
        self.run, self.wanted, self._cache = run, wanted, cache
        self.probe, self.layer = probe_layer.probe, probe_layer.layer
        self._steps = {
            step: self._look_up(step) for step in (probe_layer.steps if steps is None else sorted(set(steps)))
        }
        self.missing = {
            step: lacking
            for step, state in self._steps.items()
            if (lacking := [metric for metric in wanted if metric.name not in state.values])
        }
        self._damaged: dict[int, str] = {}
        if reference is not None and any("reference" in metric.needs for metric in chain(*self.missing.values())):
            # Damage to the reference is raised here, where it cannot be taken for damage to every other step.
            run.head(reference, self.layer)
            for _ in probe_layer.activations(reference).blocks():
                pass

    def _look_up(self, step: int) -> _StepState:
        probe_layer = self._probe_layer
        key = result_cache.cache_key("metrics", probe_layer.content(step))
        state = _StepState(key, (self._cache and result_cache.load(key)) or {})
        for metric in self.wanted:
            if reason := probe_layer.why_absent(step, metric.needs):
                state.values[metric.name] = reason
            elif self._cache and (metric.built_in or metric.version is not None):
                context = probe_layer.context(step, metric.needs)
                if not metric.built_in:
                    context += [str(metric.version), int(step)]
                name = f"{metric.name} {result_cache.cache_key(context)}" if context else metric.name
                state.stored_names[metric.name] = name
                if name in state.stored:
                    state.values[metric.name] = state.stored[name]
        return state

    @one_blas_thread()
    @keeping_products()
    def fill(self, skip_damaged: bool, progress: Callable[[int, int], None] | None, with_tables: bool = False) -> None:
        """Compute and cache what is missing. Threads share out small steps, or the parts and metrics of a large one.

        `with_tables` also caches each step's spectrum and table of units, where the pass has gathered what they need.
        """
        if not self.missing:
            return
        compiled = _worth_compiling(sum(self._probe_layer.activations(step).nbytes for step in self.missing))

        def scan(step: int) -> StepScan:
            return StepScan(self._probe_layer, step, chain(*(each.needs for each in self.missing[step])), compiled)

        largest = max(map(scan, self.missing), key=lambda each: each.working_bytes)
        is_small = largest.working_bytes < _LARGE_STEP_BYTES and len(largest.parts) < 2 * largest.threads
        together = min(largest.threads, len(self.missing)) if is_small else 1
        threads = largest.threads // together

        def measure(step: int) -> tuple[int, Values | DamagedRunError]:
            try:
                return step, _evaluate(self.missing[step], scan(step), threads, with_tables)
            except DamagedRunError as damage:
                return step, damage

        with closing(map_in_order(measure, self.missing, together)) as outcomes:
            for done, (step, outcome) in enumerate(outcomes, 1):
                if not isinstance(outcome, DamagedRunError):
                    self._record(self._steps[step], outcome)
                elif skip_damaged:
                    self._damaged[step] = str(outcome)
                else:
                    raise outcome
                if progress:
                    progress(done, len(self.missing))

    def _record(self, state: _StepState, outcome: Values) -> None:
        state.values |= outcome
        lasting = {
            state.stored_names[name]: value
            for name, value in outcome.items()
            if name in state.stored_names and not isinstance(value, _PassingReason)
        }
        if lasting:
            # Read again, since steps with equal content share an entry.
            result_cache.save(state.key, (result_cache.load(state.key) or {}) | lasting)

    def table(self) -> NumberTable:
        names = [metric.name for metric in self.wanted]
        whole = {step: state.values for step, state in self._steps.items() if step not in self._damaged}
        columns = {
            name: [math.nan if isinstance(value := row[name], str) else value for row in whole.values()]
            for name in names
        }
        found = [name for name in names if not all(map(math.isnan, columns[name]))]
        if self._only_applicable and whole:
            columns = {name: columns[name] for name in found}
        notes = [*self._damaged.values(), *_absence_notes(whole, names), *self._sampling_notes(found)]
        probe = self.run.probes[self.probe]
        if probe.role_assumed:
            notes.append(f"Probe {probe.name!r} was given no role, and is taken to be {probe.role} data.")
        attrs = {"probe": self.probe, "layer": self.layer, "notes": notes, "damaged": list(self._damaged)}
        return NumberTable("step", list(whole), columns, attrs)

    def _sampling_notes(self, names: Iterable[str]) -> list[str]:
        probe_layer, names = self._probe_layer, set(names)
        head = max(map(probe_layer.head_shape, self._steps), default=(0, probe_layer.units))
        sampled, held = defaultdict(list), probe_layer.held_count
        for metric in self.wanted:
            count = min(held, metric.most_rows(*head)) if metric.most_rows else held
            if metric.name in names and "rows" in metric.needs and count < probe_layer.count:
                sampled[count].append(metric.name)
        return [
            f"For {', '.join(group)}, a seeded sample of at most {count:,} of the {probe_layer.count:,} rows is used."
            for count, group in sampled.items()
        ]


def _evaluate(wanted: list[Metric], scan: StepScan, threads: int, with_tables: bool) -> Values:
    """The metrics of one step. Those of one module share most of their work, so they share a thread too."""
    totals = scan.totals(threads)
    summary = StepSummary(scan, totals)

    def of_group(group: list[Metric]) -> list[tuple[str, float | str]]:
        # A user's metric sees only what it declared, or it would work in some company and fail in another.
        return [
            (metric.name, _value(metric, summary if metric.built_in else StepSummary(scan, totals, metric.needs)))
            for metric in group
        ]

    groups = [[*group] for _, group in groupby(wanted, key=lambda metric: metric.compute.__module__)]
    values = dict(chain(*on_threads(of_group, groups, threads)))
    if with_tables:
        cache_step_tables(scan, summary)
    return values


def _value(metric: Metric, summary: StepSummary) -> float | str:
    try:
        with np.errstate(all="ignore"):
            value = float(metric.compute(summary))
    except OtherStepDamaged as reason:
        return _PassingReason(reason)
    except Absent as reason:
        return str(reason)
    except np.linalg.LinAlgError:
        value = math.nan
    except Exception as error:
        if metric.built_in or isinstance(error, PenultError):
            raise
        problem = f"{type(error).__name__}: {error}"
        raise InputError(f"Your metric {metric.name!r} failed at step {summary.step} with {problem}") from error
    return value if math.isfinite(value) else "the result is not a finite number"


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
