"""The rows of a probe, placed in a plane at each step."""

import math
from collections.abc import Iterator
from typing import Annotated

import numpy as np
from msgspec import Meta

from .... import analyze
from ....analyze.embedding import Embedding
from ....analyze.embedding.registry import find_method
from ....analyze.embedding.source import StepMatrices
from ....common.errors import InputError
from ....store import MAX_STEP, Run, sample_rows
from ..parameters import QUICK_METHODS, Layer, Method, Probe
from ..plain import Data, Progress, on_grid, part_of
from ..registry import view
from ..report_scope import ReportScope
from ..steps import at_each_step, spaced
from .predictions import has_classes, head_shape, predictions

MAX_FRAMES = 200
SHOWN_ROWS = 5_000
_SLOW_FRAMES = 6  # by default, for a method that is not quick
_FRAME_GRID = 999
_MULTIPLICATIONS = 2**40  # for the predictions of all frames
_LARGEST_EXACT = 2**53  # in JavaScript
_POINTS_IN_REPORT = 1_000_000  # in all frames of the quick methods, at 6 to 8 bytes each
_MOST_RUNS_FOR_TSNE = 4

Frames = Annotated[int | None, Meta(description="The most steps to embed.", ge=2, le=MAX_FRAMES)]
FurtherStep = Annotated[int | None, Meta(description="A further step to embed.", ge=-MAX_STEP, le=MAX_STEP)]


@view(in_report=ReportScope.each_layer)
def samples(run: Run, progress: Progress, probe: Probe = None, layer: Layer = None) -> Data:
    """The id and label of each row that `trajectory` places."""
    shown = StepMatrices(run, probe, layer, None, SHOWN_ROWS, is_sequence=True).samples
    ids = shown.sample_ids
    is_one_value = shown.labels is not None or head_shape(run)[0] == 1
    return {
        "kind": "classes" if shown.classes is not None else "targets" if is_one_value else None,
        "ids": ids.astype(str) if ids.dtype.kind == "i" and np.abs(ids).max() > _LARGEST_EXACT else ids,
        "positions": shown.positions,
        "labels": shown.labels,
        "class_names": shown.class_names,
    }


def default_frames(run: Run, method: str) -> int:
    if method not in QUICK_METHODS:
        return _SLOW_FRAMES
    return min(MAX_FRAMES, max(_SLOW_FRAMES, _MULTIPLICATIONS // (SHOWN_ROWS * math.prod(head_shape(run)) + 1)))


def _in_report(scope: ReportScope) -> Iterator[Data]:
    default = ["pca", "tsne"] if scope.runs <= _MOST_RUNS_FOR_TSNE else ["pca"]
    methods = [find_method(name) for name in dict.fromkeys(default if scope.methods is None else scope.methods)]
    run, quick = scope.run, sum(method.name in QUICK_METHODS for method in methods)
    for choice in scope.layers:
        probe = choice["probe"]
        for method in methods:
            if method.needs_labels and not has_classes(run, probe):
                continue
            if method.name in QUICK_METHODS:
                weight = 1 if has_classes(run, probe) or not head_shape(run)[0] else 2  # a value and an error a point
                points = scope.shares * quick * weight * min(run.probes[probe].rows, SHOWN_ROWS)
                frames = max(2, min(default_frames(run, method.name), _POINTS_IN_REPORT // points))
            elif scope.methods is not None or choice["layer"] == scope.layers[0]["layer"]:
                frames = max(3, min(_SLOW_FRAMES, 2 * _SLOW_FRAMES // scope.shares))
            else:
                continue
            shown = {"frames": scope.frames or frames, "step": scope.kept_step}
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
) -> Data:
    """Aligned frames with predictions, rounded for display: a coordinate is `centre + scale * x`."""
    probe = run.probe_name(probe)
    steps = spaced(run.steps_with(probe, layer), frames or default_frames(run, method), step)
    rows = sample_rows(run.probes[probe].rows, SHOWN_ROWS)
    whole, damage = at_each_step(lambda step: predictions(run, step, probe, rows), steps, part_of(progress, 0, 10))
    if damage and not whole:
        raise InputError(damage[0])
    # Scoring a linear picture takes longer than making it, and its share of the variance says as much.
    embedded = analyze.trajectory(
        run,
        method,
        whole,
        probe=probe,
        layer=layer,
        max_rows=SHOWN_ROWS,
        quality=method not in QUICK_METHODS,
        progress=lambda done, total: progress(total + 9 * done, 10 * total),
    )
    return {
        "method": method,
        "frames": [_frame(frame) | whole[each] for each, frame in zip(embedded.steps, embedded.frames, strict=True)],
        "notes": [*embedded.notes, *damage],
    }


def _frame(frame: Embedding) -> Data:
    shares = frame.parameters.get("explained_variance")
    return {
        "step": frame.step,
        "recall": frame.quality and frame.quality.recall,
        "variance": sum(shares) * frame.parameters.get("strength_kept", 1)
        if shares and frame.method == "pca"
        else None,
        **on_grid(frame.coords, _FRAME_GRID),
    }
