"""Diversity: each output read as an ensemble of units, and how far the members spread around it."""

import numpy as np

from ..absent import Absent
from ..metric import metric
from ..summary import StepSummary


@metric("output_squares", better="higher")
def diversity(step: StepSummary) -> float:
    """How far the units spread around each output that they make up, with weight signs moved into the units."""
    return np.maximum(step.member_squares[:, 0] - step.output_squares, 0).mean()


@metric("output_squares", better="higher")
def diversity_signed(step: StepSummary) -> float:
    """Diversity with the weights' own signs, as first defined. Mixed signs can make it negative."""
    return (step.member_squares[:, 1] - step.output_squares).mean()


@metric("output_squares", better="higher")
def diversity_normalized(step: StepSummary) -> float:
    """Diversity over the root mean square of the samples' activation norms."""
    scale = np.sqrt(step.moments.mean_square.sum())
    if scale == 0:
        raise Absent("every activation is zero")
    return diversity(step) / scale


@metric("output_squares", better="higher", scale_free=True)
def diversity_ratio(step: StepSummary) -> float:
    """Diversity as a share, from 0 to 1. It does not change when a network is rescaled, so it compares runs."""
    members = step.member_squares[:, 0]
    live = members != 0  # an output with no live member has no share
    if not live.any():
        raise Absent("no output reads a unit that is ever active")
    return np.clip(1 - step.output_squares[live] / members[live], 0, 1).mean()


@metric("reference", better="lower")
def estimation_error(step: StepSummary) -> float:
    """The mean square of the outputs' distance from those at the reference step."""
    return step.output_gap


@metric("output_squares", "reference", better="lower")
def layer_error(step: StepSummary) -> float:
    """How far the units are from the reference step's outputs: diversity plus estimation_error."""
    return diversity(step) + step.output_gap


@metric("output_squares", "reference", better="lower")
def layer_error_signed(step: StepSummary) -> float:
    """The layer error with the weights' own signs: diversity_signed plus estimation_error."""
    return diversity_signed(step) + step.output_gap
