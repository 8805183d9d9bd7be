"""Any estimator in scikit-learn's style as a method."""

import copy
import inspect
from typing import Any

import numpy as np

from ...common.errors import InputError
from .job import Job, Layout, Method


def estimator_method(estimator: Any) -> Method:
    """The method that fits a copy of `estimator`. It is given labels only if it declares that it needs them."""
    if inspect.isclass(estimator) or not hasattr(estimator, "fit_transform"):
        raise InputError(f"A method is a name, or an object with fit_transform such as Isomap(), not {estimator!r}.")
    tags = estimator.__sklearn_tags__() if hasattr(estimator, "__sklearn_tags__") else None
    name = type(estimator).__name__

    def fit(job: Job) -> Layout:
        return _fit(job, copy.deepcopy(estimator))

    return Method(name, name, fit, needs_labels=bool(tags and tags.target_tags.required), is_foreign=True)


def own_dims(estimator: Any) -> int | None:
    """The number of dimensions that an estimator was built for, if it says."""
    count = getattr(estimator, "n_components", None)
    return count if isinstance(count, int) else None


def _fit(job: Job, estimator: Any) -> Layout:
    name, data = type(estimator).__name__, job.rows.take(np.arange(len(job.rows)))
    if hasattr(estimator, "n_components"):
        estimator.n_components = job.dims
    if getattr(estimator, "random_state", False) is None:
        estimator.random_state = job.seed
    settings = estimator.get_params() if hasattr(estimator, "get_params") else {}
    job.parameters["estimator"] = {key: _plain(value) for key, value in settings.items()}
    labels = () if job.classes is None else (job.classes.clip(min=-1),)  # scikit-learn's mark for no label
    try:
        coords = np.asarray(estimator.fit_transform(data, *labels), np.float64)
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} failed with {type(error).__name__}: {error}") from error
    if coords.shape != (len(data), job.dims) or not np.isfinite(coords).all():
        raise InputError(f"{name} must give {job.dims} finite coordinates for each row, and gave shape {coords.shape}.")
    return Layout(coords)


def _plain(value: Any) -> Any:
    is_number = isinstance(value, int | float) and np.isfinite(float(value))
    return value if is_number or value is None or isinstance(value, str) else repr(value)


def _densmap(job: Job, *, n_neighbors: int | None = None, min_dist: float = 0.1) -> Layout:
    """UMAP in which a cluster's size shows its spread. From umap-learn."""
    return _umap_learn(job, n_neighbors, min_dist=min_dist, densmap=True)


def _supervised_umap(job: Job, *, n_neighbors: int | None = None, min_dist: float = 0.1) -> Layout:
    """UMAP that also pulls each class together. From umap-learn."""
    return _umap_learn(job, n_neighbors, min_dist=min_dist)


def _umap_learn(job: Job, n_neighbors: int | None, **settings: Any) -> Layout:
    from umap import UMAP

    return _fit(job, UMAP(n_neighbors=job.neighbour_count(n_neighbors, among=len(job.rows)), n_jobs=1, **settings))


# These take half a minute to load, so reports and studies, which offer all of `METHODS`, leave them out.
UMAP_LEARN = {
    "densmap": Method("densmap", "densMAP", _densmap, is_foreign=True),
    "supervised-umap": Method(
        "supervised-umap", "Supervised UMAP", _supervised_umap, needs_labels=True, is_foreign=True
    ),
}
