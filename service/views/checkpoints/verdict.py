"""Which checkpoint to keep, and which run."""

from collections.abc import Sequence
from dataclasses import asdict

from .... import analyze
from ....store import Run
from ..parameters import Objective, Using
from ..plain import Data, Progress, records
from ..registry import view


@view(is_totals=True)
def verdict(run: Run, progress: Progress, using: Using = "auto", objective: Objective = "loss") -> Data:
    """Which checkpoint to keep, the state of the run, and how far to trust that."""
    return asdict(analyze.best_step(run, using=using, objective=objective, progress=progress))


@view(is_totals=True)
def comparison(runs: Sequence[Run], progress: Progress, using: Using = "auto", objective: Objective = "loss") -> Data:
    """Two or more runs ranked, each at its own best step."""
    found = analyze.compare(runs, using=using, objective=objective, progress=progress)
    descriptions = {name: metric.description for name, metric in analyze.known_metrics().items()}
    # The ranking calls each run by as much of the end of its name as tells it apart.
    names = {f"/{run.name}".replace("\\", "/"): run.name for run in sorted(runs, key=lambda run: len(run.name))}
    ranking = found.ranking.rename(lambda end: next((names[n] for n in names if n.endswith(f"/{end}")), end))
    tables = {"ranking": records(ranking), "agreement": records(found.agreement)}
    return vars(found) | tables | {"descriptions": descriptions}
