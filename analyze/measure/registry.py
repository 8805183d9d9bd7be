"""The table of metrics. One decorated function adds a metric to Python, the command line and every report."""

from __future__ import annotations

import difflib
import os
import re
import runpy
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from ...common.errors import InputError, PenultError

if TYPE_CHECKING:
    from .summary import StepSummary

MetricFunction = Callable[["StepSummary"], float]

# What a metric may ask for beyond each unit's mean and variance, and what each need brings with it.
NEEDS: dict[str, tuple[str, ...]] = {
    "covariance": (),
    "zeros": (),
    "rows": (),
    "head": (),
    "output_squares": ("head",),
    "classifier": ("head",),
    "classes": (),
    "class_moments": ("classes",),
    "labelled_covariance": ("classes", "covariance"),
    "previous": ("rows",),
    "reference": ("head",),
}


class Absent(Exception):
    """Raised by a metric that does not apply to a step. The message is the reason."""


@dataclass(frozen=True)
class Metric:
    name: str
    compute: MetricFunction
    needs: frozenset[str]
    better: Literal["lower", "higher"] | None
    description: str
    built_in: bool
    version: str | None = None
    most_rows: Callable[[int], int] | None = None  # how many rows it samples, given the number of weights in the head


_BUILT_IN: dict[str, Metric] = {}
_USERS: dict[str, Metric] = {}
_loaded_plugins: set[str] = set()
_plugin_lock = threading.RLock()
_lent: ContextVar[dict[str, Metric] | None] = ContextVar("lent metrics", default=None)


def register_metric(
    function: MetricFunction | None = None,
    *,
    needs: Iterable[str] | str = (),
    better: Literal["lower", "higher"] | None = None,
    name: str | None = None,
    version: str | None = None,
    most_rows: Callable[[int], int] | None = None,
) -> Callable:
    """Register a function of a `StepSummary`. The first line of its docstring explains it to users.

    No key could cover all that a user's code depends on, so such a metric is cached only if it states a `version`,
    which must change whenever its results would.
    """
    wanted = {needs} if isinstance(needs, str) else set(needs)
    if unknown := wanted - NEEDS.keys():
        raise InputError(f"A metric cannot need {min(unknown)!r}: choose from {', '.join(NEEDS)}.")
    if better not in ("lower", "higher", None):
        raise InputError(f"better must be 'lower', 'higher' or None, not {better!r}.")

    def register(function: MetricFunction) -> MetricFunction:
        if not callable(function):
            raise InputError(f"register_metric decorates a function: to name it, pass name={function!r}.")
        chosen = name or getattr(function, "__name__", "")
        built_in = name is None and str(function.__module__).startswith(f"{__package__}.signals.")
        if not re.fullmatch(r"\w[\w./-]*", chosen):
            raise InputError(f"{chosen!r} cannot name a metric: pass name= with letters, digits and underscores.")
        if not built_in and chosen in (*_built_in_metrics(), "step"):
            raise InputError(f"{chosen!r} is taken by Penult: rename the function, or pass another name=.")
        description = (function.__doc__ or "").strip().partition("\n")[0]
        metric = Metric(chosen, function, with_implied(wanted), better, description, built_in, version, most_rows)
        (_BUILT_IN if built_in else _USERS)[chosen] = metric
        return function

    return register if function is None else register(function)


def with_implied(needs: Iterable[str]) -> frozenset[str]:
    return frozenset(implied for need in needs for implied in (need, *NEEDS[need]))


def unregister_metric(name: str) -> None:
    """Forget a metric that a user registered."""
    if _USERS.pop(name, None) is None:
        raise InputError(f"No metric of your own is named {name!r}.")


def load_plugin(path: str | os.PathLike[str]) -> None:
    """Run a user's Python file, which registers metrics."""
    if not os.path.isfile(path):
        raise InputError(f"The plugin {os.fspath(path)} does not exist: give the path of a Python file.")
    try:
        runpy.run_path(os.fspath(path))
    except PenultError:
        raise
    except Exception as error:
        raise InputError(f"The plugin {os.fspath(path)} failed with {type(error).__name__}: {error}") from error


def _built_in_metrics() -> dict[str, Metric]:
    from . import signals  # noqa: F401 (registers them)

    return _BUILT_IN


@contextmanager
def own_metrics(metrics: Iterable[Metric]) -> Iterator[None]:
    """For the calling thread, these stand in for all that users registered, so a shared worker keeps none of them."""
    token = _lent.set({metric.name: metric for metric in metrics if not metric.built_in})
    try:
        yield
    finally:
        _lent.reset(token)


def known_metrics() -> dict[str, Metric]:
    """The built-in metrics, then the user's, which include those of the files that `PENULT_PLUGINS` lists."""
    if (lent := _lent.get()) is not None:
        return _built_in_metrics() | lent
    with _plugin_lock:
        for path in os.environ.get("PENULT_PLUGINS", "").split(os.pathsep):
            if path and path not in _loaded_plugins:
                _loaded_plugins.add(path)  # first, since a plugin may itself ask for the metrics
                try:
                    load_plugin(path)
                except BaseException:
                    _loaded_plugins.remove(path)
                    raise
    return _built_in_metrics() | _USERS


def find_metrics(names: Iterable[str] | str | None) -> list[Metric]:
    """The metrics with these names, or all of them."""
    known = known_metrics()
    names = list(known) if names is None else [names] if isinstance(names, str) else list(dict.fromkeys(names))
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(str(name).lower(), known, n=1)
            remedy = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}."
            raise InputError(f"There is no metric {name!r}: {remedy}")
    return [known[name] for name in names]
