"""The table of methods. Decorating a function in `methods/` is all it takes to add one."""

from collections.abc import Callable
from typing import Any, TypeVar

from ...common.errors import InputError
from .estimators import UMAP_LEARN, estimator_method
from .job import Layout, Method

Fit = TypeVar("Fit", bound=Callable[..., Layout])


METHODS: dict[str, Method] = {}


def method(name: str, title: str, *, streams: bool = False, needs_labels: bool = False) -> Callable[[Fit], Fit]:
    """Register `fit(job, *, parameters...)`.

    It lays out `job.points`, the distinct rows in memory, or if it `streams`, all of `job.rows`.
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
