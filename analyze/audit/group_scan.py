"""Finds the groups of rows whose values are higher than chance would make those of any group that was tried."""

from collections.abc import Iterator, Sequence

import numpy as np

_SHUFFLES = 399


def unusual_groups(
    groups: Sequence[np.ndarray], values: np.ndarray, strata: np.ndarray, level: float
) -> Iterator[tuple[int, float]]:
    """The place among `groups`, and the p-value, of each that stands out from rows of the same strata.

    The most unusual comes first, and its rows are then set aside, so that groups that overlap it do not repeat it. A
    p-value is the share of shuffles in which any group stands out as far (Westfall and Young, 1993).
    """
    from scipy.sparse import csr_array

    ends = np.cumsum([0, *map(len, groups)])
    members = csr_array((np.ones(ends[-1], np.float32), np.concatenate(groups), ends), (len(groups), len(values)))
    generator, left = np.random.default_rng(0), np.ones(len(values), bool)
    while True:
        # The first column is the data, and the others are its shuffles.
        residuals = np.zeros((len(values), 1 + _SHUFFLES), np.float32)
        variances = np.zeros(len(values), np.float32)
        for stratum in np.unique(strata[left]):
            rows = np.flatnonzero(left & (strata == stratum))
            residuals[rows] = (values[rows] - values[rows].mean())[:, None]
            residuals[rows, 1:] = generator.permuted(residuals[rows, 1:], axis=0)
            variances[rows] = values[rows].var()
        sizes = members @ left.astype(np.float32)
        # Without a floor, one mistake among sure rows would outweigh any real group.
        spread = members @ (variances + left * variances.mean() / 4) * (1 - sizes / max(left.sum(), 1))
        is_new = (sizes > np.diff(ends) / 2) & (spread > 0)
        if not is_new.any():
            return
        scores = (members @ residuals)[is_new] / np.sqrt(spread[is_new, None])
        highest = scores.max(axis=0)
        if (p_value := float(np.mean(highest >= highest[0]))) > level:
            return
        best = int(np.flatnonzero(is_new)[scores[:, 0].argmax()])
        yield best, p_value
        left[groups[best]] = False
