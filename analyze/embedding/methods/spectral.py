"""Laplacian eigenmaps (Belkin and Niyogi, 2003)."""

import numpy as np

from ..geometry.eigen import DENSE_SIZE, smallest_of_sparse, start_vector
from ..geometry.graph import joining_links, sparse_rows
from ..job import Job, Layout
from ..registry import method


@method("spectral", "Spectral embedding")
def spectral(job: Job, *, n_neighbors: int | None = None) -> Layout:
    """The smoothest functions on the neighbour graph; shows how clusters connect."""
    from scipy.sparse import diags_array, eye_array
    from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigsh

    # As in scikit-learn, a row counts as one of its own neighbours.
    indices = job.points.neighbours(job.neighbour_count(n_neighbors) - 1).indices
    size = len(indices)
    directed = sparse_rows(indices, 0.5)
    graph = directed + directed.T + joining_links(job, job.points.data, indices).sign()
    roots = np.sqrt(graph.sum(axis=1))
    walk = diags_array(1 / roots) @ graph @ diags_array(1 / roots)
    constant = roots / np.linalg.norm(roots)

    def by_factoring() -> tuple[np.ndarray, np.ndarray]:
        return smallest_of_sparse(eye_array(size) - walk, constant, job.axes)

    def by_lanczos() -> tuple[np.ndarray, np.ndarray]:
        deflated = LinearOperator(walk.shape, lambda v: walk @ v - 2 * constant * (constant @ v), dtype=float)
        values, vectors = eigsh(deflated, job.axes, which="LA", v0=start_vector(size), ncv=32, maxiter=150, tol=1e-7)
        return 1 - values[::-1], vectors[:, ::-1]

    try:
        values, vectors = by_factoring() if size <= DENSE_SIZE else by_lanczos()
    except ArpackNoConvergence:
        # Lanczos is slow only on long, thin graphs, and those are the ones that factor cheaply.
        values, vectors = by_factoring()
    return Layout.of_smallest(values, vectors / roots[:, None], job.dims)
