"""The table of methods. Decorating a function in `methods/` is all it takes to add one."""

from collections.abc import Callable
from typing import Any, TypeVar

from ...common.errors import InputError
from .estimators import UMAP_LEARN, estimator_method
from .job import Layout, Method

Fit = TypeVar("Fit", bound=Callable[..., Layout])


METHODS: dict[str, Method] = {}


def method(name: str, title: str, *, streams: bool = False, needs_labels: bool = False) -> Callable[[Fit], Fit]:
    """Decorates `fit(job, *, parameters...)`, to make it a method. Its docstring's first line is its summary.

    Input checks, identical rows, caching, scoring and alignment are done for it. From `job` it can take:

    - `points.data`: the distinct rows in memory, shifted and scaled. It returns one position for each.
    - `neighbours(n)`, `subsample(...)`, `random()`: the nearest neighbours, a recorded choice of rows, a generator.
    - `start()`, `change`: in a trajectory, the previous positions, and how much has changed since.
    - `parameters`, `notes`, `progress(share)`: what the user is told.

    Args:
        name: What users type.
        title: What figures print.
        streams: It reads all of `job.rows` a block at a time, and returns a position for each.
        needs_labels: It reads `job.classes`.
    """

    def register(fit: Fit) -> Fit:
        METHODS[name] = Method(name, title, fit, streams, needs_labels)
        return fit

    return register


def find_method(asked: Any) -> Method:
    """By its name, or from an estimator. A name never imports code, since it may come from a web request."""
    if not isinstance(asked, str):
        return estimator_method(asked)
    if asked not in (known := METHODS | UMAP_LEARN):
        raise InputError(f"There is no embedding method {asked!r}; choose from {', '.join(known)}.")
    return known[asked]
