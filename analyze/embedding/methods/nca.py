"""Neighbourhood components analysis (Goldberger, Roweis, Hinton and Salakhutdinov, 2004)."""

import itertools
import math

import numpy as np

from ....common.errors import InputError
from ....common.threads import Spread, kept_threads
from ...blocks import spans
from ...nearest import as_queries, as_targets
from ..checks import whole_number
from ..geometry.eigen import largest_of_matrix
from ..geometry.principal import pad_columns, principal_axes
from ..job import MAX_ITERATIONS, Job, Layout
from ..registry import method
from ..rows import Rows

_BLOCK_VALUES = 1 << 18
_RIDGE = 1e-3


@method("nca", "NCA", needs_labels=True)
def nca(job: Job, *, fit_rows: int | None = None, iterations: int = 50) -> Layout:
    """The linear view in which neighbours most often share a label."""
    from scipy.optimize import minimize

    iterations = whole_number("iterations", iterations, 1, MAX_ITERATIONS)
    assert job.classes is not None
    classes = job.classes[job.points.first_rows]
    fitted = job.subsample("fit_rows", fit_rows, default=5_000, most=50_000)
    fitted = fitted[classes[fitted] >= 0]
    fitted = fitted[np.argsort(classes[fitted], kind="stable")]
    classes = np.unique(classes[fitted], return_inverse=True)[1]
    if not 1 < len(np.unique(classes)) < len(classes):
        raise InputError("NCA needs two classes or more, and a class with several rows; choose another method.")
    features = job.points.data
    sample = features[fitted].astype(float)
    sample -= sample.mean(axis=0)

    start = job.start()
    if start is None:
        projection = _discriminants(sample, classes, job.dims)
    else:
        projection = _solve_scatter(sample, sample.T @ start[fitted])
        iterations = math.ceil(iterations * job.change)
    evaluations = itertools.count()

    with kept_threads() as spread:

        def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
            job.progress(min(1, next(evaluations) / iterations))
            correct, gradient = expected_correct(sample @ flat.reshape(-1, job.dims), classes, spread)
            return -correct, -(sample.T @ gradient).ravel()

        found = minimize(
            loss, projection.ravel(), jac=True, method="L-BFGS-B", tol=1e-5, options={"maxiter": iterations}
        )
    projection = found.x.reshape(-1, job.dims)
    coords = features @ projection.astype(np.float32)
    return Layout(coords - coords.mean(axis=0), projection=projection / job.points.scale)


def expected_correct(coords: np.ndarray, classes: np.ndarray, spread: Spread) -> tuple[float, np.ndarray]:
    """How many rows a softly chosen neighbour would label correctly, and the gradient. `classes` is sorted."""
    padded = np.column_stack([coords, np.ones(len(coords))]).astype(np.float32)
    queries, targets = as_queries(padded[:, :-1]), as_targets(padded[:, :-1])

    def block(rows: slice) -> tuple[float, np.ndarray, np.ndarray]:
        chances = queries[rows] @ targets.T
        np.fill_diagonal(chances[:, rows], np.inf)
        np.subtract(chances.min(axis=1, keepdims=True), chances, out=chances)
        np.exp(np.maximum(chances, -50, out=chances), out=chances)  # anything smaller ends as a slow subnormal
        # Only this stretch of columns can share a class with the block's rows.
        kin = slice(
            np.searchsorted(classes, classes[rows.start]), np.searchsorted(classes, classes[rows.stop - 1], "right")
        )
        same = chances[:, kin] * (classes[rows, None] == classes[kin])
        all_sums, same_sums = chances @ padded, same @ padded[kin]
        totals = all_sums[:, -1:]
        correct = same_sums[:, -1:] / totals
        # With w = p_ij (p_i - [same class]): w @ padded for these rows, and w.T @ padded for every row.
        by_column = (padded[rows] * correct / totals).T @ chances
        by_column[:, kin] -= (padded[rows] / totals).T @ same
        return float(correct.sum()), (correct * all_sums - same_sums) / totals, by_column

    correct, sums = 0.0, np.zeros(padded.shape)
    row_spans = spans(len(coords), 1 + _BLOCK_VALUES // len(coords))
    for batch in spans(len(row_spans), 128):
        for rows, (count, by_row, by_column) in zip(row_spans[batch], spread(block, row_spans[batch]), strict=True):
            correct += count
            sums[rows] += by_row
            sums += by_column.T
    return correct, 2 * (sums[:, -1:] * coords - sums[:, :-1])


def _solve_scatter(rows: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Solve (rows.T @ rows + ridge) x = right, through whichever of the two Gram matrices is smaller."""
    ridge = _RIDGE * np.vdot(rows, rows) / min(rows.shape) + 1e-12
    if rows.shape[1] <= rows.shape[0]:
        return np.linalg.solve(rows.T @ rows + ridge * np.eye(rows.shape[1]), right)
    return (right - rows.T @ np.linalg.solve(rows @ rows.T + ridge * np.eye(len(rows)), rows @ right)) / ridge


def _discriminants(sample: np.ndarray, classes: np.ndarray, dims: int) -> np.ndarray:
    """Fisher's discriminants, scaled to unit variance within classes, then principal axes if they are too few."""
    sizes = np.bincount(classes)[:, None]
    means = np.add.reduceat(sample, np.cumsum(sizes) - sizes[:, 0]) / sizes
    within, between = sample - means[classes], means * np.sqrt(sizes)
    solved = _solve_scatter(within, between.T)
    separations, mixtures = largest_of_matrix(between @ solved, min(dims, len(sizes) - 1, sample.shape[1]))
    projection = solved @ mixtures[:, separations > 1e-9 * separations[0]]
    if projection.shape[1] < dims:
        projection = np.hstack([projection, principal_axes(Rows(within), dims - projection.shape[1]).vectors])
    # With more columns than rows a class can shrink to a point, from which there would be no gradient.
    spreads = np.maximum((within @ projection).std(axis=0), 0.1 * (sample @ projection).std(axis=0))
    return pad_columns(projection / spreads.clip(min=1e-9), dims)
