"""The compiled loops' building blocks, against NumPy and SciPy."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from penult.analyze import embed
from penult.analyze.compiled import kernel
from penult.analyze.embedding.kernels import tsne_gradient
from penult.analyze.embedding.kernels.edges import symmetric_edges
from penult.analyze.embedding.kernels.lanes import WIDTH, load, rough_power, store
from penult.common.threads import kept_threads


def as_matrix(edges):
    size = WIDTH * (len(edges.starts) - 1)
    owners = WIDTH * np.repeat(np.arange(size // WIDTH), np.diff(edges.starts)) + np.arange(len(edges.others)) % WIDTH
    matrix = np.zeros((size, size))
    np.add.at(matrix, (owners, edges.others), edges.weights)
    return matrix[np.ix_(edges.numbers, edges.numbers)]


@given(st.integers(2, 90), st.integers(0, 40), st.sampled_from([0.0, 1.0]), st.integers(1, 9), st.integers(0, 99))
def test_edges_join_both_directions(rows, count, overlap, threads, seed):
    random, count = np.random.default_rng(seed), 1 + count % (rows - 1)
    indices = ((1 + random.random((rows, rows - 1)).argsort()[:, :count] + np.arange(rows)[:, None]) % rows).astype(
        "i4"
    )
    weights, directed = random.random((rows, count), np.float32), np.zeros((rows, rows))
    np.put_along_axis(directed, indices, weights, 1)
    coords = random.integers(3, size=(rows, 2))  # with many ties
    edges = symmetric_edges(indices, weights, overlap, coords)
    np.testing.assert_allclose(as_matrix(edges), directed + directed.T - overlap * directed * directed.T, atol=1e-6)
    np.testing.assert_allclose(edges.coords(edges.points(coords)), coords - coords.mean(axis=0), atol=1e-6)
    assert [block for share in edges.shares(threads) for block in range(*share)] == list(range(len(edges.starts) - 1))


def test_a_rough_power_is_close():
    @kernel
    def raised(values, exponent, result):
        for start in range(0, len(values), WIDTH):
            store(result, start, rough_power(load(values, start), exponent))

    values, result = np.geomspace(1e-12, 1e12, 4_096, dtype=np.float32), np.empty(4_096, np.float32)
    for exponent in -0.5, 0.79, 1.93:  # UMAP's b, from the least `min_dist` to the greatest
        raised(values, exponent, result)
        np.testing.assert_allclose(result, values.astype(float) ** exponent, rtol=0.015)


@pytest.mark.parametrize("method", ["tsne", "umap"])
def test_threads_do_not_change_a_picture(method, monkeypatch, tmp_path):
    data, pictures = np.random.default_rng(0).normal(size=(12_345, 4)), []
    for threads in "13":
        monkeypatch.setenv("PENULT_THREADS", threads)
        monkeypatch.setenv("PENULT_CACHE_DIR", str(tmp_path / threads))
        options = {"perplexity": 3} if method == "tsne" else {}
        pictures.append(embed(data, method, iterations=10, quality=False, **options).coords)
    np.testing.assert_array_equal(*pictures)


def test_kernels_are_kept_when_neither_the_install_nor_home_is_writable(tmp_path, result_cache):
    (tmp_path / "job.py").write_text(
        "from penult.analyze.compiled import kernel\n"
        "@kernel(nogil=True)\n"
        "def double(x): return 2 * x\n"
        "print(double(4), len(double.stats.cache_hits))\n"
    )
    # A file in place of a folder stops the superuser too.
    (blocked := tmp_path / "__pycache__").touch()
    environment = os.environ | {"HOME": str(blocked), "XDG_CACHE_HOME": str(blocked), "NUMBA_CACHE_DIR": ""}
    outputs = [subprocess.check_output([sys.executable, tmp_path / "job.py"], env=environment, text=True) for _ in "12"]
    assert outputs == ["8 0\n", "8 1\n"]
    assert list(result_cache.rglob("*.nbc"))


def test_the_tree_is_built_again_once_the_points_have_mixed(monkeypatch):
    random, built, split = np.random.default_rng(0), [], tsne_gradient.split
    monkeypatch.setattr(tsne_gradient, "split", lambda *arguments: built.append(1) or split(*arguments))
    coords = random.random((6_000, 2)) * 30
    edges = symmetric_edges(np.roll(np.arange(6_000, dtype="i4"), 1)[:, None], np.ones((6_000, 1), "f4"), 0.0, coords)
    gradient = tsne_gradient.Gradient(edges, points := edges.points(coords), 0.7)
    with kept_threads() as spread:
        for _ in range(20):
            gradient(1.0, spread)
        assert len(built) == 1
        random.shuffle(points, axis=1)
        gradient(1.0, spread)
    assert len(built) == 2
