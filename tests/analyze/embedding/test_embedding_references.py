"""Each method and kernel against an independent implementation."""

import os
import subprocess
import sys
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components
from scipy.spatial import procrustes
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.stats import spearmanr
from sklearn import decomposition, ensemble, manifold, neighbors
from sklearn.datasets import load_digits, make_swiss_roll
from sklearn.manifold._t_sne import _joint_probabilities_nn, _kl_divergence

from penult.analyze import embed, nearest
from penult.analyze.embedding.kernels.tsne_gradient import Gradient
from penult.analyze.embedding.methods.tsne import joint_probabilities
from penult.analyze.embedding.methods.umap import fuzzy_graph, similarity_curve
from penult.analyze.embedding.quality import score
from penult.analyze.embedding.rows import Rows
from penult.analyze.nearest import find_neighbours, search_cells
from penult.common.threads import kept_threads
from tests.analyze.embedding.test_embedding_kernels import as_matrix


def assert_same_axes(ours, theirs, tolerance):
    signs = np.sign(np.sum(ours * theirs, axis=0))
    np.testing.assert_allclose(ours * signs / theirs.std(axis=0), theirs / theirs.std(axis=0), atol=tolerance)


def recall(data, coords):
    return score(Rows(data), coords).recall


@pytest.mark.parametrize("rows, columns", [(400, 30), (9_000, 260), (150, 3_000)])
@pytest.mark.parametrize("first_axis", [1, 3_000])
def test_pca_and_svd_are_exact(rows, columns, first_axis):
    random = np.random.default_rng(0)
    spectrum = np.r_[first_axis, 0.9 ** np.arange(1, 30)]
    data = (random.normal(size=(rows, 30)) * spectrum @ random.normal(size=(30, columns)) + 5).astype(np.float32)
    exact = decomposition.PCA(3, svd_solver="full").fit(data.astype(float))
    ours = embed(data, "pca", dims=3, quality=False)
    assert_same_axes(ours.coords, exact.transform(data.astype(float)), 2e-3)
    assert ours.parameters["explained_variance"] == pytest.approx(exact.explained_variance_ratio_, rel=1e-3)
    truncated = decomposition.TruncatedSVD(2, algorithm="arpack", random_state=0).fit_transform(data.astype(float))
    assert_same_axes(embed(data, "svd", quality=False).coords, truncated, 2e-3)


def test_random_projection_keeps_distances_on_average(digits):
    data = digits[0][:40]
    squares = [pdist(embed(data, "random-projection", seed=seed, quality=False).coords) ** 2 for seed in range(60)]
    assert np.mean(squares) == pytest.approx(np.mean(pdist(data) ** 2), rel=0.1)


def test_isomap(digits):
    theirs = manifold.Isomap(n_neighbors=15).fit_transform(digits[0].astype(float))
    assert_same_axes(embed(digits[0], "isomap", landmarks=300).coords, theirs, 1e-3)
    assert procrustes(embed(digits[0], "isomap").coords, theirs)[2] < 0.02


@pytest.mark.parametrize("method, variant", [("lle", "standard"), ("modified-lle", "modified")])
@pytest.mark.parametrize("kind", ["wide", "narrow"])
def test_lle(digits, method, variant, kind):
    data = digits[0] if kind == "wide" else make_swiss_roll(400, noise=0.05, random_state=0)[0].astype(np.float32)
    solver = manifold.LocallyLinearEmbedding(n_neighbors=15, method=variant, eigen_solver="dense")
    assert procrustes(embed(data, method).coords, solver.fit_transform(data.astype(float)))[2] < 1e-3


@pytest.mark.parametrize("rows", [150, 300])
def test_spectral(digits, rows):
    theirs = manifold.SpectralEmbedding(n_neighbors=15, random_state=0).fit_transform(digits[0][:rows].astype(float))
    assert_same_axes(embed(digits[0][:rows], "spectral").coords, theirs / np.sqrt(np.mean(theirs**2, axis=0)), 1e-3)


