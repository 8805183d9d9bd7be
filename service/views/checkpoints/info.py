"""What a run holds."""

import msgspec
import numpy as np

from ....analyze.embedding import METHODS
from ....store import HELD_OUT_ROLES, Run, overview
from ..plain import Data, Progress
from ..registry import view
from ..report_scope import ReportScope
from ..samples.table import has_classes, is_scored
from ..samples.trajectory import SLOW_FRAMES
from ..steps import MAX_STEPS
from .transfer import is_encoder

_MOST_SERIES_POINTS = 2_000  # beside those at the run's own steps
_ROLES = ("train", *HELD_OUT_ROLES)


@view(lane="light", in_report=lambda scope: [{}])
def info(run: Run, progress: Progress) -> Data:
    """Steps, probes, layers, series such as the losses, and provenance."""
    facts = overview(run)
    for probe in facts["probes"]:
        probe["layers"] = [layer for layer in run.layers if run.steps_with(probe["name"], layer)]
        probe |= {"has_classes": has_classes(run, probe["name"]), "is_scored": is_scored(run, probe["name"])}
    methods = [
        {name: getattr(method, name) for name in ("name", "title", "summary", "needs_labels")}
        | {"is_quick": method.streams, "frames": MAX_STEPS if method.streams else SLOW_FRAMES}
        for method in METHODS.values()
    ]
    return facts | {
        "probes": [probe for probe in facts["probes"] if probe["layers"]],
        "default_probe": run.probe_name() if run.probes else None,
        "default_layer": run.layer_name() if run.layers else None,
        "is_encoder": is_encoder(run),
        "step_info": [msgspec.to_builtins(run.step_info(step)) for step in run.steps],
        "series": [_series(run, name) for name in main_series_first(run)],
        "methods": methods,
        "most_frames": MAX_STEPS,
    }


def main_series_first(run: Run) -> list[str]:
    def place(name: str) -> tuple[int, bool, bool, int]:
        about = run.series_info[name]
        role = _ROLES.index(about.role) if about.role in _ROLES else len(_ROLES)
        return role, not about.is_whole, not about.monitored, len(name)

    return sorted(run.series_info, key=place)


def _series(run: Run, name: str) -> Data:
    from ....analyze.curves.signals import series_signal

    about, whole = run.series_info[name], run.series(name)
    shown = whole[_extremes(whole.to_numpy(float)) | whole.index.isin(run.steps)]
    origin = "logged during training" if about.origin == "logged" else "computed on the probe's rows"
    data = "perturbed training" if about.role == "perturbed" else about.role
    return {
        "name": series_signal(name),
        "series": name,
        "role": about.role,
        "kind": about.kind,
        "origin": about.origin,
        "description": f"The {about.kind} on {data} data, {origin}." if about.kind and data else f"A value {origin}.",
        "better": about.direction,
        "is_thinned": len(shown) < len(whole),
        "steps": shown.index.tolist(),
        "values": shown.tolist(),
    }


def _extremes(values: np.ndarray) -> np.ndarray:
    """Marks both ends, and in each stretch the lowest value, the highest, and a gap: all that a chart would show."""
    is_kept = np.full(len(values), len(values) <= _MOST_SERIES_POINTS)
    for places in np.array_split(np.arange(len(values)), _MOST_SERIES_POINTS // 2) if not is_kept.all() else ():
        stretch = np.ma.masked_invalid(values[places])
        is_kept[
            places[[stretch.argmin(), stretch.argmax(), np.isfinite(values[places]).argmin() or stretch.argmin()]]
        ] = True
    is_kept[[0, -1]] = True
    return is_kept


def _series_in_report(scope: ReportScope) -> list[Data]:
    return [{}] * any(len(scope.run.series_values(name)) > _MOST_SERIES_POINTS for name in scope.run.series_info)


@view(lane="light", is_table=True, in_report=_series_in_report)
def series(run: Run, progress: Progress) -> Data:
    """Every value of every series. `info` thins long ones to their highs and lows."""
    values = ((name, each) for name in run.series_info for each in sorted(run.series_values(name).items()))
    return {"rows": [{"series": name, "step": step, "value": value} for name, (step, value) in values]}
