"""Locally linear embedding (Roweis and Saul, 2000) and its modified form (Zhang and Wang, 2006)."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from ....common.threads import on_threads
from ...blocks import spans
from ...nearest import find_neighbours, nearest
from ..geometry.eigen import smallest_of_sparse
from ..geometry.graph import joining_links, sparse_rows
from ..job import Job, Layout
from ..registry import method

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_RIDGE = 1e-3
_LINK_STIFFNESS = 1e-7  # enough to order the parts of a graph, too little to pull them over each other


@method("lle", "LLE")
def lle(job: Job, *, n_neighbors: int | None = None, fit_rows: int | None = None) -> Layout:
    """Keeps the weights that rebuild each row from its neighbours."""
    return _embed(job, n_neighbors, fit_rows, lambda grams: _rebuilding_weights(grams)[:, None, :])


@method("modified-lle", "Modified LLE")
def modified_lle(job: Job, *, n_neighbors: int | None = None, fit_rows: int | None = None) -> Layout:
    """LLE with several sets of weights for each row, which makes it steadier."""
    return _embed(job, n_neighbors, fit_rows, lambda grams: _multiple_weights(grams, job.dims, job.rows.shape[1]))


def _embed(
    job: Job, n_neighbors: int | None, fit_rows: int | None, weigh: Callable[[np.ndarray], np.ndarray]
) -> Layout:
    """`weigh` gives rows x sets x neighbours: each set sums to one, or is unused and all zero."""
    from scipy.sparse.csgraph import laplacian

    # The sparse factor fills in almost completely on data of high dimension, which bounds the rows to fit.
    fitted = job.subsample("fit_rows", fit_rows, default=5_000, most=20_000)
    data, count = job.points.data, job.neighbour_count(n_neighbors, among=len(fitted))
    whole = len(fitted) == len(data)
    anchors = data if whole else data[fitted]
    indices = (job.points.neighbours(count) if whole else find_neighbours(anchors, count)).indices
    cost = _cost_matrix(indices, weigh(_local_grams(anchors, anchors, indices)))
    cost += _LINK_STIFFNESS * laplacian(joining_links(job, anchors, indices).sign())
    job.progress(0.3)
    values, vectors = smallest_of_sparse(cost, np.ones(len(anchors)), job.axes)

    coords = np.empty((len(data), vectors.shape[1]))
    coords[fitted] = vectors
    rest = np.setdiff1d(np.arange(len(data)), fitted)
    for span in spans(len(rest), 10_000):
        queries = data[rest[span]]
        indices = nearest(queries, anchors, count).indices
        weights = _rebuilding_weights(_local_grams(queries, anchors, indices))
        coords[rest[span]] = sparse_rows(indices, weights, len(anchors)) @ vectors
        job.progress(0.5 + 0.5 * span.stop / len(rest))
    return Layout.of_smallest(values, coords, job.dims)


def _local_grams(queries: np.ndarray, anchors: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """For each query, the inner products of the offsets to its neighbours."""

    def grams(span: slice) -> np.ndarray:
        offsets = np.subtract(anchors[indices[span]], queries[span, None, :], dtype=float)
        return offsets @ offsets.mT

    rows_at_once = 1 + 2**18 // (indices.shape[1] * anchors.shape[1])
    return np.concatenate(on_threads(grams, spans(len(queries), rows_at_once)))


def _rebuilding_weights(grams: np.ndarray) -> np.ndarray:
    count = grams.shape[1]
    ridged = grams + _RIDGE * np.linalg.trace(grams)[:, None, None] * np.eye(count)
    weights = np.linalg.solve(ridged, np.ones(count))
    return weights / weights.sum(axis=1, keepdims=True)


def _multiple_weights(grams: np.ndarray, dims: int, width: int) -> np.ndarray:
    """One set of weights for each direction in which a row's neighbourhood is nearly flat."""
    count = grams.shape[1]
    parts = on_threads(lambda span: np.linalg.eigh(grams[span]), spans(len(grams), 512))
    values, vectors = map(np.concatenate, zip(*parts, strict=True))
    # ratios[i, s - 1] compares the s smallest eigenvalues with the rest. A row keeps as many as stay under the
    # typical ratio of off-manifold to on-manifold variance; those beyond the data's width are always flat.
    below = values.clip(min=0).cumsum(axis=1)
    ratios = below[:, :-1] / (below[:, -1:] - below[:, :-1])
    flat = (ratios < np.median(ratios[:, count - dims - 1])).sum(axis=1).clip(min=max(1, count - width))
    used = np.arange(count) < flat[:, None]
    basis = vectors.mT * used[:, :, None]

    # A Householder reflection gives every basis vector the same sum, and the usual weights bring that to one.
    sums = basis.sum(axis=2)
    level = np.linalg.norm(sums, axis=1, keepdims=True) / np.sqrt(flat[:, None])
    mirror = level * used - sums
    lengths = np.linalg.norm(mirror, axis=1, keepdims=True)
    mirror = np.divide(mirror, lengths, out=np.zeros_like(mirror), where=lengths > 1e-12)
    basis -= 2 * mirror[:, :, None] * (mirror[:, None, :] @ basis)
    return basis + ((1 - level) * used)[:, :, None] * _rebuilding_weights(grams)[:, None, :]


def _cost_matrix(indices: np.ndarray, weights: np.ndarray) -> csr_array:
    """The quadratic form that sums the squared errors of rebuilding each row with each of its sets of weights."""
    from scipy.sparse import coo_array

    members = np.column_stack([np.arange(len(indices), dtype=indices.dtype), indices])
    errors = np.concatenate([-weights.sum(axis=2, keepdims=True), weights], axis=2)
    rows, columns = np.broadcast_arrays(members[:, :, None], members[:, None, :])
    return coo_array(((errors.mT @ errors).ravel(), (rows.ravel(), columns.ravel()))).tocsr()
