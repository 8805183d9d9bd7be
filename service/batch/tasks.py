"""What workers run. Each task reads the store itself, and returns only cache entries or finished files."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Concatenate, NamedTuple, ParamSpec, TypeVar

import msgspec

from ...analyze.cache import carrying
from ...analyze.measure.api import MetricPlan, metrics
from ...analyze.measure.registry import find_metrics
from ...common.errors import InputError, PenultError
from ...common.text import to_csv
from ...store import Run, RunNotFoundError
from ...store.tasks import is_text
from ..viewer.naming import explain
from .job import Entries, Target
from .outcome import Outcome

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

EMBEDDING_FORMATS = ("png", "npz")
AUDITS = ("samples", "duplicates", "classes", "slices")
# However small, a step costs some milliseconds. But each task also looks through all of its run's steps.
_STEPS_A_TASK, _TASKS_FOR_SMALL_STEPS = 64, 256


@dataclass
class Failure:
    """Returned, not raised: Dask would log an error's traceback, and the client might fail to unpickle it."""

    reason: str


class Piece(NamedTuple):
    steps: list[int]
    metrics: set[str]


class Progress(NamedTuple):
    entries: Entries
    pieces: list[Piece]  # still to do
    outcome: Outcome | None = None


def reason_for(error: Exception, target: Target) -> str:
    if isinstance(error, MemoryError):
        return "There is not enough memory: use fewer workers, fewer metrics or --max-rows."
    reason = explain(error, {target.name: target.address})
    if isinstance(error, RunNotFoundError):
        reason += " Every worker must see it at the same address."
    elif not isinstance(error, PenultError | OSError):
        place = traceback.extract_tb(error.__traceback__)[-1]
        reason = f"Failed at {Path(place.filename).name}:{place.lineno} with {type(error).__name__}: {reason}"
    return reason


def task(
    function: Callable[Concatenate[Target, Arguments], Result],
) -> Callable[Concatenate[Target, Arguments], Result | Failure]:
    @wraps(function)
    def guarded(target: Target, /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Result | Failure:
        try:
            with target.job.running():
                return function(target, *arguments, **options)
        except Exception as error:
            return Failure(reason_for(error, target))

    return guarded


def _to_keep(run: Run, entries: Entries) -> Entries:
    """They are saved beside the results. So where rows are tokens, no array may be among them: it could be the text."""

    def holds_array(body: bytes) -> bool:
        arrays: list[int] = []
        msgspec.msgpack.decode(body, ext_hook=lambda code, data: arrays.append(code))
        return bool(arrays)

    has_text = any(map(is_text, run.probes.values()))
    return {key: body for key, body in entries.items() if not (has_text and holds_array(body))}


def split(plan: MetricPlan, task_bytes: int) -> list[Piece]:
    """What a run lacks, cut into tasks of whole steps."""
    most_steps = max(_STEPS_A_TASK, len(plan.missing) // _TASKS_FOR_SMALL_STEPS)
    pieces: list[Piece] = []
    room = 0
    for step, lacking in plan.missing.items():
        size = plan.run.activations(step, plan.probe, plan.layer).nbytes
        if size > room or len(pieces[-1].steps) == most_steps:
            pieces.append(Piece([], set()))
            room = task_bytes
        pieces[-1].steps.append(step)
        pieces[-1].metrics.update(metric.name for metric in lacking)
        room -= size
    return pieces


@task
def begin(target: Target, known: Entries) -> Progress | Failure:
    """Find what the run lacks. If that is one task's worth, do it at once."""
    job, run = target.job, target.for_totals()
    if len(run.steps) > _STEPS_A_TASK or run.nbytes > job.task_bytes:
        with carrying(known) as found:
            wanted = None if job.all_metrics else find_metrics(job.metrics)
            pieces = split(MetricPlan(run, wanted, **job.probe_layer), job.task_bytes)
        if len(pieces) > 1:
            return Progress(_to_keep(run, found), pieces)
    return conclude(target, known)


@task
def measure(target: Target, piece: Piece) -> Entries:
    from ...analyze.verdict.api import read_ahead

    job, run = target.job, target.for_totals()
    with carrying({}) as found, run.keeping_chunks():
        names = [name for name in job.metrics if name in piece.metrics]
        # Damage is not cached, so the conclusion meets it again and reports it.
        metrics(run, names, steps=piece.steps, skip_damaged=True, **job.probe_layer)
        if job.choice.keys() <= {"using", "objective"}:
            read_ahead(run, piece.steps, **job.choice)
    return _to_keep(run, found)


@task
def conclude(target: Target, known: Entries) -> Progress:
    """Whatever `known` lacks is computed here, so a run that grew meanwhile comes out right too."""
    from .conclusion import conclusion

    run = target.for_totals()
    with carrying(known) as used, run.keeping_chunks():
        outcome = conclusion(target.job, run, target.whole().digest)
    return Progress(_to_keep(run, used), [], outcome)


@task
def embed(target: Target, method: str, step: int | None) -> list[bytes]:
    """The picture and the coordinates."""
    from ...analyze.embedding import embed
    from ..figures.files import encode_embedding

    embedding = embed(target.shared(), method, step, **target.job.probe_layer)
    return [encode_embedding(embedding, format) for format in EMBEDDING_FORMATS]


@task
def audit(target: Target, name: str, step: int | None) -> list[bytes]:
    """The table that the command of this name prints as CSV."""
    from ... import analyze

    job, run = target.job, target.shared()
    if run.hidden_texts:
        raise InputError("Its rows are tokens, whose labels spell the text: --keep-ids hands them on.")
    if name == "duplicates":
        table = analyze.duplicates(run, layer=job.layer)
    else:
        of_probe = {"samples": analyze.samples, "classes": analyze.class_summary, "slices": analyze.slices}
        table = of_probe[name](run, job.probe, step=step)
    if any(probe.ids_replaced for probe in run.probes.values()):  # so that none is taken for a real id
        table.columns = table.columns.str.replace(r"^(other_)?sample_id", r"\1substitute_id", regex=True)
    return [to_csv(table).encode()]


@task
def report(target: Target, known: Entries) -> list[bytes]:
    from ..viewer.report import report_html

    with carrying(known):
        return [report_html({target.name: target.whole()}, **target.job.choice, **target.job.keep).encode()]
