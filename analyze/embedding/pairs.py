"""The grid of PCA plots for every pair of classes, after Pandey and Kumar (2023)."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from ...common.errors import InputError
from ...common.threads import one_blas_thread
from .geometry.principal import pad_columns, principal_axes, project
from .results import ClassPairs, Panel
from .rows import Rows
from .source import Samples, StepMatrices

_DEFAULT_CLASSES, _MOST_CLASSES = 10, 32


@one_blas_thread()
def class_pairs(
    run: Any,
    step: int | None = None,
    *,
    probe: str | None = None,
    layer: str | None = None,
    labels: Any = None,
    classes: Sequence[int | str] | None = None,
    max_rows: int | None = None,
) -> ClassPairs:
    """A separate PCA of each pair of `classes` (names or numbers; by default the ten largest) and of each alone."""
    source = StepMatrices(run, probe, layer, labels, max_rows, is_sequence=False)
    samples, step = source.samples, source.single_step(step)
    row_classes = samples.required_classes("The class-pair grid")
    numbers, sizes = np.unique(row_classes[row_classes >= 0], return_counts=True)
    notes = list(source.notes)
    if classes is None:
        shown = sorted(numbers[np.argsort(-sizes, kind="stable")[:_DEFAULT_CLASSES]].tolist())
        if len(shown) < len(numbers):
            notes.append(
                f"The grid shows the {len(shown)} largest of {len(numbers):,} classes; name others to see them."
            )
    else:
        shown = _class_numbers(classes, numbers.tolist(), samples)

    rows = source.rows(step)
    rows.require_variation()
    members = np.flatnonzero(np.isin(row_classes, shown))
    data = rows.take(members)

    def panel(pair: tuple[int, int]) -> Panel:
        inside = np.isin(row_classes[members], pair)
        part = Rows(data[inside])
        axes = principal_axes(part, 2)
        coords = pad_columns(project(part, axes.vectors, axes.mean), 2).astype(np.float32)
        return Panel(members[inside], coords, coords.var(axis=0, dtype=float) / (axes.total_variance or 1))

    panels = {pair: panel(pair) for pair in combinations_with_replacement(shown, 2)}
    return ClassPairs(**vars(samples), shown_classes=shown, panels=panels, step=step, notes=notes)


def _class_numbers(wanted: Sequence[int | str], present: list[int], samples: Samples) -> list[int]:
    by_text = {str(number): number for number in present} | {samples.class_name(number): number for number in present}
    numbers = []
    for each in wanted:
        number = by_text.get(each) if isinstance(each, str) else each
        if number not in present:
            examples = ", ".join(repr(samples.class_name(number)) for number in present[:12])
            raise InputError(f"No row has the class {each!r}: choose among classes such as {examples}.")
        numbers.append(int(number))
    if not 1 <= len(set(numbers)) <= _MOST_CLASSES:
        raise InputError(f"The grid takes 1 to {_MOST_CLASSES} classes, not {len(set(numbers))}.")
    return list(dict.fromkeys(numbers))
