"""Where a curve turns, and what choosing that step costs."""

import math

import numpy as np
import pandas as pd

# A fall of the smoothed curve by less than this share of its height is noise, not a dip.
_DIP = 0.1


def smooth(values: np.ndarray, width: float = 1.0) -> np.ndarray:
    """A Gaussian average whose deviation is `width` steps. The end values continue outwards."""
    reach = int(4 * width + 0.5)
    weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / width) ** 2)
    return np.convolve(np.pad(values, reach, mode="edge"), weights / weights.sum(), mode="valid")


def lasting_rise(curve: pd.Series) -> int:
    """The step at which a curve of finite values begins its lasting rise: the VOVU paper's rule, made exact.

    The curve is lightly smoothed. If it dips after an opening spike or start, this is the lowest point of the dip.
    If it only rises, this is the knee: the point furthest from the straight line between its ends.
    """
    steps, values = curve.index.to_numpy(), smooth(curve.to_numpy(), max(0.7, len(curve) / 100))
    opening = values[: math.ceil(len(values) / 4)]
    lowest_later = np.minimum.accumulate(values[::-1])[::-1]
    falls = opening - lowest_later[: len(opening)]
    peak = int(falls.argmax())
    if falls[peak] > _DIP * min(abs(values[peak]), np.ptp(values)):
        return int(steps[peak + values[peak:].argmin()])
    if len(values) < 3 or not np.ptp(values):
        return int(steps[-1])
    sag = (np.interp(steps, steps[[0, -1]], values[[0, -1]]) - values)[1:-1]
    # An S-shaped curve has two knees, and its rise starts at the lower one.
    return int(steps[1 + (sag.argmax() if sag.max() > _DIP * np.ptp(values) else abs(sag).argmax())])


def best_of(curve: pd.Series, lower_is_better: bool) -> int:
    """The first step with the best value."""
    return int(curve.index[int(curve.argmin() if lower_is_better else curve.argmax())])


def regret(score: pd.Series, step: int, lower_is_better: bool = True) -> float:
    """How much worse `score` is at `step` than at its best, as a share of the best. NaN if it has no value there."""
    best = score.min() if lower_is_better else score.max()
    shortfall = abs(score.get(step, math.nan) - best)
    return float(shortfall / abs(best)) if best else 0.0 if shortfall == 0 else math.nan
