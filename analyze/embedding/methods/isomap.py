"""Landmark Isomap (de Silva and Tenenbaum, 2003). With every row a landmark it is plain Isomap."""

import numpy as np

from ...blocks import spans
from ..geometry.eigen import largest_of_operator
from ..geometry.graph import joining_links, sparse_rows
from ..geometry.principal import principal_scores
from ..job import Job, Layout
from ..registry import method


@method("isomap", "Isomap")
def isomap(job: Job, *, n_neighbors: int | None = None, landmarks: int | None = None) -> Layout:
    """Keeps distances measured along the neighbour graph."""
    from scipy.sparse.csgraph import dijkstra

    chosen = job.subsample("landmarks", landmarks, default=256, most=5_000)
    indices, distances = job.neighbours(n_neighbors)
    graph = sparse_rows(indices, distances.astype(float))
    graph = graph.maximum(graph.T) + joining_links(job, job.points.data, indices)
    squared = np.empty((len(chosen), len(indices)))
    for span in spans(len(chosen), 20):
        squared[span] = dijkstra(graph, indices=chosen[span]) ** 2
        job.progress(span.stop / len(chosen))

    # Classical scaling of the landmarks, then triangulation of every point from its distances to them.
    squared -= squared[:, chosen].mean(axis=1, keepdims=True)
    squared -= squared.mean(axis=0)
    gram = -0.5 * squared[:, chosen]
    values, vectors = largest_of_operator(lambda block: gram @ block, len(chosen), job.axes)
    real = values > 1e-12 * values[0]
    coords = -0.5 * squared.T @ (vectors[:, real] / np.sqrt(values[real]))
    coords = job.points.scale * principal_scores(coords, job.axes)
    return Layout(coords, coords.var(axis=0))
