"""The table of metrics. One decorated function adds a metric to Python, the command line and every report."""

import difflib
import os
import re
import runpy
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ...common.errors import InputError, PenultError
from . import signals  # noqa: F401 (fills BUILT_IN)
from .metric import BUILT_IN, Direction, Metric, MetricFunction, with_implied

_USERS: dict[str, Metric] = {}
_loaded_plugins: set[str] = set()
_plugin_lock = threading.RLock()
_lent: ContextVar[dict[str, Metric] | None] = ContextVar("lent metrics", default=None)


def register_metric(
    function: MetricFunction | None = None,
    *,
    needs: Iterable[str] | str = (),
    better: Direction | None = None,
    scale_free: bool = False,
    name: str | None = None,
    version: str | None = None,
    most_rows: Callable[[int], int] | None = None,
) -> Callable:
    """Add a metric of your own: a function of a `StepSummary`, explained by the first line of its docstring.

    The metric shares one pass over each step with the others. It may be called from several threads at once, and the
    arrays that it sees are read-only. Where it does not apply, it raises `Absent`.

    Args:
        function: The metric. Leave it out to use this as a decorator with options.
        needs: What it reads beyond each unit's mean and variance. `StepSummary` lists what each need gives.
        better: Whether "lower" or "higher" is good, if either.
        scale_free: Whether it stays the same when a network is rescaled or widened, and so compares unlike ones.
        name: By default the function's.
        version: The metric is cached only if it has one. Change it whenever the results would change.
        most_rows: If it samples rows: how many, given the number of weights in the head. A note then says so.

    Example:
        >>> @register_metric(needs="covariance", better="lower", scale_free=True)
        ... def top_share(step):
        ...     return step.eigenvalues[0] / step.eigenvalues.sum()
        >>> metrics("run.zarr", "top_share").shape
        (12, 1)
    """

    def register(function: MetricFunction) -> MetricFunction:
        if not callable(function):
            raise InputError(f"register_metric decorates a function: to name it, pass name={function!r}.")
        chosen = name or getattr(function, "__name__", "")
        if not re.fullmatch(r"\w[\w./-]*", chosen):
            raise InputError(f"{chosen!r} cannot name a metric: pass name= with letters, digits and underscores.")
        if chosen in (*BUILT_IN, "step"):
            raise InputError(f"{chosen!r} is taken by Penult: rename the function, or pass another name=.")
        of_shape = (lambda outputs, units: most_rows(outputs * units)) if most_rows else None
        _USERS[chosen] = Metric(chosen, function, with_implied(needs), better, scale_free, of_shape, version)
        return function

    return register if function is None else register(function)


def unregister_metric(name: str) -> None:
    """Forget the metric of your own that has this `name`.

    Example:
        >>> _ = register_metric(lambda step: step.moments.mean.max(), name="top_mean")
        >>> unregister_metric("top_mean")
        >>> "top_mean" in known_metrics()
        False
    """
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


@contextmanager
def own_metrics(metrics: Iterable[Metric]) -> Iterator[None]:
    """For the calling thread, these stand in for all that users registered, so a shared worker keeps none of them."""
    token = _lent.set({metric.name: metric for metric in metrics if not metric.built_in})
    try:
        yield
    finally:
        _lent.reset(token)


def known_metrics() -> dict[str, Metric]:
    """The built-in metrics by name, then yours, which include those of the files that `PENULT_PLUGINS` lists.

    Example:
        >>> known_metrics()["vovu"].better
        'lower'
    """
    if (lent := _lent.get()) is not None:
        return BUILT_IN | lent
    with _plugin_lock:
        for path in os.environ.get("PENULT_PLUGINS", "").split(os.pathsep):
            if path and path not in _loaded_plugins:
                _loaded_plugins.add(path)  # first, since a plugin may itself ask for the metrics
                try:
                    load_plugin(path)
                except BaseException:
                    _loaded_plugins.remove(path)
                    raise
    return BUILT_IN | _USERS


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
