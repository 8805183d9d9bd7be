"""Metrics of single units."""

from ..registry import register_metric
from ..scan import StepSummary


@register_metric(better="lower")
def vovu(step: StepSummary) -> float:
    """The variance, across units, of each unit's variance across samples."""
    return step.moments.variance.var()
