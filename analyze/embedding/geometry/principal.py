"""Exact principal axes of a matrix that is read in blocks."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..rows import Rows
from .eigen import largest_of_operator

_WIDEST_SCATTER = 1_024  # beyond this, a few passes over the data cost less than the scatter matrix


class PrincipalAxes(NamedTuple):
    mean: np.ndarray
    vectors: np.ndarray  # columns x axes
    variances: np.ndarray
    total_variance: float


def principal_axes(rows: Rows, count: int, *, needed: int | None = None, centre: bool = True) -> PrincipalAxes:
    """Up to `count` axes, of which the first `needed` are accurate however small their variance."""
    axes = _solve(rows, count, centre, np.float32)
    if axes.variances[:needed][-1] < 1e-3 * axes.variances[0]:
        # Single precision's error on the largest axis would show in the smaller ones.
        return _solve(rows, count, centre, np.float64)
    return axes


def _solve(rows: Rows, count: int, centre: bool, precision: type) -> PrincipalAxes:
    height, width = rows.shape
    origin = rows.origin.astype(np.promote_types(rows.origin.dtype, precision))
    offset, spread = np.zeros(width), 0.0  # of the data from the origin: its mean, and its mean square

    def average(product: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """One pass: `product` of the shifted blocks, summed in float64, over the number of rows."""
        nonlocal offset, spread

        def sums(_: slice, block: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
            shifted = block - origin
            return product(shifted), np.ones(len(shifted), shifted.dtype) @ shifted, float(np.vdot(shifted, shifted))

        totals: list[Any] = [np.float64(0)] * 3
        for parts in rows.map(sums):
            totals = [total + part for total, part in zip(totals, parts, strict=True)]
        result, offset, spread = (total / height for total in totals)
        return result

    scatter = average(lambda shifted: shifted.T @ shifted) if width <= _WIDEST_SCATTER else None

    def multiply(vectors: np.ndarray) -> np.ndarray:
        if scatter is None:
            result = average(lambda shifted: ((shifted @ vectors.astype(shifted.dtype)).T @ shifted).T)
        else:
            result = scatter @ vectors
        result -= np.outer(offset, offset @ vectors)
        return result if centre else result + np.outer(origin + offset, (origin + offset) @ vectors)

    variances, vectors = largest_of_operator(multiply, width, count)
    vectors = vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(vectors.shape[1])])
    mean = origin + offset
    total = spread - offset @ offset + (0 if centre else mean @ mean)
    return PrincipalAxes(mean, vectors, variances.clip(min=0), float(total))


def project(rows: Rows, vectors: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """(rows - centre) @ vectors."""
    origin = rows.origin

    def scores(_: slice, block: np.ndarray) -> np.ndarray:
        shifted = block - origin
        # A dot product for each row, unlike one matrix product, rounds identical rows identically.
        return np.vecdot(shifted[:, None, :], np.ascontiguousarray(vectors.T, shifted.dtype))

    return np.concatenate(list(rows.map(scores))) + (origin - centre) @ vectors


def principal_scores(data: np.ndarray, count: int) -> np.ndarray:
    """The first `count` principal components of a matrix in memory; zeros for any that it is too narrow to have."""
    rows = Rows(data)
    axes = principal_axes(rows, count)
    return pad_columns(project(rows, axes.vectors, axes.mean), count)


def pad_columns(coords: np.ndarray, count: int) -> np.ndarray:
    return np.pad(coords, [(0, 0), (0, max(0, count - coords.shape[1]))])
