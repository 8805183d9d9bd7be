"""The views that say what a run is and what it shows: its facts, verdict, metrics and correlations."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import msgspec

from ... import analyze
from ...analyze.curves.series import kind_of, series_named
from ...analyze.curves.signals import lower_is_better
from ...analyze.embedding import METHODS
from ...analyze.measure.registry import known_metrics
from ...store import Run, overview
from ...store.tasks import CLASS_TASKS
from .limits import MAX_FRAMES, spaced
from .pictures import default_frames
from .plain import Data, Progress, records, table_data

_MOST_SERIES_POINTS = 2_000  # beside those at the run's own steps


def info(run: Run, progress: Progress) -> Data:
    facts = overview(run)
    for probe in facts["probes"]:
        probe["layers"] = [layer for layer in run.layers if run.steps_with(probe["name"], layer)]
        probe["has_classes"] = has_classes(run, probe["name"])
    methods = [
        {name: getattr(method, name) for name in ("name", "title", "summary", "needs_labels")}
        | {"frames": default_frames(run, method.name)}
        for method in METHODS.values()
    ]
    return facts | {
        "version": run.digest,
        "probes": [probe for probe in facts["probes"] if probe["layers"]],
        "default_probe": run.probe_name() if run.probes else None,
        "default_layer": run.layer_name() if run.layers else None,
        "step_info": [msgspec.to_builtins(run.step_info(step)) for step in run.steps],
        "series": [_series(run, name) for name in _plainest_first(run)],
        "can_correlate": bool(series_named(run, "test", "loss") or series_named(run, "validation", "loss")),
        "methods": methods,
        "most_frames": MAX_FRAMES,
    }


def has_classes(run: Run, probe: str) -> bool:
    return bool(run.probes[probe].labels and run.probes[probe].task in CLASS_TASKS)


def _plainest_first(run: Run) -> list[str]:
    scores = (
        series_named(run, role, kind) for kind in ("loss", "accuracy") for role in ("train", "validation", "test")
    )
    return list(dict.fromkeys([*(name for names in scores for name in names), *run.series_info]))


def _series(run: Run, name: str) -> Data:
    about, series, kind = run.series_info[name], run.series(name), kind_of(name)
    series = series[series.index.isin([*spaced(series.index.tolist(), _MOST_SERIES_POINTS), *run.steps])]
    origin = "logged during training" if about.origin == "logged" else "computed on the probe's rows"
    data = "perturbed training" if about.role == "perturbed" else about.role
    return {
        "name": name,
        "role": about.role,
        "kind": kind,
        "origin": about.origin,
        "description": f"The {kind} on {data} data, {origin}." if kind and data else f"A value {origin}.",
        "better": {True: "lower", False: "higher", None: None}[lower_is_better(run, name)],
        "steps": series.index.tolist(),
        "values": series.tolist(),
    }


def verdict(run: Run, progress: Progress, **options: Any) -> Data:
    return asdict(analyze.best_step(run, progress=progress, **options))


def metrics(run: Run, progress: Progress, names: Sequence[str] | None = None, **choice: Any) -> Data:
    table = analyze.metrics(run, names, skip_damaged=True, progress=progress, **choice)
    known = known_metrics()
    signals = {name: {"description": known[name].description, "better": known[name].better} for name in table.columns}
    return table_data(table) | {"signals": signals}


def correlations(run: Run, progress: Progress, against: str | None = None, **choice: Any) -> Data:
    return table_data(analyze.correlate(run, against, progress=progress, **choice))


def comparison(runs: Sequence[Run], progress: Progress, **options: Any) -> Data:
    found = analyze.compare(runs, progress=progress, **options)
    descriptions = {name: metric.description for name, metric in known_metrics().items()}
    # The ranking calls each run by as much of the end of its name as tells it apart.
    names = {f"/{run.name}".replace("\\", "/"): run.name for run in sorted(runs, key=lambda run: len(run.name))}
    ranking = found.ranking.rename(lambda end: next((names[n] for n in names if n.endswith(f"/{end}")), end))
    tables = {"ranking": records(ranking), "agreement": records(found.agreement)}
    return vars(found) | tables | {"descriptions": descriptions}
