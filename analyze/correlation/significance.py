"""How surely two curves over training are linked, given that steps are not independent samples."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from ...common.wording import counted

FEWEST_STEPS = 5
FEWEST_STEPS_FOR_P_VALUE = 10
_FEWEST_FLUCTUATIONS = 7
# In pure noise, two bends in three are the opposite way from the one before. An S-shaped curve has one such turn.
_TURNS_WINDOW, _LEAST_TURNS = 11, 0.4
_REACH, _DEGREE, _STEPS_A_LAG = 7, 2, 30
_NORMAL_QUANTILE = 1.959964  # of a 95% interval
# Below this share of a curve's size, a difference is rounding error.
_ROUNDING = 1e-12


class Association(NamedTuple):
    """What is missing is NaN, and `note` says why."""

    pearson: float = math.nan
    low: float = math.nan
    high: float = math.nan
    spearman: float = math.nan
    r_changes: float = math.nan
    r_detrended: float = math.nan
    p_value: float = math.nan
    p_naive: float = math.nan
    note: str = ""


def associate(signal: np.ndarray, target: np.ndarray, steps: np.ndarray) -> Association:
    """Compare two curves of finite values at the same rising `steps`."""
    count = len(steps)
    if count < FEWEST_STEPS:
        return Association(
            note=f"both values are known at only {counted(count, 'step')}, and a correlation needs {FEWEST_STEPS}"
        )
    signal, target = _scaled(signal), _scaled(target)
    if _is_flat(signal) or _is_flat(target):
        return Association(note=f"the {'target' if _is_flat(target) else 'signal'} is constant")
    pearson = _pearson(signal, target)
    # Fisher's interval, for the number of independent steps that the two curves are worth.
    width = _NORMAL_QUANTILE / math.sqrt(max(count / _bartlett_factor(signal, target) - 3, 1))
    centre = math.atanh(min(max(pearson, -1 + 1e-15), 1 - 1e-15))
    r_detrended, p_value, note = _test_surprises(signal, target, steps)
    p_naive = _t_test(pearson, count - 2)
    # Tracking takes both: the curves correlate, and their surprises correlate in the same direction.
    if r_detrended * pearson < 0:
        note = "its step-to-step surprises and its overall course point opposite ways" if p_value < 0.05 else ""
        p_value = 1.0
    return Association(
        pearson,
        min(math.tanh(centre - width), pearson),
        max(math.tanh(centre + width), pearson),
        _pearson(_ranks(signal), _ranks(target)),
        _pearson(np.diff(signal), np.diff(target)),
        r_detrended,
        float(np.maximum(p_value, p_naive)),
        p_naive,
        note,
    )


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's correction for testing all of these at once. NaN is no test, and stays NaN."""
    order = np.argsort(p_values)[: np.isfinite(p_values).sum()]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted


def _test_surprises(signal: np.ndarray, target: np.ndarray, steps: np.ndarray) -> tuple[float, float, str]:
    """The rank correlation of the curves' surprises, and its p-value. Trends are no evidence: any two correlate."""
    if len(steps) < FEWEST_STEPS_FOR_P_VALUE:
        return math.nan, math.nan, f"a p_value needs {FEWEST_STEPS_FOR_P_VALUE} steps"
    # Where a curve is smooth, all that a fitted trend leaves is its own error, which like curves share.
    shared = _fluctuates(signal, steps) & _fluctuates(target, steps)
    if shared.sum() < _FEWEST_FLUCTUATIONS:
        return math.nan, math.nan, "too few steps fluctuate in both curves, and a pure trend is no evidence"
    first, second = (_surprises(curve, steps, shared) for curve in (signal, target))
    if math.isnan(r := _pearson(first, second)):
        return math.nan, math.nan, "the fluctuations are too regular to test"
    # Both curves are often noisy over the same stretch, which chance alone then makes look more alike.
    a, b = first**2 / np.mean(first**2), second**2 / np.mean(second**2)
    shared_unrest = max(1, np.mean(a[1:] * b[:-1] + a[:-1] * b[1:]) / 2)
    independent = (len(first) - _DEGREE - 1) / _bartlett_factor(first, second) / shared_unrest
    return r, _t_test(r, max(independent - 1, 1)), ""


def _fluctuates(curve: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """For each change from one step to the next, whether the curve zigzags near it."""
    gaps = np.diff(steps)
    bends = np.diff(np.diff(curve) / gaps)
    sides = np.sign(bends) * (abs(bends) * np.minimum(gaps[1:], gaps[:-1]) > _ROUNDING)
    turns = np.pad(1.0 * (sides[1:] * sides[:-1] < 0), 1 + _TURNS_WINDOW // 2, constant_values=np.nan)
    return np.nanmean(sliding_window_view(turns, _TURNS_WINDOW), axis=1) >= _LEAST_TURNS


def _surprises(curve: np.ndarray, steps: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """What neither the slopes around a change nor the surprises before it predict, on the scale of normal ranks."""
    from scipy.special import ndtri

    gaps = np.diff(steps)
    slopes = np.diff(curve) / gaps
    windows = sliding_window_view(np.pad(slopes, _REACH, "symmetric"), 2 * _REACH + 1)
    excess = (slopes - np.median(np.delete(windows, _REACH, axis=1), axis=1)) * gaps
    scores = ndtri(_ranks(excess[kept]) / (kept.sum() + 1))
    # Training changes fastest at first, so what is left of the trend is a polynomial in the root of time.
    trend = np.polynomial.legendre.legvander(2 * np.sqrt(np.linspace(0, 1, len(scores))) - 1, _DEGREE)
    earlier = [np.pad(scores[:-lag], (lag, 0)) for lag in range(1, 2 + min(len(scores) // _STEPS_A_LAG, 3))]
    predictors = np.column_stack([trend, *earlier])
    return scores - predictors @ np.linalg.lstsq(predictors, scores)[0]


def _bartlett_factor(first: np.ndarray, second: np.ndarray) -> float:
    """By how much autocorrelation inflates the variance of a correlation (Bartlett, 1935)."""

    def autocorrelation(values: np.ndarray) -> np.ndarray:
        sums = np.fft.irfft(abs(np.fft.rfft(values - values.mean(), 2 * len(values))) ** 2)
        return sums[1 : len(values) // 5 + 1] / sums[0]

    return max(1.0, float(1 + 2 * autocorrelation(first) @ autocorrelation(second)))


def _t_test(r: float, freedom: float) -> float:
    """The two-sided p-value of a correlation."""
    from scipy.special import betainc

    return float(betainc(freedom / 2, 0.5, (1 - r) * (1 + r)))


def _pearson(first: np.ndarray, second: np.ndarray) -> float:
    return math.nan if _is_flat(first) or _is_flat(second) else float(np.corrcoef(first, second)[0, 1])


def _ranks(values: np.ndarray) -> np.ndarray:
    return pd.Series(values).rank().to_numpy()


def _scaled(values: np.ndarray) -> np.ndarray:
    """Within 1 of zero, by a power of two so that no ties are made or broken."""
    return np.ldexp(values, -np.frexp(abs(values).max())[1])


def _is_flat(values: np.ndarray) -> bool:
    return bool(np.ptp(values) <= _ROUNDING)