def test_spectral_orders_a_long_curve():
    along = np.linspace(0, 1, 6_000) ** 1.1
    coords = embed(np.column_stack([along, along**2]), "spectral", n_neighbors=4, quality=False).coords
    assert abs(spearmanr(coords[:, 0], along).statistic) > 0.9999


@pytest.mark.parametrize("landmarks, allowance", [(300, 1.01), (150, 1.06)])
def test_mds_reaches_the_same_stress(digits, landmarks, allowance):
    wanted = pdist(digits[0])
    start = decomposition.PCA(2).fit_transform(digits[0].astype(float))
    theirs = manifold.smacof(squareform(wanted), init=start, n_init=1, eps=1e-6)[0]
    ours = embed(digits[0], "mds", landmarks=landmarks).coords
    assert np.sum((pdist(ours) - wanted) ** 2) < allowance * np.sum((pdist(theirs) - wanted) ** 2)


def test_random_trees(digits):
    leaves = ensemble.RandomTreesEmbedding(1_000, max_depth=5, random_state=0).fit_transform(digits[0])
    theirs = decomposition.PCA(3, svd_solver="arpack", random_state=0).fit_transform(leaves)
    assert procrustes(embed(digits[0], "random-trees", trees=1_000, dims=3).coords, theirs)[2] < 0.15


def test_nca_separates_classes_as_well(digits):
    data, classes = digits

    def expected_accuracy(coords):
        chances = np.exp(-(squared := squareform(pdist(coords) ** 2) + np.diag([np.inf] * 300)) + squared.min(axis=0))
        return np.mean((chances * (classes[:, None] == classes)).sum(axis=0) / chances.sum(axis=0))

    theirs = neighbors.NeighborhoodComponentsAnalysis(2, random_state=0).fit_transform(data, classes)
    assert expected_accuracy(embed(data, "nca", labels=classes).coords) > expected_accuracy(theirs) - 0.02


@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize("angle, tolerance", [(0, 1e-3), (0.7, 0.03)])
def test_tsne_affinities_and_gradient(digits, dims, angle, tolerance):
    data = digits[0]
    graph = neighbors.kneighbors_graph(data, 90, mode="distance").power(2)
    theirs = _joint_probabilities_nn(graph, 30, 0).toarray()
    coords = np.random.default_rng(0).normal(0, 8, (300, dims)).astype(np.float32)
    ours = joint_probabilities(find_neighbours(data, 90), 30, coords)
    np.testing.assert_allclose(as_matrix(ours), theirs, atol=2e-3 * theirs.max())

    exact = _kl_divergence(coords.astype(float).ravel(), squareform(theirs), 1, 300, dims)[1]
    with kept_threads() as spread:
        gradient = 4 * Gradient(ours, ours.points(coords), angle)(1, spread).T[ours.numbers]
    assert np.linalg.norm(gradient.ravel() - exact) < tolerance * np.linalg.norm(exact)


def test_tsne_keeps_as_many_neighbours(digits):
    theirs = manifold.TSNE(random_state=0).fit_transform(digits[0])
    assert embed(digits[0], "tsne").quality.recall > 0.97 * recall(digits[0], theirs)


def test_umap_has_the_same_graph_and_keeps_as_many_neighbours(digits, tmp_path):
    data = digits[0][:100]
    np.save(tmp_path / "data.npy", data)
    script = """
import numpy, umap
model = umap.UMAP(n_epochs=100, random_state=0).fit(numpy.load("data.npy"))
numpy.savez("theirs.npz", graph=model.graph_.toarray(), coords=model.embedding_, curve=[model._a, model._b])
"""
    # On so few rows, interpreting umap-learn is much quicker than compiling it.
    subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, check=True
    )
    theirs = np.load(tmp_path / "theirs.npz")
    np.testing.assert_allclose(as_matrix(fuzzy_graph(find_neighbours(data, 14), data)), theirs["graph"], atol=0.011)
    assert similarity_curve(0.1) == pytest.approx(theirs["curve"], rel=1e-4)
    assert embed(data, "umap", iterations=100).quality.recall > 0.97 * recall(data, theirs["coords"])


