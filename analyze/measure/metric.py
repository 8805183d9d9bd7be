"""What a metric declares about itself."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, get_args

from ...common.errors import InputError
from .summary import StepSummary

MetricFunction = Callable[[StepSummary], float]
Direction = Literal["lower", "higher"]

# What a metric may ask for beyond each unit's mean and variance, and what each need brings with it.
NEEDS: dict[str, tuple[str, ...]] = {
    "spectrum": (),
    "covariance": ("spectrum",),
    "zeros": (),
    "rows": (),
    "head": (),
    "output_squares": (),
    "classifier": ("head",),
    "classes": (),
    "class_moments": ("classes",),
    "labelled_covariance": ("classes", "covariance", "spectrum"),
    # Like the spectrum, these two come from the rows where those are fewer than the units.
    "unit_pairs": ("spectrum",),
    "within_classes": ("classes", "class_moments", "spectrum"),
    "previous": ("rows",),
    "reference": ("head",),
}


def with_implied(needs: Iterable[str] | str) -> frozenset[str]:
    wanted = {needs} if isinstance(needs, str) else set(needs)
    if unknown := wanted - NEEDS.keys():
        raise InputError(f"A metric cannot need {min(unknown)!r}: choose from {', '.join(NEEDS)}.")
    return frozenset(implied for need in wanted for implied in (need, *NEEDS[need]))


@dataclass(frozen=True)
class Metric:
    """`register_metric` explains the fields."""

    name: str
    compute: MetricFunction
    needs: frozenset[str]
    better: Direction | None = None
    scale_free: bool = False
    most_rows: Callable[[int, int], int] | None = None  # of the head's outputs and units
    version: str | None = None
    built_in: bool = False

    def __post_init__(self) -> None:
        if self.better not in (*get_args(Direction), None):
            raise InputError(f"better must be 'lower', 'higher' or None, not {self.better!r}.")

    @property
    def description(self) -> str:
        return (self.compute.__doc__ or "").strip().partition("\n")[0]


BUILT_IN: dict[str, Metric] = {}


def metric(*needs: str, **declared: Any) -> Callable[[MetricFunction], MetricFunction]:
    """`register_metric` for the modules of `signals`."""

    def register(function: MetricFunction) -> MetricFunction:
        BUILT_IN[function.__name__] = Metric(
            function.__name__, function, with_implied(needs), built_in=True, **declared
        )
        return function

    return register
