"""The views that place rows in a plane. Coordinates are whole numbers on a grid, which keeps a report small."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from ... import analyze
from ...analyze.blas import parallel_map
from ...analyze.embedding import Embedding
from ...analyze.embedding.source import Source
from ...store import DamagedRunError, Run, opaque_ids, sample_rows
from .limits import MAX_FRAMES, QUICK_METHODS, SHOWN_ROWS, SLOW_FRAMES, spaced
from .plain import Data, Progress
from .predictions import head_shape, predictions
from .structure import few_reasons

_FRAME_GRID, _PAIR_GRID = 999, 99  # cells on each side of the centre
_MULTIPLICATIONS = 2**40  # for the predictions of all frames
_PAIR_CLASSES, _PAIR_ROWS_A_CLASS = 10, 200
_LARGEST_EXACT = 2**53  # in JavaScript


def _on_grid(coords: np.ndarray, grid: int) -> Data:
    low, high = coords.min(axis=0).astype(float), coords.max(axis=0).astype(float)
    centre, scale = (low + high) / 2, (high - low).max() / (2 * grid) or 1.0
    x, y = np.rint((coords - centre) / scale).astype(int).T
    return {"centre": centre, "scale": scale, "x": x, "y": y}


def samples(
    run: Run,
    progress: Progress,
    probe: str | None = None,
    layer: str | None = None,
    keep_ids: bool = True,
    labelled: bool = True,
) -> Data:
    shown = Source(run, probe, layer, None, SHOWN_ROWS, is_sequence=True).samples
    ids = shown.sample_ids if keep_ids else opaque_ids(run.sample_ids(probe))[shown.rows]
    shown = shown if labelled else replace(shown, labels=None, class_names=None)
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
        return SLOW_FRAMES
    return min(MAX_FRAMES, max(SLOW_FRAMES, _MULTIPLICATIONS // (SHOWN_ROWS * math.prod(head_shape(run)) + 1)))


def trajectory(
    run: Run,
    progress: Progress,
    method: str = "pca",
    probe: str | None = None,
    layer: str | None = None,
    frames: int | None = None,
    step: int | None = None,
    labelled: bool = True,
) -> Data:
    """Evenly spaced frames, and one at `step`."""
    probe = run.probe_name(probe)
    steps = spaced(run.steps_with(probe, layer), frames or default_frames(run, method), step)
    rows = sample_rows(run.probes[probe].rows, SHOWN_ROWS)

    def predict(step: int) -> Data | DamagedRunError:
        try:
            return predictions(run, step, probe, rows) if labelled else {}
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
        "notes": [*embedded.notes, *few_reasons([*map(str, damage)])],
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


def pairs(
    run: Run,
    progress: Progress,
    step: int | None = None,
    probe: str | None = None,
    layer: str | None = None,
    classes: Sequence[str] | None = None,
) -> Data:
    every = Source(run, probe, layer, None, None, is_sequence=False).samples.required_classes("The class-pair grid")
    count = len(np.unique(every[every >= 0]))
    shown, selection = (classes, None) if classes or count <= _PAIR_CLASSES else _hardest(run, probe, every, count)
    most_rows = _PAIR_ROWS_A_CLASS * count * len(every) // np.count_nonzero(every >= 0)
    # A sample could miss a rare class that was asked for.
    grid = analyze.class_pairs(
        run, step, probe=probe, layer=layer, classes=shown, max_rows=None if shown else int(most_rows)
    )
    panels = []
    for (first, second), panel in grid.panels.items():
        kept = sample_rows(len(panel.members), 2 * _PAIR_ROWS_A_CLASS)  # one class may be far larger than the rest
        labels = every[grid.rows[panel.members[kept]]]
        panels.append({"first": first, "second": second, "labels": labels, **_on_grid(panel.coords[kept], _PAIR_GRID)})
    return {
        "step": grid.step,
        "classes": grid.shown_classes,
        "names": [grid.class_name(number) for number in grid.shown_classes],
        "selection": selection,
        "panels": panels,
        "notes": grid.notes,
    }


def _hardest(run: Run, probe: str | None, labels: np.ndarray, count: int) -> tuple[list[Any], str]:
    """The classes that the last step confuses most, then the largest. They are the same for every step's grid."""
    rows = sample_rows(len(labels), SHOWN_ROWS)
    guesses = labels[rows]
    with suppress(DamagedRunError):
        guesses = predictions(run, run.steps[-1], run.probe_name(probe), rows).get("predictions", guesses)
    sizes = Counter(labels[labels >= 0].tolist())
    outcomes = zip(labels[rows].tolist(), guesses.tolist(), strict=True)
    mistakes = Counter(tuple(sorted(pair)) for pair in outcomes if len(sizes.keys() & pair) == 2)
    ranked = [*chain(*(pair for pair, _ in mistakes.most_common())), *(label for label, _ in sizes.most_common())]
    why = "most confused at the last step" if mistakes else "largest"
    return [*dict.fromkeys(ranked)][:_PAIR_CLASSES], f"Of {count:,} classes, these are the {why}."
