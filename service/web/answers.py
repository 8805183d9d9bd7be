"""What a worker process does with a query."""

import os
import traceback
from dataclasses import replace

from ... import analyze
from ...common.errors import PenultError
from ...common.text import to_csv, to_json
from ...store import Run, RunNotFoundError
from ..viewer.naming import explain
from ..views.plain import Progress
from ..views.registry import all_views
from .catalogue import open_served
from .downloads import file_name
from .messages import Answer, Query

_NICENESS = 5  # the server's own answers come first


def load_analyses() -> None:
    """Imports what most first queries need."""
    all_views()
    _ = analyze.best_step, analyze.metrics


def answer_query(query: Query, progress: Progress) -> Answer:
    if hasattr(os, "nice"):
        os.nice(max(0, _NICENESS - os.nice(0)))
    runs: list[Run] = []
    try:
        runs += [open_served(name, address) for name, address in query.runs.items()]
        answer = _compute(query, runs, progress)
    except (PenultError, OSError) as error:
        answer = Answer.failure(404 if isinstance(error, RunNotFoundError) else 422, explain(error, query.runs))
    except Exception as error:
        traceback.print_exc()
        answer = Answer.failure(500, f"The job failed with {type(error).__name__}: see the server's log.")
    return replace(answer, is_partial=any(run.met_damage for run in runs))


def _compute(query: Query, runs: list[Run], progress: Progress) -> Answer:
    view, options = all_views()[query.view], dict(query.options)
    as_csv = view.is_table and options.pop("format") == "csv"
    with runs[0].keeping_chunks():
        found = view.answer(runs, progress, **options)
    if as_csv:
        import pandas as pd

        name = file_name(runs, query.view, *(options.get(each) for each in ("probe", "layer", "step")))
        found = Answer(to_csv(pd.DataFrame(found["rows"], dtype=object)).encode(), filename=f"{name}.csv")
    return found if isinstance(found, Answer) else Answer(to_json(found))
