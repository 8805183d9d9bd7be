"""UMAP (McInnes, Healy and Melville, 2018)."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from ...nearest import Neighbours
from ..checks import number, whole_number
from ..geometry.graph import calibrated_weights, sparse_rows
from ..geometry.principal import principal_scores
from ..job import MAX_ITERATIONS, Job, Layout
from ..registry import method

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_LATER_EPOCHS = 0.6  # of the first frame's, in a trajectory


@method("umap", "UMAP")
def umap(job: Job, *, n_neighbors: int | None = None, min_dist: float = 0.1, iterations: int | None = None) -> Layout:
    """Like t-SNE, with tighter clusters and more of their arrangement kept."""
    from ..kernels import umap_epoch

    a, b = similarity_curve(number("min_dist", min_dist, 0, 1))
    tables = umap_epoch.force_tables(a, b)
    if iterations is None:
        iterations = 500 if len(job.points) <= 10_000 else 200
    epochs = job.parameters["iterations"] = whole_number("iterations", iterations, 1, MAX_ITERATIONS)
    # UMAP counts a row as one of its own neighbours.
    graph = fuzzy_graph(job.points.neighbours(job.neighbour_count(n_neighbors) - 1))
    edges = graph.indptr.astype(np.uint64), graph.indices.astype(np.uint32), graph.data

    start, first_rate = job.start(), 1.0
    if start is None:
        start = principal_scores(job.points.data, job.dims)
        start = 10 * start / np.abs(start).max() + job.random().normal(0, 1e-4, start.shape)
    else:
        # The rate sets how far points wander, so it follows how much there is to catch up with.
        first_rate, epochs = job.change, math.ceil(_LATER_EPOCHS * epochs)
        # Clusters repel each other for ever: their gaps grow as the (2b + 2)th root of the rates summed so far.
        # Taking this frame's growth off first holds a long trajectory at the size of a fresh picture.
        start = start * math.exp(-_LATER_EPOCHS * first_rate / (2 * b + 2))
    points = np.zeros((len(start), 3), np.float32)
    coords = points[:, : job.dims]
    coords[:] = start
    seed = int(job.random().integers(2**62))
    for epoch in range(epochs):
        # The original's rate falls linearly. More time at low rates keeps more neighbours.
        umap_epoch.move(points, *edges, *tables, epoch, first_rate * (1 - epoch / epochs) ** 2, seed)
        job.progress(epoch / epochs)
    return Layout(coords - coords.mean(axis=0))


def fuzzy_graph(neighbours: Neighbours) -> csr_array:
    """The chance that either of two rows counts the other as a neighbour."""
    gaps = neighbours.distances - neighbours.distances[:, :1]
    weights = calibrated_weights(gaps, lambda weights, _: weights.sum(axis=1), math.log2(gaps.shape[1] + 1))
    directed = sparse_rows(neighbours.indices, weights)
    return directed + directed.T - directed * directed.T


def similarity_curve(min_dist: float) -> tuple[float, float]:
    """The a and b for which 1 / (1 + a d^2b) best fits a curve that is 1 up to `min_dist` and then decays."""
    from scipy.optimize import curve_fit

    distances = np.linspace(0, 3, 300)
    wanted = np.exp(-(distances - min_dist).clip(min=0))
    return tuple(curve_fit(lambda d, a, b: 1 / (1 + a * d ** (2 * b)), distances, wanted)[0].tolist())
