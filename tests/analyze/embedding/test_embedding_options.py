"""Cosine distance, several probes, placed rows, and other libraries' estimators."""

import io
import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import procrustes
from sklearn.decomposition import NMF, PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.manifold import Isomap, trustworthiness
from sklearn.neighbors import KNeighborsClassifier
from sklearn.random_projection import GaussianRandomProjection

from penult.analyze import embed, trajectory
from penult.store import InputError, create_run


@pytest.fixture
def two_probes(tmp_path, drifting, digits):
    """The test probe has no class "a", so it numbers its own text labels differently."""
    names, test = np.array(list("abcdefghij"))[digits[1]], np.flatnonzero(digits[1])[-90:]
    with create_run(tmp_path / "run.zarr") as writer:
        for step, values in enumerate(drifting[:2], 1):
            writer.add(step, values[:200], labels=names[:200])
            writer.add(step, values[test], labels=names[test], probe="test")
    return tmp_path / "run.zarr", np.r_[:200, test], names


@pytest.mark.parametrize("method", ["pca", "isomap"])
def test_cosine_distance_ignores_each_rows_length(method, digits, write_run):
    stretched = digits[0] * np.random.default_rng(0).lognormal(0, 2, (300, 1)).astype(np.float32)
    stretched_run = write_run([stretched])
    embed(stretched_run, method)  # whose cached result must not be taken
    found = embed(stretched_run, method, distance="cosine")
    assert procrustes(found.coords, embed(digits[0], method, distance="cosine").coords)[2] < 1e-6
    wanted = trustworthiness(stretched, found.coords, n_neighbors=15, metric="cosine")
    assert found.quality.trustworthiness == pytest.approx(wanted, abs=1e-3) and found.parameters["distance"] == "cosine"


def test_several_probes_share_one_picture(two_probes, drifting, penult, tmp_path):
    path, rows, names = two_probes
    table = pd.read_csv(io.StringIO(penult("embed", path, "--probe", "train", "--probe", "test").out))
    np.testing.assert_allclose(table[["x", "y"]], embed(drifting[1][rows]).coords, atol=1e-2)
    assert (
        table["probe"].tolist() == ["train"] * 200 + ["test"] * 90 and table["class"].tolist() == names[rows].tolist()
    )
    options = "--probe", "train", "--probe", "test", "--max-rows", 50, "--all-steps", "-o", tmp_path / "both.npz"
    assert penult("embed", path, *options).code == 0
    assert np.load(tmp_path / "both.npz")["probes"].tolist() == ["train"] * 50 + ["test"] * 50


@pytest.mark.parametrize("method", ["pca", "svd", "random-projection", "nca"])
def test_a_linear_picture_places_rows_by_its_own_projection(method, drifting, digits):
    frame = trajectory(drifting[:2, :100], method, labels=digits[1][:100], quality=False).frames[1]
    shares = np.random.default_rng(0).dirichlet(np.ones(100), 20) * 3 - 0.02
    np.testing.assert_allclose(
        frame.place(shares @ drifting[1, :100]), shares @ frame.coords, atol=1e-3 * frame.coords.std()
    )


def test_placed_rows_land_among_their_class_and_move_nothing(two_probes, drifting, digits):
    path, rows, _ = two_probes
    alone, both = embed(path, "tsne"), embed(path, "tsne", place="test")
    np.testing.assert_array_equal(both.coords[:200], alone.coords)
    np.testing.assert_allclose(both.coords[200:], alone.place(drifting[1][rows[200:]]), atol=1e-3)
    np.testing.assert_allclose(alone.place(drifting[1][:1]), alone.coords[:1], atol=1e-3)
    placed, true = (
        KNeighborsClassifier(1).fit(each[:200], digits[1][:200]).score(each[200:], digits[1][rows[200:]])
        for each in (both.coords, drifting[1][rows])
    )
    assert placed > true - 0.05 and both.quality == alone.quality
    with pytest.raises(InputError, match="40 values, and the new ones have 64"):
        alone.place(digits[0])


def test_an_estimator_gets_the_rows_as_they_are(digits):
    data, classes = np.abs(digits[0][[0, *range(120)]]), digits[1][[0, *range(120)]]
    for estimator, labels in (
        (NMF(3, init="nndsvd", random_state=1, tol=0.1), ()),
        (LinearDiscriminantAnalysis(n_components=2), (classes,)),
    ):
        found = embed(data, estimator, labels=classes)
        assert not hasattr(estimator, "n_features_in_") and 0 < found.quality.recall < 1
        np.testing.assert_allclose(found.coords, estimator.fit_transform(data, *labels), atol=1e-5)


def test_an_estimator_is_seeded_aligned_and_never_cached(drifting):
    first, again, other = (embed(drifting[0], GaussianRandomProjection(), seed=seed).coords for seed in (1, 1, 2))
    assert first.shape == (300, 2) and (first == again).all() and (first != other).all()
    plain, white = (trajectory([drifting[0], -drifting[0]], PCA(whiten=each), quality=False) for each in (False, True))
    np.testing.assert_allclose(plain.coords[0], plain.coords[1], atol=1e-2)
    assert white.coords.std() == pytest.approx(1, abs=0.01) and white.parameters["estimator"]["whiten"] is True


def test_an_estimator_on_the_command_line(penult, write_run, drifting, tmp_path):
    options = "-m", "sklearn.manifold:Isomap", "--set", "n_neighbors=9,metric=manhattan", "-o", tmp_path / "i.npz"
    assert penult("embed", write_run(drifting[:1]), *options).code == 0
    saved = np.load(tmp_path / "i.npz")
    assert procrustes(saved["coords"], Isomap(n_neighbors=9, metric="manhattan").fit_transform(drifting[0]))[2] < 1e-6
    assert json.loads(str(saved["description"]))["parameters"]["estimator"]["n_neighbors"] == 9


@pytest.mark.parametrize(
    ("method", "options", "problem"),
    [
        ("sklearn.manifold:Isomap", {}, "no embedding method"),  # only the command line imports code by name
        (Isomap, {}, "an object with fit_transform"),
        (PCA(10), {}, "dims must be"),
        (Isomap(n_neighbors=-1), {}, "Isomap failed with"),
        ("pca", {"distance": "manhattan"}, "euclidean or cosine"),
        ("pca", {"place": "train"}, "named twice"),
    ],
)
def test_mistakes(write_run, drifting, method, options, problem):
    with pytest.raises(InputError, match=problem):
        embed(write_run(drifting[:1]), method, **options)


def test_umap_learn_gives_densmap_and_supervised_umap():
    script = """
import numpy as np, umap
from penult.analyze import embed
data, labels = np.random.default_rng(0).normal(size=(14, 4)).astype("f4"), np.arange(14) % 2
for name, settings, given in ("densmap", {"densmap": True}, None), ("supervised-umap", {}, labels):
    theirs = umap.UMAP(n_neighbors=3, random_state=0, n_jobs=1, **settings).fit_transform(data, given)
    print(np.array_equal(embed(data, name, labels=labels, n_neighbors=3).coords, theirs))
"""
    # On so few rows, interpreting umap-learn is much quicker than compiling it.
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).split() == ["True"] * 2
