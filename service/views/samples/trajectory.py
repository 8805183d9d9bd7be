"""The rows of a probe, placed in a plane at each step."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Annotated

import numpy as np
from msgspec import Meta

from .... import analyze
from ....analyze.curves.row_scores import row_scores
from ....analyze.embedding import Embedding, Trajectory
from ....analyze.embedding.registry import find_method
from ....common.errors import InputError
from ....store import Run, SharedRun, sample_rows
from ....store.tasks import PREDICTION
from ..parameters import SHOWN_ROWS, Layer, MaxRows, Method, Probe, is_quick
from ..plain import Data, Progress, on_grid, part_of, rounded, with_gaps
from ..registry import view
from ..report_scope import ReportScope
from ..steps import MAX_STEPS, affordable_steps, at_each_step, spaced
from .history import FurtherStep
from .table import SampleTable, has_classes

SLOW_FRAMES = 6  # by default, for a method that is not quick
_FRAME_GRID = 999
_POINTS_IN_REPORT = 1_000_000  # in all frames of the quick methods, at 5 bytes each
_POINTS_BESIDE_PREVIEWS = 600_000
_MOST_RUNS_FOR_TSNE = 4
_JOINT_FRAMES, _JOINT_ROWS = 3, 2_000  # of each probe

Frames = Annotated[int | None, Meta(description="The most steps to embed. With 1, `step` alone.", ge=1, le=MAX_STEPS)]


def _in_report(scope: ReportScope) -> Iterator[Data]:
    default = ["pca", "tsne"] if scope.runs <= _MOST_RUNS_FOR_TSNE else ["pca"]
    methods = [find_method(name) for name in dict.fromkeys(default if scope.methods is None else scope.methods)]
    run, quick = scope.run, sum(method.streams for method in methods)
    budget = _POINTS_BESIDE_PREVIEWS if scope.has_previews else _POINTS_IN_REPORT
    for choice in scope.layers:
        for method in methods:
            if method.needs_labels and not has_classes(run, choice["probe"]):
                continue
            if method.streams:
                points = scope.shares * quick * min(run.probes[choice["probe"]].rows, SHOWN_ROWS)
                frames = max(2, min(MAX_STEPS, budget // points))
            elif scope.methods is not None or choice["layer"] == scope.layers[0]["layer"]:
                frames = max(3, min(SLOW_FRAMES, 2 * SLOW_FRAMES // scope.shares))
            else:
                continue
            shown = {"frames": scope.frames or frames, "step": scope.kept_step, "predictions": False}
            yield choice | {"method": method.name} | shown


@view(in_report=_in_report)
def trajectory(
    run: Run,
    progress: Progress,
    method: Method = "pca",
    probe: Probe = None,
    layer: Layer = None,
    frames: Frames = None,
    step: FurtherStep = None,
    max_rows: MaxRows = SHOWN_ROWS,
    predictions: Annotated[bool, Meta(description="Give each frame the model's predictions.")] = True,
) -> Data:
    """Aligned frames, rounded for display: a coordinate is `centre + scale * x`."""
    table, layer = SampleTable(run, probe, max_rows, 0), run.layer_name(layer)
    probe, held = table.probe, run.steps_with(probe, layer)
    frames = frames or (affordable_steps(run, len(table.rows)) if is_quick(method) else SLOW_FRAMES)
    steps = spaced(held, frames, step) if frames > 1 else [step] if step in held else held[-1:]
    kind = table.kind if predictions else None

    def check(step: int) -> Data:
        _read(run, step, probe, layer, table.rows)
        if not kind or (scores := row_scores(run, step, probe, table.rows)) is None:
            return {}
        return {"predictions": (with_gaps if kind == "classes" else rounded)(scores[:, PREDICTION])}

    whole, damage = at_each_step(check, steps, part_of(progress, 0, 10))
    if damage and not whole:
        raise InputError(damage[0])
    # Scoring a linear picture takes longer than making it, and its share of the variance says as much.
    found = analyze.trajectory(
        run,
        method,
        whole,
        probe=probe,
        layer=layer,
        max_rows=max_rows,
        quality=not is_quick(method),
        progress=lambda done, total: progress(total + 9 * done, 10 * total),
    )
    return {
        "method": method,
        "rows": table.rows,
        "frames": [_frame(frame) | whole[step] for step, frame in zip(found.steps, found.frames, strict=True)],
        "command": _command(run, found),
        "notes": [*found.notes, *damage],
    }


def _read(run: Run, step: int, probe: str, layer: str | None, rows: np.ndarray) -> int:
    """Finds a damaged step, at which `analyze.trajectory` would stop."""
    return len(run.activations(step, probe, layer)[rows])


def _frame(frame: Embedding) -> Data:
    shares = frame.parameters.get("explained_variance") if frame.method == "pca" else None
    return {
        "step": frame.step,
        "recall": frame.quality and frame.quality.recall,
        "variance": sum(shares) * frame.parameters.get("strength_kept", 1) if shares else None,
        **on_grid(frame.coords, _FRAME_GRID),
    }


def _command(run: Run, found: Trajectory) -> str | None:
    """Each frame starts from the one before, so the command names every step. Shuffled rows have none."""
    if isinstance(run, SharedRun) and found.probe in run.hidden_texts:
        return None
    steps = ",".join(map(str, found.steps))
    options = {"method": found.method, "probe": found.probe, "layer": found.layer, "steps": steps}
    options |= {"max-rows": str(len(found.rows)), "output": f"{found.method}.csv"}
    name = f"./{run.name}" if run.name.startswith("-") else run.name
    return shlex.join(["penult", "embed", name, *(f"--{option}={value}" for option, value in options.items())])


def _together_in_report(scope: ReportScope) -> list[Data]:
    layer = scope.layers[0]["layer"] if scope.layers else None
    probes = [each["probe"] for each in scope.layers if each["layer"] == layer]
    is_wanted = len(probes) > 1 and (scope.methods is None or "pca" in scope.methods)
    return [{"layer": layer, "step": scope.kept_step, "probes": probes}] * is_wanted


@view(in_report=_together_in_report)
def probes_together(
    run: Run, progress: Progress, layer: Layer = None, step: FurtherStep = None, probes: Sequence[str] | None = None
) -> Data:
    """Frames of one PCA of several probes' rows, which shows where held-out samples lie among the training ones."""
    names = [name for name in probes or run.probes if run.steps_with(name, layer)]
    common = set(run.steps).intersection(*(run.steps_with(name, layer) for name in names))
    rows = {name: sample_rows(run.probes[name].rows, _JOINT_ROWS) for name in names}
    steps = spaced(sorted(common), _JOINT_FRAMES, step)
    whole, damage = at_each_step(
        lambda step: [_read(run, step, name, layer, rows[name]) for name in names], steps, progress
    )
    found = analyze.trajectory(run, "pca", whole, probe=names, layer=layer, max_rows=_JOINT_ROWS, quality=False)
    return {
        "probes": [{"name": name, "rows": rows[name]} for name in names],
        "frames": [*map(_frame, found.frames)],
        "notes": [*found.notes, *damage],
    }
