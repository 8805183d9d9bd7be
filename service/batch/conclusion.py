"""A run's metrics, correlations and verdict, from the same functions as the single commands, as tidy rows."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

import msgspec
import pandas as pd

from ...analyze.correlation.api import correlate, default_target
from ...analyze.curves.signals import signal_name
from ...analyze.measure.api import metrics
from ...analyze.ranking.standing import standing
from ...analyze.verdict.question import Question
from ...common.errors import InputError
from ...store import Run
from .job import BatchJob
from .outcome import Outcome, Row, Summary, cell

_SKETCH_POINTS = 40


def conclusion(job: BatchJob, run: Run, digest: str) -> Outcome:
    table = metrics(run, None if job.all_metrics else list(job.metrics), skip_damaged=True, **job.probe_layer)
    summary = Summary(job.key(digest), digest, len(run.steps))
    _take_notes(summary, table.attrs["notes"], table.attrs["damaged"])
    measured = table.dropna(axis="columns", how="all")
    names = [str(name) for name in measured]
    rows = [*_by_step("metric", measured), *_by_step("series", run.scalars().reindex(run.steps))]
    with _reporting(summary):
        rows += _correlations(job, run, names, summary)
    with _reporting(summary):
        rows += _verdict(job, run, names, summary)
    return Outcome(summary, msgspec.msgpack.encode(rows))


@contextmanager
def _reporting(summary: Summary) -> Iterator[None]:
    """A run that allows no correlation or no verdict still has its other results."""
    try:
        yield
    except InputError as error:
        summary.problems.append(str(error))


def _take_notes(summary: Summary, notes: Iterable[str], damaged: Collection[int]) -> None:
    summary.notes = list(dict.fromkeys([*summary.notes, *notes]))
    if damaged and not summary.damaged:
        summary.damaged = True
        summary.problems.append(f"It is damaged at step {min(damaged)}: `penult verify` names every such step.")


def _by_step(kind: str, table: pd.DataFrame) -> Iterator[Row]:
    steps = table.index.tolist()
    for name, values in zip(table.columns, table.to_numpy(float).T.tolist(), strict=True):
        yield from ((kind, name, None, step, x, None) for step, x in zip(steps, values, strict=True) if x == x)


def _correlations(job: BatchJob, run: Run, measured: list[str], summary: Summary) -> list[Row]:
    try:
        against = job.against or default_target(run)
    except InputError as reason:
        summary.notes.append(f"No correlations. {reason}")
        return []
    scores = (f"series:{name}" for name, about in run.series_info.items() if about.kind and about.role != "test")
    signals = [*(f"metric:{name}" for name in measured), *scores]
    others = [name for name in signals if signal_name(run, name) != signal_name(run, against)]
    table = correlate(run, against, others, **job.probe_layer)
    _take_notes(summary, table.attrs["notes"], table.attrs["damaged"])
    return [
        row
        for signal, *values in table.itertuples(name=None)
        for statistic, value in zip(["against", *table.columns], [against, *values], strict=True)
        for row in cell("correlation", signal, statistic, value)
    ]


def _verdict(job: BatchJob, run: Run, measured: list[str], summary: Summary) -> list[Row]:
    # Runs are compared on all rows of their default probe and layer, which other metrics would have to read again.
    signals = [] if any(job.probe_layer.values()) else [f"metric:{name}" for name in measured]
    found = standing(run, Question(**job.choice), signals)
    verdict = found.verdict
    _take_notes(summary, verdict.notes, verdict.damaged)
    steps = list(verdict.curve)
    shown = {*steps[:: len(steps) // _SKETCH_POINTS + 1], *steps[-1:], verdict.step}
    summary.verdict, summary.summary = verdict.row(), verdict.summary
    summary.curve = [point for point in verdict.curve.items() if point[0] in shown]
    summary.standing = msgspec.msgpack.encode(found)
    return [row for name, value in summary.verdict.items() for row in cell("verdict", name, None, value)]
