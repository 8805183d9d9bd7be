"""The linear methods, which stream from disk."""

import math

import numpy as np

from ..geometry.principal import principal_axes, project
from ..job import Job, Layout
from ..registry import method


@method("pca", "PCA", streams=True)
def pca(job: Job) -> Layout:
    """The directions of greatest variance."""
    return _principal(job, centre=True)


@method("svd", "Truncated SVD", streams=True)
def svd(job: Job) -> Layout:
    """PCA without centring, so the first axis mostly measures a row's size."""
    return _principal(job, centre=False)


@method("random-projection", "Random projection", streams=True)
def random_projection(job: Job) -> Layout:
    """Random Gaussian directions: the baseline that a picture should beat."""
    vectors = job.random().standard_normal((job.rows.shape[1], job.dims)) / math.sqrt(job.dims)
    coords = project(job.rows, vectors, job.rows.origin)
    return Layout(coords - coords.mean(axis=0, dtype=float), projection=vectors)


def _principal(job: Job, centre: bool) -> Layout:
    axes = principal_axes(job.rows, job.axes, needed=job.dims, centre=centre)
    job.progress(0.7)
    job.parameters["explained_variance"] = (axes.variances[: job.dims] / axes.total_variance).tolist()
    coords = project(job.rows, axes.vectors, axes.mean if centre else np.zeros_like(axes.mean))
    return Layout(coords, axes.variances, projection=axes.vectors)
