"""Metrics of single units."""

import numpy as np

from ..absent import Absent
from ..metric import metric
from ..summary import StepSummary


@metric(better="lower")
def vovu(step: StepSummary) -> float:
    """The variance, across units, of each unit's variance across samples."""
    return step.moments.variance.var()


@metric(better="lower", scale_free=True)
def dead_units(step: StepSummary) -> float:
    """The share of units that are constant."""
    return np.mean(step.moments.variance == 0)


@metric("zeros", scale_free=True)
def sparsity(step: StepSummary) -> float:
    """The share of activations that are exactly zero."""
    return step.zeros.mean()


@metric("unit_pairs", better="lower", scale_free=True)
def unit_correlation(step: StepSummary) -> float:
    """The mean absolute correlation between units that are not constant."""
    step.require_spread()
    count = np.count_nonzero(step.moments.variance)
    if count < 2:
        raise Absent("only one unit is not constant")
    return np.clip((step.absolute_correlations - count) / (count * (count - 1)), 0, 1)


def unit_selectivity(step: StepSummary) -> np.ndarray:
    """From 0 to 1 by unit. The ratio presumes no negative value, so a unit that has one counts from its lowest."""
    means, floor = step.class_moments.means, np.minimum(step.lowest, 0)
    top = means.max(axis=0)
    others = (means.sum(axis=0) - top) / (len(means) - 1)
    total = top + others - 2 * floor
    responds = (total > 0) & (step.moments.variance > 0)
    return np.divide(top - others, total, out=np.zeros(len(top)), where=responds).clip(0, 1)


@metric("class_moments", better="lower", scale_free=True)
def selectivity(step: StepSummary) -> float:
    """How much more a unit responds to its top class than to the others, from 0 to 1, averaged over units."""
    return unit_selectivity(step).mean()
