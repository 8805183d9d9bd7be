"""The views that place rows in a plane. Coordinates are whole numbers on a grid, which keeps a report small."""

from typing import Any

import numpy as np

from ... import analyze
from ...analyze.embedding import Embedding
from ...analyze.embedding.source import Source
from ...analyze.threads import parallel_map
from ...store.arrays import sample_rows
from ...store.errors import DamagedRunError
from ...store.privacy import opaque_ids
from ...store.run import Run
from .limits import MAX_FRAMES, QUICK_METHODS, SHOWN_ROWS, SLOW_FRAMES, spaced
from .plain import Data, Progress
from .predictions import head_size, predictions
from .structure import few_reasons

_FRAME_GRID, _PAIR_GRID = 999, 99  # cells on each side of the centre
_MULTIPLICATIONS = 2**40  # for the predictions of all frames
_PAIR_ROWS_A_CLASS = 200
_MOST_PAIR_ROWS = 200_000
_LARGEST_EXACT = 2**53  # in JavaScript


def _on_grid(coords: np.ndarray, grid: int) -> Data:
    low, high = coords.min(axis=0).astype(float), coords.max(axis=0).astype(float)
    centre, scale = (low + high) / 2, (high - low).max() / (2 * grid) or 1.0
    x, y = np.rint((coords - centre) / scale).astype(int).T
    return {"centre": centre, "scale": scale, "x": x, "y": y}


def samples(
    run: Run, progress: Progress, probe: str | None = None, layer: str | None = None, keep_ids: bool = True
) -> Data:
    shown = Source(run, probe, layer, None, SHOWN_ROWS, is_sequence=True).samples
    ids = shown.sample_ids if keep_ids else opaque_ids(run.sample_ids(probe))[shown.rows]
    is_one_value = shown.labels is not None or (head := run.head_arrays(run.steps[-1])) and head[0].shape[0] == 1
    return {
        "kind": "classes" if shown.classes is not None else "targets" if is_one_value else None,
        "ids": ids.astype(str) if ids.dtype.kind == "i" and np.abs(ids).max() > _LARGEST_EXACT else ids,
        "positions": shown.positions,
        "labels": shown.labels,
        "class_names": shown.class_names,
    }


def default_frames(run: Run, method: str) -> int:
    if method not in QUICK_METHODS:
        return SLOW_FRAMES
    weights = head_size(run, run.steps[-1]) if run.steps and run.layers else 0
    return min(MAX_FRAMES, max(SLOW_FRAMES, _MULTIPLICATIONS // (SHOWN_ROWS * weights + 1)))


def trajectory(
    run: Run,
    progress: Progress,
    method: str = "pca",
    probe: str | None = None,
    layer: str | None = None,
    frames: int | None = None,
    step: int | None = None,
) -> Data:
    """Evenly spaced frames, and one at `step`."""
    probe = run.probe_name(probe)
    steps = spaced(run.steps_with(probe, layer), frames or default_frames(run, method), step)
    rows = sample_rows(run.probes[probe].rows, SHOWN_ROWS)

    def predict(step: int) -> Data | DamagedRunError:
        try:
            return predictions(run, step, probe, rows)
        except DamagedRunError as damage:
            return damage

    whole, damage = {}, []
    for done, (each, found) in enumerate(zip(steps, parallel_map(predict, steps), strict=True), 1):
        if isinstance(found, DamagedRunError):
            damage.append(found)
        else:
            whole[each] = found
        progress(done, 10 * len(steps))
    if damage and not whole:
        raise damage[0]
    # Scoring a linear picture takes longer than making it, and its share of the variance says as much.
    found = analyze.trajectory(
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
        "frames": [_frame(frame) | whole[each] for each, frame in zip(found.steps, found.frames, strict=True)],
        "notes": [*found.notes, *few_reasons([*map(str, damage)])],
    }


def _frame(frame: Embedding) -> Data:
    shares = frame.parameters.get("explained_variance")
    return {
        "step": frame.step,
        "recall": frame.quality and frame.quality.recall,
        "variance": sum(shares) * frame.parameters.get("strength_kept", 1)
        if shares and frame.method == "pca"
        else None,
        **_on_grid(frame.coords, _FRAME_GRID),
    }


def pairs(run: Run, progress: Progress, step: int | None = None, **choice: Any) -> Data:
    labels = Source(run, choice.get("probe"), choice.get("layer"), None, None, is_sequence=False).samples.classes
    wanted = _PAIR_ROWS_A_CLASS * (1 if labels is None else len(np.unique(labels)))
    grid = analyze.class_pairs(run, step, max_rows=min(wanted, _MOST_PAIR_ROWS), **choice)
    classes = grid.required_classes("The class-pair grid")
    panels = []
    for (first, second), panel in grid.panels.items():
        kept = sample_rows(len(panel.members), 2 * _PAIR_ROWS_A_CLASS)  # one class may be far larger than the rest
        placed = _on_grid(panel.coords[kept], _PAIR_GRID)
        panels.append({"first": first, "second": second, "labels": classes[panel.members[kept]], **placed})
    return {
        "step": grid.step,
        "classes": grid.shown_classes,
        "names": [grid.class_name(number) for number in grid.shown_classes],
        "panels": panels,
        "notes": grid.notes,
    }
