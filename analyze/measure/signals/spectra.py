"""Metrics of how the variance is spread over directions."""

import numpy as np

from ..absent import Absent
from ..metric import metric
from ..summary import StepSummary

_SATURATION_SHARE = 0.99
_ROUNDING = 1e-12  # of the largest eigenvalue


@metric("spectrum", better="higher")
def rankme(step: StepSummary) -> float:
    """The effective rank: exp of the entropy of the uncentred activations' singular values."""
    if not step.moments.mean_square.any():
        raise Absent("every activation is zero")
    squares = np.linalg.eigvalsh(step.uncentred_gram)[-step.moments.count :]
    singular = np.sqrt(squares[squares > 4 * np.finfo(float).eps * squares[-1]])
    shares = singular / singular.sum()
    return np.exp(-shares @ np.log(shares))


@metric("spectrum", better="higher")
def participation_ratio(step: StepSummary) -> float:
    """The number of directions that share the variance: the eigenvalues' squared sum over their sum of squares."""
    step.require_spread()
    return step.gram.trace() ** 2 / np.vdot(step.gram, step.gram)


@metric("spectrum")
def saturation(step: StepSummary) -> float:
    """The share of directions that hold 99% of the variance."""
    held = np.cumsum(step.eigenvalues)
    return (np.searchsorted(held, (_SATURATION_SHARE - _ROUNDING) * held[-1]) + 1) / len(held)


@metric("spectrum")
def alpha(step: StepSummary) -> float:
    """The exponent of the power law by which the covariance's eigenvalues decay."""
    values = step.eigenvalues
    # Ranks 11 to 500, as in Stringer et al. (2019), as far as the layer allows. The lower half is bent by its width.
    rank = int(np.count_nonzero(values > _ROUNDING * values[0]))
    ranks = np.arange(min(10, len(values) // 10), min(500, rank // 2)) + 1
    if len(ranks) < 3:
        raise Absent("too few directions have any variance to fit a power law")
    return -np.polyfit(np.log(ranks), np.log(values[ranks - 1]), 1, w=ranks**-0.5)[0]
