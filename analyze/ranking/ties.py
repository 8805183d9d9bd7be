"""Which differences between runs the held-out rows support, and each run's chance of being the best."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from .buckets import BUCKETS
from .standing import RunScore

_FALSE_LEADS = 0.05
_MOST_RIVALS = 32
_RESAMPLES, _AT_A_TIME = 4000, 250


def places(scores: Sequence[RunScore]) -> tuple[np.ndarray, np.ndarray]:
    """Each score's rank and `p_best`, which is NaN unless the spread of every score is known.

    Those that no other beats beyond chance share the first rank, and so on among the rest.
    """
    losses = np.array([score.value if score.lower_is_better else -score.value for score in scores])
    paired = np.array([np.frombuffer(x.deviations or bytes(4 * BUCKETS), "<f4") for x in scores], float)
    errors = np.array([0 if score.deviations else score.error for score in scores], float)  # NaN for None
    variances = (paired**2).sum(axis=1) + errors**2
    ranks, left = np.zeros(len(scores), int), np.argsort(losses, kind="stable")
    while len(left):
        rivals = left[:_MOST_RIVALS]
        own, theirs = variances[left, None], variances[rivals]
        spread = np.sqrt(np.maximum(own + theirs - 2 * paired[left] @ paired[rivals].T, 0))
        # The best run must survive a test against each of the others (Bonferroni).
        bar = NormalDist().inv_cdf(1 - _FALSE_LEADS / 2 / max(1, len(left) - 1))
        is_tied = (losses[left, None] - losses[rivals] <= bar * np.nan_to_num(spread)).all(axis=1)
        ranks[left[is_tied]] = len(scores) - len(left) + 1
        left = left[~is_tied]
    return ranks, np.full(len(scores), np.nan) if np.isnan(errors).any() else _p_best(losses, paired, errors)


def _p_best(losses: np.ndarray, paired: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """A multiplier bootstrap: each bucket of samples gets a random weight, the same in every run."""
    random, wins = np.random.default_rng(0), np.zeros(len(losses))
    for _ in range(_RESAMPLES // _AT_A_TIME):
        drawn = losses + random.standard_normal((_AT_A_TIME, BUCKETS)) @ paired.T
        drawn += errors * random.standard_normal(drawn.shape)
        is_best = np.isclose(drawn, drawn.min(axis=1, keepdims=True), rtol=1e-12, atol=0)
        wins += (is_best / is_best.sum(axis=1, keepdims=True)).sum(axis=0)
    return wins / _RESAMPLES
