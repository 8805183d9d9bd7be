"""The table of methods. Decorating a function in `methods/` is all it takes to add one."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from ...common.errors import InputError
from .job import Layout

Fit = TypeVar("Fit", bound=Callable[..., Layout])


@dataclass(frozen=True)
class Method:
    name: str
    title: str
    fit: Callable[..., Layout]
    streams: bool
    needs_labels: bool

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.fit) or "").partition("\n")[0]

    @property
    def cacheable(self) -> bool:
        """The cache notices changes to Penult's own code only."""
        return str(inspect.unwrap(self.fit).__module__).startswith(f"{__package__}.")

    @property
    def defaults(self) -> dict[str, Any]:
        """The method's own parameters. A default of None depends on the number of rows."""
        parameters = inspect.signature(self.fit).parameters.values()
        return {each.name: each.default for each in parameters if each.kind is each.KEYWORD_ONLY}

    def complete(self, given: dict[str, Any]) -> dict[str, Any]:
        """`given` with the defaults filled in."""
        if unknown := sorted(given.keys() - self.defaults.keys()):
            takes = ", ".join(self.defaults) or "none of its own"
            raise InputError(f"{self.name} has no parameter {unknown[0]!r}; it takes {takes}.")
        plain = {name: value.item() if isinstance(value, np.generic) else value for name, value in given.items()}
        return self.defaults | {name: value for name, value in plain.items() if value is not None}


METHODS: dict[str, Method] = {}


def method(name: str, title: str, *, streams: bool = False, needs_labels: bool = False) -> Callable[[Fit], Fit]:
    """Register `fit(job, *, parameters...)`.

    It lays out `job.points`, the distinct rows in memory, or if it `streams`, all of `job.rows`.
    """

    def register(fit: Fit) -> Fit:
        METHODS[name] = Method(name, title, fit, streams, needs_labels)
        return fit

    return register


def find_method(name: str) -> Method:
    if name not in METHODS:
        raise InputError(f"There is no embedding method {name!r}; choose from {', '.join(METHODS)}.")
    return METHODS[name]
