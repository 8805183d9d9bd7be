"""CKA between arrays, steps, layers and runs."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from penult.analyze import cka, cka_layers, cka_matrix
from penult.analyze.similarity import api as similarity
from penult.analyze.similarity import cka_grid
from penult.store import DamagedRunError, InputError, create_run
from penult.store.arrays import sample_rows
from tests.analyze.measure import definitions


@pytest.fixture
def two_layers(training, run_path):
    with create_run(run_path) as writer:
        for step, snapshot in training.items():
            writer.add(step, snapshot.first, layer="first", labels=snapshot.labels)
            writer.add(step, snapshot.values, layer="second", weight=snapshot.weight)
    return run_path


@given(rows=st.integers(5, 60), units=st.integers(1, 80), others=st.integers(1, 80))
def test_equal_to_the_gram_matrix_formula_and_blind_to_turns_shifts_and_scale(rows, units, others):
    random = np.random.default_rng(rows)
    first = random.normal(size=(rows, units))
    second = np.tanh(first @ random.normal(size=(units, others)))
    turned = 1e9 * first @ np.linalg.qr(random.normal(size=(units, units)))[0] + 1e12
    assert [cka(first, second), cka(second, turned)] == pytest.approx([definitions.cka(first, second)] * 2, abs=1e-8)


@pytest.mark.parametrize("shape", [(1500, 100), (600, 900)])
def test_single_precision_is_enough_and_unrelated_layers_score_zero(shape):
    first, noise = np.random.default_rng(0).standard_normal((2, *shape), np.float32)
    assert cka(first + 100, first + noise) == pytest.approx(definitions.cka(first, first + noise), abs=1e-5)
    assert abs(cka(first, noise)) < 0.01


@pytest.mark.parametrize("size", [15_000, 1e8])
@pytest.mark.parametrize(("rows", "units"), [(0, 0), (7, slice(None)), ([1, 50, 900], [3, 4, 5])])
def test_outliers_do_not_cancel_the_other_rows(size, rows, units):
    first, noise = np.random.default_rng(0).standard_normal((2, 1200, 128), np.float32)
    second = first + noise / 2
    first[rows, units] = second[rows, units] = size

    def hsic(one, two):  # Song et al. (2012), equation 5, in which a row's product with itself never enters
        one, two = (np.float64(x) @ np.float64(x).T * (1 - np.eye(1200)) for x in (one, two))
        return np.vdot(one, two) + one.sum() * two.sum() / 1199 / 1198 - 2 / 1198 * one.sum(axis=0) @ two.sum(axis=0)

    for other in second, noise:
        wanted = hsic(first, other) / np.sqrt(hsic(first, first) * hsic(other, other))
        assert cka(first, other) == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize("group", [2, 64])
def test_every_pair_of_steps_is_computed_once(record, training, monkeypatch, reads, group):
    monkeypatch.setattr(cka_grid, "_MOST_A_GROUP", group)
    path, rows = record(), sample_rows(450, 100)
    table = cka_matrix(path, max_rows=100)
    wanted = [[definitions.cka(a.values[rows], b.values[rows]) for b in training.values()] for a in training.values()]
    np.testing.assert_allclose(table, wanted)
    assert table.attrs["notes"] == ["A seeded sample of 100 of the 450 rows is used."]
    reads.clear()
    assert cka_matrix(path, max_rows=100).equals(table) and not reads


def test_between_layers_and_runs(two_layers, record, training, penult):
    wanted = definitions.cka(training[1].first, training[3].values)
    assert cka(two_layers, step=1, other_step=3, layer="first", other_layer="second") == pytest.approx(wanted)
    other = record("other.zarr")
    assert cka_layers(two_layers, other, step=1).loc["first", "penultimate"] == pytest.approx(wanted)
    table = cka_layers(two_layers, step=2)
    np.testing.assert_allclose(table.loc["second"], [definitions.cka(training[2].first, training[2].values), 1])
    printed = penult("cka", two_layers, "--by-layer", "--steps", "2", "--format", "csv").out
    np.testing.assert_allclose(pd.read_csv(io.StringIO(printed), index_col="layer"), table)
    sides = "--layer", "first", "--other-layer", "penultimate", "--steps", "..2"
    code, out, err = penult("cka", two_layers, other, *sides, "--format", "csv")
    printed = pd.read_csv(io.StringIO(out), index_col="step")
    assert (code, err, printed.shape) == (0, "", (2, 3)) and printed.loc[1, "3"] == pytest.approx(wanted)


def test_other_samples_are_refused_and_unknown_ones_noted(record):
    path = record(sample_ids=np.arange(450))
    for name, changes, problem in [
        ("short", {"activations": lambda values: values[:99], "labels": None}, "450 and 99 rows"),
        ("ids", {"sample_ids": np.arange(450)[::-1]}, "different sample ids"),
        ("shuffled", {"labels": lambda y: np.random.default_rng(0).permutation(y)}, "unrelated labels"),
    ]:
        with pytest.raises(InputError, match=problem):
            cka(path, record(f"{name}.zarr", [1], **changes))
    noisy = record("noisy.zarr", [3], labels=lambda y: np.where(np.arange(450) % 2, y, 0))
    table = cka_matrix(path, noisy)
    assert table.loc[3, 3] == pytest.approx(1) and "presumes the same samples" in table.attrs["notes"][0]


def test_dead_diverged_and_damaged_steps(record, damage, penult):
    path = record()
    with create_run(path) as writer:
        for step, values in {
            4: np.zeros((450, 32)),
            5: np.full((450, 32), np.inf),
            6: np.eye(450, 32)[:, :1] * np.ones(32),
        }.items():
            writer.add(step, values)
    damage(path, 2)
    with pytest.raises(DamagedRunError):
        cka_matrix(path)
    table = cka_matrix(path, skip_damaged=True)
    assert table.loc[1].notna().tolist() == [True, False, True, False, False, False] and table.attrs["damaged"] == [2]
    assert [note[:16] for note in table.attrs["notes"]] == [f"No CKA at step {step}" for step in (2, 4, 5, 6)]
    assert penult("cka", path).code == 1
    damage(path, 2)
    assert cka_matrix(path).loc[1, 2] > 0.5
    for step, reason in (4, "every unit is constant"), (6, "the rows are too few or too evenly spread"):
        with pytest.raises(InputError, match=f"step {step}: {reason}"):
            cka(path, step=1, other_step=step)


def test_what_cannot_be_compared_is_refused(record, monkeypatch):
    values = np.random.default_rng(0).normal(size=(9, 2))
    for other, problem in (values[:5], "9 and 5 rows"), (values * np.nan, "NaN"), (None, "two arrays"):
        with pytest.raises(InputError, match=problem):
            cka(values, other)
    monkeypatch.setattr(similarity, "MOST_PAIRS", 8)
    with pytest.raises(InputError, match="3 steps by 3 is past the limit"):
        cka_matrix(record())


@pytest.mark.parametrize("values_a_group", [2**26, 2_000])
def test_few_rows_of_very_many_units_in_one_group_or_several(tmp_path, monkeypatch, values_a_group):
    monkeypatch.setattr(cka_grid, "_VALUES_A_GROUP", values_a_group)
    random = np.random.default_rng(0)
    signal = random.normal(size=(30, 4)) @ random.normal(size=(4, 2_100))
    steps = [np.maximum(signal + noise * random.normal(size=signal.shape), 0) for noise in (1, 5, 20)]
    with create_run(tmp_path / "run.zarr") as writer:
        for step, values in enumerate(steps):
            writer.add(step, values)
    wanted = [[definitions.cka(one, other) for other in steps] for one in steps]
    np.testing.assert_allclose(cka_matrix(tmp_path / "run.zarr"), wanted, rtol=1e-7)
