"""What every method promises."""

import dataclasses
import json
import tracemalloc

import numpy as np
import pytest
from scipy.spatial import procrustes
from sklearn.manifold import trustworthiness
from sklearn.neighbors import NearestNeighbors

from penult.analyze import embed, trajectory
from penult.analyze.embedding import METHODS
from penult.common.errors import InputError

# The fewest of the 15 nearest neighbours that each must keep on the digits. Chance is 0.05.
LEAST_RECALL = {"random-projection": 0.1, "random-trees": 0.25, "svd": 0.2, "tsne": 0.7, "umap": 0.65}


def recall(data, coords, count=15):
    near, shown = (NearestNeighbors(n_neighbors=count).fit(each).kneighbors()[1] for each in (data, coords))
    return np.mean([len(set(a) & set(b)) for a, b in zip(near, shown, strict=True)]) / count


def movement(before, after):
    """Like Procrustes disparity, but flips and spins count."""
    before, after = (each - each.mean(axis=0) for each in (before, after))
    return np.sum((before / np.linalg.norm(before) - after / np.linalg.norm(after)) ** 2)


@pytest.fixture
def fits(method, monkeypatch):
    """A list that grows each time the method really runs."""
    calls, original = [], METHODS[method]

    def counted(job, **parameters):
        calls.append(job.rows.name)
        return original.fit(job, **parameters)

    counted.__wrapped__ = original.fit
    monkeypatch.setitem(METHODS, method, dataclasses.replace(original, fit=counted))
    return calls


def test_the_twelve_names():
    names = "pca svd random-projection isomap lle modified-lle mds spectral random-trees nca tsne umap"
    assert sorted(METHODS) == sorted(names.split())


@pytest.mark.parametrize("dims", [2, 3])
def test_result_and_its_quality(method, digits, dims):
    data, classes = digits
    result = embed(data, method, labels=classes, dims=dims)
    assert result.coords.shape == (300, dims)
    assert result.coords.dtype == np.float32
    assert (result.coords.std(axis=0) > 0.02 * result.coords.std()).all()
    assert result.sample_ids.tolist() == list(range(300))
    parameters = json.loads(json.dumps(result.parameters))
    assert parameters["seed"] == 0
    assert None not in [parameters[name] for name in METHODS[method].defaults]
    assert result.quality.recall == pytest.approx(recall(data, result.coords.astype(float)), abs=0.003)
    assert result.quality.trustworthiness == pytest.approx(
        trustworthiness(data, result.coords, n_neighbors=15), abs=1e-3
    )
    assert result.quality.recall > LEAST_RECALL.get(method, 0.35)


def test_a_seed_repeats_and_results_are_cached(method, digits, fits, monkeypatch, tmp_path):
    data, classes = digits[0][:120], digits[1][:120]
    first = embed(data, method, labels=classes, seed=3)
    cached = embed(data.copy(), method, labels=classes, seed=3)
    assert len(fits) == 1
    monkeypatch.setenv("PENULT_CACHE_DIR", str(tmp_path))
    again = embed(data, method, labels=classes, seed=3)
    for other in cached, again:
        np.testing.assert_array_equal(other.coords, first.coords)
        assert (other.parameters, other.quality, other.notes) == (first.parameters, first.quality, first.notes)
    embed(data, method, labels=classes, seed=4)
    embed(data[::-1], method, labels=classes, seed=3)
    assert len(fits) == 4


def test_identical_rows_get_one_position(method, digits):
    data = digits[0].copy()
    data[::3] = data[0]
    coords = embed(data, method, labels=digits[1]).coords
    assert len(np.unique(coords[::3], axis=0)) == 1
    assert len(np.unique(coords, axis=0)) > 150


def test_far_apart_clusters_stay_apart(method):
    sides = np.arange(200) % 2
    data = np.random.default_rng(0).normal(size=(200, 12)) + 1e4 * sides[:, None]
    result = embed(data.astype(np.float32), method, labels=sides)
    nearest = NearestNeighbors(n_neighbors=1).fit(result.coords).kneighbors()[1][:, 0]
    assert (sides[nearest] == sides).all()
    if method in ("isomap", "lle", "modified-lle", "spectral"):
        assert result.parameters["graph_parts"] == 2
        assert "2 parts" in result.notes[0] and "joined" in result.notes[0]


@pytest.mark.parametrize("value, message", [(0, "dead layer"), (np.nan, "NaN"), (np.inf, "infinity")])
def test_unusable_values_stop_before_any_solver(method, fits, value, message):
    data = np.zeros((50, 8))
    data[-1, -1] = value
    with pytest.raises(InputError, match=message):
        embed(data, method, labels=np.arange(50) % 2)
    assert not fits


