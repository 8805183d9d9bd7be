"""The grid of PCA plots for every pair of classes, after Pandey and Kumar (2023)."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from ...common.errors import InputError
from ...common.threads import on_threads, one_blas_thread
from ..cache import cached
from ..wide_rows import row_products
from .geometry.eigen import Eigenpairs, largest_of_operator
from .geometry.principal import pad_columns, principal_axes, project
from .results import ClassPairs, Panel
from .rows import Rows
from .source import Samples, StepMatrices

_DEFAULT_CLASSES, _MOST_CLASSES = 10, 32
_MOST_GRAM_ROWS, _MOST_SOLVED_WHOLE = 4_096, 320


def class_pairs(
    run: Any,
    step: int | None = None,
    *,
    probe: str | Sequence[str] | None = None,
    layer: str | None = None,
    labels: Any = None,
    classes: Sequence[int | str] | None = None,
    max_rows: int | None = None,
) -> ClassPairs:
    """A separate PCA of each pair of classes, and of each class alone.

    Args:
        run, step, probe, layer, labels, max_rows: As for `embed`.
        classes: Up to 32 names or numbers. By default the ten largest.

    Example:
        >>> class_pairs("run.zarr", classes=[3, 5, 8]).panels[3, 8].coords
    """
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

    import scipy.linalg  # noqa: F401 (now, so that its BLAS is held to one thread too)

    rows = source.rows(step)
    rows.require_variation()
    pairs = list(combinations_with_replacement(shown, 2))
    panels = cached(("class pairs", rows.digest, row_classes, pairs), lambda: _panels(rows, row_classes, pairs))
    by_pair = {pair: Panel(*panel) for pair, panel in zip(pairs, panels, strict=True)}
    return ClassPairs(**vars(samples), shown_classes=shown, panels=by_pair, step=step, notes=notes)


@one_blas_thread()
def _panels(rows: Rows, classes: np.ndarray, pairs: list[tuple[int, int]]) -> list[Panel]:
    members = np.flatnonzero(np.isin(classes, pairs))
    data = rows.take(members)
    # With few rows, one product of them serves every panel.
    gram = row_products(data) if len(data) <= min(data.shape[1], _MOST_GRAM_ROWS) else None

    def panel(pair: tuple[int, int]) -> Panel:
        inside = np.flatnonzero(np.isin(classes[members], pair))
        coords, variance = _from_rows(data[inside]) if gram is None else _from_gram(gram[np.ix_(inside, inside)])
        coords = pad_columns(coords, 2).astype(np.float32)
        return Panel(members[inside], coords, coords.var(axis=0, dtype=float) / (variance or 1))

    return on_threads(panel, pairs)


def _from_rows(data: np.ndarray) -> tuple[np.ndarray, float]:
    """The first two principal components, and the total variance."""
    if data.shape[1] > _MOST_SOLVED_WHOLE:
        rows = Rows(data)
        axes = principal_axes(rows, 2)
        return project(rows, axes.vectors, axes.mean), axes.total_variance
    centred = np.subtract(data, data[0], dtype=np.float64)
    centred -= centred.mean(axis=0)
    scatter = centred.T @ centred
    vectors = _largest_two(scatter)[1]
    vectors = vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(vectors.shape[1])])
    return centred @ vectors, scatter.trace() / len(data)


def _from_gram(gram: np.ndarray) -> tuple[np.ndarray, float]:
    rounding = 1e-13 * gram.trace()
    gram -= gram.mean(axis=0)
    gram -= gram.mean(axis=1, keepdims=True)
    values, vectors = _largest_two(gram)
    lengths = np.sqrt(np.where(values > rounding, values, 0))
    return vectors * np.copysign(lengths, (vectors**3).sum(axis=0)), gram.trace() / len(gram)


def _largest_two(matrix: np.ndarray) -> Eigenpairs:
    """A small matrix is solved whole, since iterating takes long where the second axis is one of many alike."""
    from scipy.linalg import eigh

    size, scale = len(matrix), matrix.trace() or 1
    if 2 <= size <= _MOST_SOLVED_WHOLE:
        values, vectors = eigh((matrix / scale).astype(np.float32), subset_by_index=(size - 2, size - 1), driver="evx")
        # LAPACK may find none among equal values, and its error on the first axis would show in a small second one.
        if len(values) == 2 and values[0] > 1e-3 * values[1]:
            return scale * values[::-1].astype(float), vectors[:, ::-1].astype(float)
    return largest_of_operator(lambda block: matrix @ block, size, 2)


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