@pytest.mark.parametrize(("tile", "most"), [(320, 40), (9, 3)])
@given(st.integers(2, 400), st.integers(1, 20), st.integers(0, 39), st.sampled_from([0, 1e4]), st.integers(0, 99))
def test_neighbours_are_exact(tile, most, rows, columns, count, gap, seed):
    random = np.random.default_rng(seed)
    data = (random.normal(size=(rows, columns)) + gap * random.integers(2, size=(rows, 1))).astype(np.float32)
    distances = cdist(data, data) + np.diag([np.inf] * rows)
    with patch("penult.analyze.nearest._TILE_ROWS", tile):
        found = find_neighbours(data, min(1 + count % most, rows - 1))
    expected = np.sort(distances)[:, : found.indices.shape[1]]
    np.testing.assert_allclose(np.take_along_axis(distances, found.indices, 1), expected, rtol=1e-3, atol=2e-3)
    np.testing.assert_allclose(found.distances, expected, rtol=1e-3, atol=2e-3)


def test_an_outlier_does_not_flatter_the_score(digits):
    data = digits[0].copy()
    coords = data[:, 20:22].copy()
    data[0] *= 1e9
    expected = manifold.trustworthiness(cdist(data, data), coords, n_neighbors=15, metric="precomputed")
    # Seen from the outlier all rows tie, so its own share of the score is the tolerance.
    assert score(Rows(data), coords).trustworthiness == pytest.approx(expected, abs=1 / 300)


def test_cells_find_nearly_all_neighbours():
    data = load_digits().data.astype(np.float32)
    fifteenth = neighbors.NearestNeighbors(n_neighbors=15).fit(data).kneighbors()[0][:, -1:]
    found = search_cells(data, 15, candidates=1_000)
    true_distances = np.linalg.norm(data[found.indices] - data[:, None], axis=2)
    np.testing.assert_allclose(found.distances, true_distances, rtol=1e-3)
    assert np.mean(true_distances <= fifteenth + 1e-3) > 0.98
    assert (found.indices != np.arange(len(data))[:, None]).all()


@given(st.integers(2, 12), st.integers(0, 99), st.sampled_from(["isomap", "lle", "spectral"]))
def test_any_number_of_parts_is_joined(parts, seed, method):
    random = np.random.default_rng(seed)
    data = random.normal(size=(parts, 8, 5)) + random.normal(0, 300, (parts, 1, 5))
    result = embed(data.reshape(-1, 5), method, n_neighbors=5, quality=False)
    graph = neighbors.kneighbors_graph(data.reshape(-1, 5), 4 if method == "spectral" else 5)
    assert result.parameters["graph_parts"] == connected_components(graph)[0] >= parts
    assert np.isfinite(result.coords).all()


@given(st.integers(20, 600), st.integers(1, 20), st.integers(1, 19), st.sampled_from([0, 1e4]), st.integers(0, 99))
def test_cells_give_true_distances_to_distinct_other_rows(rows, columns, count, gap, seed):
    random = np.random.default_rng(seed)
    data = (random.normal(size=(rows, columns)) + gap * random.integers(2, size=(rows, 1))).astype(np.float32)
    data[1] = data[0] + np.float32(1e-3)
    distances = cdist(data, data) + np.diag([np.inf] * rows)
    found = search_cells(data, count, candidates=rows)
    np.testing.assert_allclose(found.distances, np.take_along_axis(distances, found.indices, 1), rtol=1e-3, atol=2e-3)
    assert (np.diff(found.distances) >= 0).all() and (np.diff(np.sort(found.indices)) > 0).all()
    assert np.mean(found.distances <= np.sort(distances)[:, count - 1, None] * 1.001 + 2e-3) > 0.9


def test_rows_of_very_different_lengths_are_not_all_compared(monkeypatch):
    random, pairs, compare = np.random.default_rng(0), [], nearest._squared_apart
    data = (random.normal(size=(6_000, 64)) * random.lognormal(size=(6_000, 1))).astype(np.float32)
    monkeypatch.setattr(
        nearest, "_squared_apart", lambda *each: pairs.append(each[1].size * each[2].size) or compare(*each)
    )
    search_cells(data, 5, candidates=800)
    assert sum(pairs) < 2 * 800 * len(data)
