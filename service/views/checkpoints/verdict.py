"""Which checkpoint to keep, and which run."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Annotated

from msgspec import Meta

from .... import analyze
from ....analyze.verdict import question
from ....store import Run
from ..parameters import text
from ..plain import Data, Progress, records
from ..registry import view

Using = Annotated[question.Using, Meta(description="The data that chooses.")]
Objective = Annotated[question.Objective, Meta(description="What the checkpoint should be best at.")]
Signal = Annotated[str | None, text("One metric or series to choose by, such as vovu.")]
Maximize = Annotated[str | None, text("A series whose highest value is best.")]
Minimize = Annotated[str | None, text("A series whose lowest value is best.")]


@view(is_totals=True)
def verdict(
    run: Run,
    progress: Progress,
    using: Using = "auto",
    objective: Objective = "loss",
    signal: Signal = None,
    maximize: Maximize = None,
    minimize: Minimize = None,
) -> Data:
    """Which checkpoint to keep, the state of the run, and how far to trust that."""
    found = analyze.best_step(
        run, using=using, objective=objective, signal=signal, maximize=maximize, minimize=minimize, progress=progress
    )
    return asdict(found)


@view(is_totals=True)
def comparison(
    runs: Sequence[Run],
    progress: Progress,
    using: Using = "auto",
    objective: Objective = "loss",
    signal: Signal = None,
    maximize: Maximize = None,
    minimize: Minimize = None,
) -> Data:
    """Two or more runs ranked, each at its own best step."""
    named = {run.name: run for run in runs}
    found = analyze.compare(
        named, using=using, objective=objective, signal=signal, maximize=maximize, minimize=minimize, progress=progress
    )
    return comparison_data(found)


def comparison_data(found: "analyze.Comparison") -> Data:
    descriptions = {name: metric.description for name, metric in analyze.known_metrics().items()}
    tables = {"ranking": records(found.ranking), "agreement": records(found.agreement)}
    return vars(found) | tables | {"descriptions": descriptions}
