"""A view is a function under `@view`, in any module of this package. That alone gives it its route and its answers
in a report.

Its docstring and its annotated parameters become the OpenAPI document. The server imports every view, so a view's
module leaves pandas and the like to `analyze`, whose names load on first use.
"""

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, TypeVar

from ...common.errors import InputError
from ...store import Run
from .plain import Data, Progress
from .report_scope import ReportScope

# Each has its own queue and processes, so that opening a run waits for no table, and a table for no t-SNE.
Lane = Literal["light", "quick", "slow"]
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class View:
    compute: Callable[..., Any]  # takes `run` or `runs`, then `progress`, then its options
    lane: Lane = "quick"  # a view with a `method` is slow unless that method is quick
    is_table: bool = False  # its `rows` can be had as CSV
    is_totals: bool = False  # it says nothing of single rows or classes, so it may be computed from private text
    in_report: Callable[[ReportScope], Iterable[Data]] = lambda scope: ()  # the options of each answer in a report

    @property
    def takes_several_runs(self) -> bool:
        return "runs" in inspect.signature(self.compute).parameters

    def answer(self, runs: Sequence[Run], progress: Progress, **options: Any) -> Any:
        if self.takes_several_runs:
            return self.compute(runs, progress, **options)
        if self.lane != "light" and not runs[0].steps:
            raise InputError(f"{runs[0].name} has no steps yet.")
        return self.compute(runs[0], progress, **options)


_views: dict[str, View] = {}


def view(**facts: Any) -> Callable[[Function], Function]:
    """Registers the function under its own name. `facts` are the fields of `View`."""

    def register(function: Function) -> Function:
        _views[function.__name__] = View(function, **facts)
        return function

    return register


@cache
def all_views() -> dict[str, View]:
    package = importlib.import_module(str(__package__))
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
    return _views
