import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, signal, stats

from penult.analyze.correlation.significance import associate, holm
from penult.analyze.curves.turning import lasting_rise, regret, smooth

NULLS = {
    "random walk": lambda random, time: random.normal(size=len(time)).cumsum(),
    "walk with drift": lambda random, time: random.normal(0.5, size=len(time)).cumsum(),
    "noisy line": lambda random, time: 5 * time + random.normal(size=len(time)),
    "line with slow noise": lambda random, time: (
        5 * time + signal.lfilter([1], [1, -0.8], random.normal(size=len(time)))
    ),
    "noisy decay": lambda random, time: np.exp(-time * random.uniform(2, 10)) + random.normal(0, 0.01, len(time)),
    "fading noise": lambda random, time: np.exp(-3 * time) * random.normal(1, 0.1, len(time)),
    "noisy valley": lambda random, time: (
        np.exp(-9 * time) + time * random.uniform() + random.normal(0, 0.02, len(time))
    ),
}


def trials(draw, count, repeats=200):
    random, time = np.random.default_rng(1), np.linspace(0, 1, count)
    return pd.DataFrame([associate(*draw(random, time), np.arange(count, dtype=float)) for _ in range(repeats)])


@pytest.mark.parametrize("count", [20, 100])
@pytest.mark.parametrize("null", NULLS)
def test_p_value_is_calibrated_where_the_naive_one_is_not(null, count):
    found = trials(lambda *arguments: (NULLS[null](*arguments), NULLS[null](*arguments)), count)
    print(null, count, dict((found[["p_value", "p_naive"]] < 0.05).mean().items()))
    assert (found.p_value < 0.05).mean() <= 0.1
    assert (found.p_naive < 0.05).mean() > 0.3


DOUBLING = np.r_[0, 2 ** np.arange(10)]
SCHEDULES = {
    "20 even": np.arange(20),
    "20 doubling": np.r_[DOUBLING, 1000 * 2 ** np.arange(8), 143_000],
    "154 as Pythia's": np.r_[DOUBLING, 1000 * np.arange(1, 144)],
}


@pytest.mark.parametrize("noise", [0, 1e-4, 1e-3, 1e-2])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_smooth_decays_are_not_linked_however_the_steps_are_spaced(schedule, noise):
    random, steps = np.random.default_rng(2), SCHEDULES[schedule].astype(float)

    def decay():
        return (steps + random.uniform(0.5, 3)) ** -random.uniform(0.1, 1.5) + random.normal(0, noise, len(steps))

    share = np.mean([associate(decay(), decay(), steps).p_value < 0.05 for _ in range(100)])
    print("power laws", schedule, noise, share)
    assert share <= 0.1


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_shared_noise_on_decays_is_found_however_the_steps_are_spaced(schedule):
    random, steps = np.random.default_rng(2), SCHEDULES[schedule].astype(float)
    decays = (steps + 1) ** -np.array([[0.3], [0.6]])
    pairs = [decays + random.normal(0, 0.05, len(steps)) + random.normal(0, 0.01, decays.shape) for _ in range(50)]
    share = np.mean([associate(*pair, steps).p_value < 0.05 for pair in pairs])
    print("shared noise", schedule, share)
    assert share > 0.8


@pytest.mark.parametrize("count", [30, 100])
def test_a_shared_signal_is_found(count):
    def draw(random, time):
        return random.normal(size=len(time)).cumsum() + random.normal(0, 0.5, (2, len(time)))

    found = (trials(draw, count).p_value < 0.05).mean()
    print("shared walk", count, found)
    assert found > 0.9


def test_the_interval_covers_the_true_correlation_of_autocorrelated_curves():
    def draw(random, time):
        shared, own = signal.lfilter([1], [1, -0.7], random.normal(size=(2, len(time))))
        return shared, 0.6 * shared + 0.8 * own

    found = trials(draw, 100)
    assert ((found.low < 0.6) & (found.high > 0.6)).mean() > 0.9


@given(st.integers(0, 1000), st.integers(5, 60), st.sampled_from([1e-200, 1, 1e200]))
def test_statistics_match_scipy_at_any_scale(seed, count, scale):
    first, second = np.random.default_rng(seed).normal(size=(2, count)).cumsum(axis=1).round(1)  # with ties
    found = associate(first * scale, second, np.arange(count, dtype=float))
    assert (found.pearson, found.p_naive) == pytest.approx(tuple(stats.pearsonr(first, second)), rel=1e-6)
    assert found.spearman == pytest.approx(stats.spearmanr(first, second)[0])
    assert found.r_changes == pytest.approx(stats.pearsonr(np.diff(first), np.diff(second))[0])
    assert found.low <= found.pearson <= found.high


def test_two_pure_trends_get_no_p_value():
    steps = np.arange(30.0)
    found = associate(steps * 2, np.exp(-steps / 9), steps)
    assert found.pearson < -0.9 and np.isnan(found.p_value) and "pure trend" in found.note


def test_holm():
    adjusted = holm(np.array([0.04, np.nan, 0.01, 0.03, 0.6]))
    np.testing.assert_allclose(adjusted, [0.09, np.nan, 0.04, 0.09, 0.6])


def test_smoothing_matches_scipy():
    values = np.random.default_rng(0).normal(size=9)
    np.testing.assert_allclose(smooth(values, 1.3), ndimage.gaussian_filter1d(values, 1.3, mode="nearest"))


@pytest.mark.parametrize(
    ("corners", "heights", "expected"),
    [
        ([1, 4, 20, 60], [0, 5, 1, 9], 20),  # starts near zero, and spikes
        ([1, 15, 60], [6, 1, 9], 15),
        ([1, 25, 60], [1, 1.2, 9], 25),  # only rises
        ([1, 15, 25, 60], [1, 1, 9, 9], 15),
        ([1, 60], [9, 1], 60),
    ],
)
def test_lasting_rise(corners, heights, expected):
    steps = np.arange(1, 61)
    assert abs(lasting_rise(pd.Series(np.interp(steps, corners, heights), steps)) - expected) <= 1


def test_regret():
    score = pd.Series([0.5, 0.4, 0.8], [1, 2, 3])
    assert [regret(score, 1), regret(score, 2), regret(score, 1, False)] == pytest.approx([0.25, 0, 0.375])
    assert np.isnan(regret(score, 7))


@pytest.mark.parametrize("slopes", [(0, 1), (-1, 1)])
def test_shared_jumps_do_not_vouch_for_curves_that_go_their_own_ways(slopes):
    steps = np.arange(60.0)
    jumps = np.random.default_rng(0).normal(size=60)
    first, second = jumps + slopes[0] * steps + (steps - 30) ** 2 / 20, jumps + slopes[1] * steps
    found = associate(first, second, steps)
    assert found.r_detrended > 0.9 and found.pearson < 0.1 and found.p_value >= max(found.p_naive, 0.05)
