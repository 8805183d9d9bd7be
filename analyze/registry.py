"""The table of metrics. One decorated function adds a metric to Python, the command line and every report."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from ..store.errors import InputError

if TYPE_CHECKING:
    from .scan import StepSummary

MetricFunction = Callable[["StepSummary"], float]


class Absent(Exception):
    """Raised by a metric that does not apply to a step. The message is the reason."""


@dataclass(frozen=True)
class Metric:
    name: str
    compute: MetricFunction
    needs: frozenset[str]  # see `scan.NEEDS`
    better: Literal["lower", "higher"] | None
    description: str


_METRICS: dict[str, Metric] = {}


def register_metric(
    *, needs: Iterable[str] = (), better: Literal["lower", "higher"] | None = None, name: str | None = None
) -> Callable[[MetricFunction], MetricFunction]:
    """Register a function of a `StepSummary`. The first line of its docstring explains it to users."""

    def register(function: MetricFunction) -> MetricFunction:
        description = (function.__doc__ or "").strip().partition("\n")[0]
        metric = Metric(name or function.__name__, function, frozenset(needs), better, description)
        _METRICS[metric.name] = metric
        return function

    return register


def known_metrics() -> dict[str, Metric]:
    from . import signals  # noqa: F401 (registers the built-in metrics)

    return dict(_METRICS)


def find_metrics(names: Iterable[str] | str | None) -> list[Metric]:
    """The metrics with these names, or all of them."""
    known = known_metrics()
    names = list(known) if names is None else [names] if isinstance(names, str) else list(dict.fromkeys(names))
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name.lower(), known, n=1)
            remedy = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}."
            raise InputError(f"There is no metric {name!r}: {remedy}")
    return [known[name] for name in names]
