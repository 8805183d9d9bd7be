"""What a run holds."""

import msgspec

from ....analyze.embedding import METHODS
from ....store import Run, overview
from ..plain import Data, Progress
from ..registry import view
from ..samples.predictions import has_classes
from ..samples.trajectory import MAX_FRAMES, default_frames
from ..steps import spaced

_MOST_SERIES_POINTS = 2_000  # beside those at the run's own steps


@view(lane="light", in_report=lambda scope: [{}])
def info(run: Run, progress: Progress) -> Data:
    """Steps, probes, layers, series such as the losses, and provenance."""
    from ....analyze.curves.series import series_named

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


def _plainest_first(run: Run) -> list[str]:
    from ....analyze.curves.series import series_named

    scores = (
        series_named(run, role, kind) for kind in ("loss", "accuracy") for role in ("train", "validation", "test")
    )
    return list(dict.fromkeys([*(name for names in scores for name in names), *run.series_info]))


def _series(run: Run, name: str) -> Data:
    from ....analyze.curves.series import kind_of
    from ....analyze.curves.signals import lower_is_better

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
