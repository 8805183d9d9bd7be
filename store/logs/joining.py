"""Gives each step of a run its value of one logged series."""

from typing import NamedTuple

import numpy as np

RULES = ("auto", "exact", "last", "mean")
_DECIMALS = 6  # a fractional epoch may have passed through a 32-bit float


class Timeline(NamedTuple):
    """A series in the order of training, with one value for each position."""

    positions: np.ndarray
    values: np.ndarray


def timeline(positions: np.ndarray, values: np.ndarray) -> Timeline:
    """Of several values at one position, the one that was written later wins."""
    placed = np.isfinite(positions)
    positions, values = positions[placed].round(_DECIMALS), values[placed]
    if (np.diff(positions) > 0).all():
        return Timeline(positions, values)
    distinct, latest = np.unique(positions[::-1], return_index=True)
    return Timeline(distinct, values[::-1][latest])


def join(series: Timeline, steps: np.ndarray, rule: str, held_out: bool) -> tuple[dict[int, float], bool]:
    """The value for each index into `steps` that has one, and whether all were logged at exactly their steps."""
    positions, values = series
    indices = np.flatnonzero(~np.isnan(steps))
    indices = indices[np.argsort(steps[indices], kind="stable")]
    if not len(positions) or not len(indices):
        return {}, True
    ends = steps[indices].round(_DECIMALS)
    starts = np.concatenate([[-np.inf], ends[:-1]])
    first, stop = np.searchsorted(positions, starts, "right"), np.searchsorted(positions, ends, "right")
    age = np.where(stop > 0, ends - positions[stop - 1], np.inf)
    joined, chosen = age == 0, values[stop - 1]
    if rule in ("last", "mean"):
        joined |= stop > first
    elif rule == "auto" and not held_out and len(positions) > 1:
        interval = np.median(np.diff(positions))
        joined |= (stop > first) & (age < interval) & (interval <= np.diff(ends, prepend=0))
    exact = not age[joined].any()
    if rule == "mean":
        with np.errstate(all="ignore"):
            for at in np.flatnonzero(stop - first > 1):
                chosen[at], exact = values[first[at] : stop[at]].mean(), False
    return dict(zip(indices[joined].tolist(), chosen[joined].tolist(), strict=True)), exact
