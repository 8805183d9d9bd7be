"""UMAP (McInnes, Healy and Melville, 2018)."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from ....common.threads import kept_threads
from ...nearest import Neighbours
from ..checks import number, whole_number
from ..geometry.graph import calibrate
from ..geometry.principal import principal_scores
from ..job import MAX_ITERATIONS, Job, Layout
from ..registry import method

if TYPE_CHECKING:
    from ..kernels.edges import Edges

_FIRST_RATE = 2.0
_LATER_EPOCHS = 0.6  # of the first frame's, in a trajectory


@method("umap", "UMAP")
def umap(job: Job, *, n_neighbors: int | None = None, min_dist: float = 0.1, iterations: int = 500) -> Layout:
    """Like t-SNE, with tighter clusters and more of their arrangement kept."""
    from ..kernels.umap_epoch import Descent

    a, b = similarity_curve(number("min_dist", min_dist, 0, 1))
    epochs = whole_number("iterations", iterations, 1, MAX_ITERATIONS)
    neighbours = job.points.neighbours(job.neighbour_count(n_neighbors) - 1)  # UMAP counts a row among its own

    start, heat = job.start(), 1.0
    if start is None:
        start = principal_scores(job.points.data, job.dims)
        start = 10 * start / np.abs(start).max() + job.random().normal(0, 1e-4, start.shape)
    else:
        # The rate sets how far points wander, so it follows how much there is to catch up with.
        heat, epochs = job.change, math.ceil(_LATER_EPOCHS * epochs)
        # Clusters repel each other for ever: their gaps grow as the (2b + 2)th root of the rates summed so far.
        # Taking this frame's growth off first holds a long trajectory at the size of a fresh picture.
        start = start * math.exp(-_LATER_EPOCHS * heat / (2 * b + 2))
    graph, random = fuzzy_graph(neighbours, start), job.random()
    descent = Descent(graph, graph.points(start), a, b)
    with kept_threads() as spread:
        for epoch in range(epochs):
            # The original's rate falls linearly. More time at low rates keeps more neighbours.
            descent.epoch(_FIRST_RATE * heat * (1 - epoch / epochs) ** 2, int(random.integers(2**62)), spread)
            job.progress(epoch / epochs)
    return Layout(graph.coords(descent.points))


def fuzzy_graph(neighbours: Neighbours, coords: np.ndarray) -> Edges:
    """The chance that either of two rows counts the other as a neighbour."""
    from ..kernels.edges import symmetric_edges

    gaps = neighbours.distances - neighbours.distances[:, :1]
    weights = calibrate(gaps, lambda weights, _: weights.sum(axis=1), math.log2(gaps.shape[1] + 1))
    return symmetric_edges(neighbours.indices, weights, 1.0, coords)


def similarity_curve(min_dist: float) -> tuple[float, float]:
    """The a and b for which 1 / (1 + a d^2b) best fits a curve that is 1 up to `min_dist` and then decays."""
    from scipy.optimize import curve_fit

    distances = np.linspace(0, 3, 300)
    wanted = np.exp(-(distances - min_dist).clip(min=0))
    return tuple(curve_fit(lambda d, a, b: 1 / (1 + a * d ** (2 * b)), distances, wanted)[0].tolist())
