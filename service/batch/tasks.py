"""What workers run. Each task reads the store itself, and returns only cache entries, sums or finished files."""

import copy
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Concatenate, NamedTuple, ParamSpec, TypeVar

from ...analyze.cache import carrying
from ...analyze.measure.api import MetricPlan
from ...analyze.measure.registry import find_metrics
from ...analyze.measure.scan import Totals, merge_all
from ...common.errors import InputError, PenultError
from ...store import DamagedRunError, RunNotFoundError
from ..viewer.naming import explain
from .job import Entries, Job, Target
from .outcome import Outcome
from .splitting import Piece, content_of, is_one_task, split

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

EMBEDDING_FORMATS = ("png", "npz")


@dataclass
class Failure:
    """Returned, not raised: Dask would log an error's traceback, and the client might fail to unpickle it."""

    reason: str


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


def _plan(target: Target, piece: Piece | None = None, cache: bool = True) -> MetricPlan:
    names = [name for name in target.job.metrics if not piece or name in piece.metrics]
    steps = piece.steps if piece else None
    return MetricPlan(target.open(), find_metrics(names), steps=steps, cache=cache, **target.job.probe_layer)


def _read_ahead(job: Job, plan: MetricPlan, piece: Piece) -> None:
    from ...analyze.verdict.api import read_ahead

    read_ahead(plan.run, piece.steps, using=job.using, objective=job.objective)


@task
def begin(target: Target, known: Entries) -> Progress:
    """Find what the run lacks. If that is one task's worth, do it at once."""
    if is_one_task(target.open(), target.job.task_bytes):
        return _conclude(target, known)
    with carrying(known) as found:
        pieces = split(_plan(target), target.job.task_bytes)
    if len(pieces) > 1 or (pieces and pieces[0].blocks):
        return Progress(found, pieces)
    return _conclude(target, known | found)


@task
def measure(target: Target, piece: Piece) -> Entries:
    with carrying({}) as found:
        plan = _plan(target, piece)
        with plan.run.container.keeping_chunks():
            for step, values in plan.compute():
                plan.record(step, values)  # damage is not cached, so the conclusion meets it again and reports it
            _read_ahead(target.job, plan, piece)
    return found


def _plan_of_blocks(target: Target, piece: Piece) -> MetricPlan:
    """Without this worker's own cache, which could make it gather other sums than the rest."""
    plan = _plan(target, piece, cache=False)
    if piece.steps[0] not in plan.missing or content_of(plan.scan(piece.steps[0])) != piece.content:
        raise InputError(f"Step {piece.steps[0]} was replaced while it was read: repeat the command.")
    return plan


@task
def read_block(target: Target, piece: Piece, block: slice) -> Totals | None:
    """None for a damaged block."""
    scan = _plan_of_blocks(target, piece).scan(piece.steps[0])
    try:
        return merge_all(map(scan.read, scan.parts[block]))
    except DamagedRunError:
        return None


@task
def merge_blocks(target: Target, piece: Piece, *blocks: Totals | Failure | None) -> Entries | Failure:
    whole = [block for block in blocks if isinstance(block, Totals)]
    if len(whole) < len(blocks):
        return next((block for block in blocks if isinstance(block, Failure)), {})
    plan, step = _plan_of_blocks(target, piece), piece.steps[0]
    with carrying({}) as found:
        try:
            # Merging works in place, and Dask may need a block again if this task is repeated.
            values = plan.evaluate(plan.scan(step), merge_all(map(copy.deepcopy, whole)))
        except DamagedRunError:  # of the head
            return {}
        _plan(target, piece).record(step, values)
        _read_ahead(target.job, plan, piece)
    return found


def _conclude(target: Target, known: Entries) -> Progress:
    from .conclusion import conclusion

    run = target.open()
    with carrying(known) as used, run.container.keeping_chunks():
        return Progress(used, [], conclusion(target.job, run))


@task
def conclude(target: Target, known: Entries) -> Progress:
    """Whatever `known` lacks is computed here, so a run that grew meanwhile comes out right too."""
    return _conclude(target, known)


@task
def embed(target: Target, method: str, step: int | None) -> list[bytes]:
    """The picture and the coordinates."""
    from ...analyze.embedding import embed
    from ..figures.files import encode_embedding

    embedding = embed(target.open(), method, step, **target.job.probe_layer)
    return [encode_embedding(embedding, format) for format in EMBEDDING_FORMATS]


@task
def report(target: Target, known: Entries) -> list[bytes]:
    from ..viewer.report import report_html

    with carrying(known):
        return [report_html({target.name: target.open()}).encode()]