@pytest.mark.parametrize("rows, columns, dims", [(10, 64, 2), (10, 64, 3), (4, 5, 2), (5, 2, 3), (30, 1, 2)])
def test_small_input(method, digits, rows, columns, dims):
    result = embed(digits[0][:rows, -columns:], method, labels=np.arange(rows) % 2, dims=dims)
    assert result.coords.shape == (rows, dims)
    assert np.isfinite(result.coords).all() and result.coords.std() > 0
    assert result.parameters.get("n_neighbors", 0) < rows
    assert result.parameters.get("perplexity", 0) <= rows / 3


def test_two_distinct_rows(method):
    result = embed(np.eye(2)[np.arange(40) % 2], method, labels=np.arange(40) % 2)
    assert len(np.unique(result.coords, axis=0)) == 2
    assert result.quality.recall == 1


def test_impossible_parameters_are_refused(method, digits):
    for name in METHODS[method].defaults:
        for value in [-1, "many", *([10] if name in ("perplexity", "n_neighbors") else [])]:
            with pytest.raises(InputError, match=f"{name} must be"):
                embed(digits[0][:10], method, labels=np.arange(10) % 2, **{name: value})
    with pytest.raises(InputError, match="no parameter 'colour'"):
        embed(digits[0], method, colour=1)


@pytest.mark.parametrize("scale, offset", [(2.0**70, 0), (2.0**-70, 0), (1, 1e9)])
def test_units_do_not_matter(method, digits, scale, offset):
    data, classes = digits[0][:100], digits[1][:100]
    moved = data.astype(float) + offset if offset else data * np.float32(scale)
    usual, unusual = (embed(each, method, labels=classes).quality.recall for each in (data, moved))
    if not (offset and method == "svd"):  # which is not centred
        assert unusual == pytest.approx(usual, abs=0.04)


@pytest.mark.parametrize(
    "method, size",
    [(name, size) for name in METHODS for size in METHODS[name].defaults.keys() & {"landmarks", "fit_rows"}],
)
def test_a_subsample_places_every_row_without_a_square_matrix(method, size):
    random = np.random.default_rng(0)
    classes = np.arange(8_000) % 4
    sheet = random.random((8_000, 2)) / 2 + np.column_stack([classes % 2, classes // 2]) / 2
    data = sheet @ np.linalg.qr(random.normal(size=(6, 2))).Q.T + random.normal(0, 0.002, (8_000, 6))
    tracemalloc.start()
    result = embed(data, method, labels=classes, quality=False, **{size: 200})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8_000**2 * 2
    assert result.parameters[size] == 200
    assert "200 random" in result.notes[0] and "8,000 rows" in result.notes[0]
    assert trustworthiness(data[::9], result.coords[::9]) > (0.8 if method == "random-trees" else 0.95)


def test_trajectory_moves_only_as_the_data_does(method, drifting, digits):
    steps = [drifting[0], drifting[1], drifting[1], drifting[1] * np.float32(1.001), drifting[2]]
    result = trajectory(steps, method, labels=digits[1])
    assert result.coords.shape == (5, 300, 2)
    moves = [movement(*pair) for pair in zip(result.coords, result.coords[1:], strict=False)]
    assert moves[1] == 0
    assert moves[2] < 1e-3
    assert 0 < moves[0] < 0.15 and 0 < moves[3] < 0.15
    # No rotation or mirror image would have fitted better.
    assert moves[3] == pytest.approx(2 - 2 * np.sqrt(1 - procrustes(*result.coords[3:])[2]), abs=1e-4)
    alone = embed(steps[-1], method, labels=digits[1])
    assert result.quality[-1].recall > 0.85 * alone.quality.recall


def test_a_trajectory_that_goes_nowhere_does_not_drift(method, drifting, digits):
    frames = trajectory([drifting[0], drifting[3]] * 7, method, labels=digits[1], quality=False).coords
    assert movement(frames[3], frames[-1]) < 0.02
    assert frames[-1].std() == pytest.approx(frames[3].std(), rel=0.2)


def test_new_steps_extend_a_trajectory(method, drifting, digits, fits, write_run, monkeypatch, tmp_path):
    steps, options = drifting[:3, :100], {"labels": digits[1][:100]}
    path = write_run(steps[:2], **options)
    short = trajectory(path, method)
    write_run(steps[2:], first=3, **options)
    extended = trajectory(path, method)
    assert fits == [f"Step {step} of run.zarr" for step in (1, 2, 3)]
    assert extended.steps == [1, 2, 3]
    np.testing.assert_array_equal(extended.coords[:2], short.coords)
    monkeypatch.setenv("PENULT_CACHE_DIR", str(tmp_path / "empty"))
    np.testing.assert_array_equal(trajectory(steps, method, **options).coords, extended.coords)
