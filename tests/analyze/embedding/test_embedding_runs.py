"""Runs, plain arrays, trajectories and the class-pair grid, through the Python interface."""

import itertools
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.spatial import procrustes
from sklearn.decomposition import PCA

from penult.analyze import embed, trajectory
from penult.analyze.embedding import METHODS, Layout, class_pairs, method
from penult.analyze.embedding.geometry import points
from penult.common.errors import InputError
from penult.store import create_run, open_run


def test_any_step_probe_and_layer(run_path, drifting, digits):
    ids = [f"image {row}" for row in range(100)]
    with create_run(run_path) as writer:
        for step in 1, 2:
            writer.add(step, drifting[step], labels=digits[1], probe="train")
            writer.add(step, drifting[step, :100], labels=digits[1][:100], probe="test", sample_ids=ids)
            writer.add(step, drifting[step, :100, :9], probe="test", layer="early")
    result = embed(run_path, "isomap", step=1, probe="test", layer="early")
    np.testing.assert_array_equal(result.coords, embed(drifting[1, :100, :9], "isomap").coords)
    assert (result.step, result.probe, result.layer) == (1, "test", "early")
    assert result.sample_ids.tolist() == ids
    assert result.labels.tolist() == digits[1][:100].tolist()
    assert embed(open_run(run_path)).step == 2
    with pytest.raises(InputError, match="no step 7"):
        embed(run_path, step=7)


def test_max_rows_takes_the_same_rows_at_every_step(write_run, drifting, digits):
    result = trajectory(write_run(drifting), "pca", [4, 2], max_rows=50, quality=False)
    assert (result.steps, result.quality) == ([2, 4], [None, None])
    assert result.labels.tolist() == digits[1][result.rows].tolist()
    assert procrustes(result.coords[0], PCA(2).fit_transform(drifting[1, result.rows]))[2] < 1e-8
    assert result.notes == ["Embedded a random 50 of the 300 rows."]


def test_linear_methods_stream(run_path, monkeypatch):
    monkeypatch.setenv("PENULT_THREADS", "1")
    data = np.random.default_rng(0).standard_normal((150_000, 128), np.float32)
    with create_run(run_path) as writer:
        writer.add(1, data)
    for name in "pca", "svd", "random-projection":
        tracemalloc.start()
        coords = embed(run_path, name, quality=False).coords
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < data.nbytes / 2
        assert coords.shape == (150_000, 2)


def test_neighbours_are_found_once(digits, monkeypatch):
    searches, search = [], points.find_neighbours
    monkeypatch.setattr(
        points, "find_neighbours", lambda *arguments: searches.append(arguments[1]) or search(*arguments)
    )
    for seed, name in enumerate(["umap", "tsne", "isomap", "lle", "modified-lle", "spectral", "tsne"]):
        embed(digits[0], name, seed=seed)
    assert searches == [15, 90]


def test_forms_of_plain_arrays(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(60, 6, 5, 3), dtype=np.uint8)
    flat = images.reshape(60, -1)
    np.save(tmp_path / "images.npy", images)
    expected = embed(flat.astype(np.float32)).coords
    mapped = np.load(tmp_path / "images.npy", mmap_mode="r")
    for form in images, mapped, flat.tolist(), pd.DataFrame(flat), np.asfortranarray(flat, ">f2"):
        np.testing.assert_allclose(embed(form).coords, expected, atol=0.01)


@pytest.mark.parametrize(
    "data, options, message",
    [
        (np.ones(5), {}, "two rows or more"),
        (np.ones((0, 5)), {}, "two rows or more"),
        ([["a", "b"], ["c", "d"]], {}, "real numbers"),
        (csr_array(np.eye(5)), {}, "sparse"),
        (np.broadcast_to(0.0, (2_000_001, 2)), {"method": "tsne"}, "at most 2,000,000 rows"),
        (np.broadcast_to(0.0, (3_000, 2**20)), {"method": "umap"}, "at most 2,048 rows"),
        (np.eye(5), {"method": "t-sne"}, "choose from pca"),
        (np.eye(5), {"dims": 4}, "dims must be"),
        (np.eye(5), {"seed": -1}, "seed must be"),
        (np.eye(5), {"step": 1}, "no steps"),
        (np.eye(5), {"probe": "test"}, "no probes"),
        (np.eye(5), {"labels": [1, 2]}, "2 labels for 5 rows"),
        (np.eye(5), {"method": "nca"}, "needs a class"),
        (np.eye(5), {"method": "nca", "labels": np.linspace(0, 1, 5)}, "needs a class"),
        (np.eye(5), {"method": "nca", "labels": [0, 0, 0, -100, -100]}, "two classes"),
    ],
)
def test_mistakes(data, options, message):
    with pytest.raises(InputError, match=message):
        embed(data, **options)


def test_nca_follows_its_labels_and_places_unlabelled_rows(digits):
    data, classes = digits
    parity = np.where(np.arange(300) % 5, classes % 2, -100)
    by_digit, by_parity = (embed(data, "nca", labels=labels) for labels in (classes, parity))
    assert procrustes(by_digit.coords, by_parity.coords)[2] > 0.2
    hidden, known = by_parity.coords[parity < 0], by_parity.coords[parity >= 0]
    guesses = parity[parity >= 0][np.linalg.norm(hidden[:, None] - known, axis=2).argmin(axis=1)]
    assert np.mean(guesses == classes[parity < 0] % 2) > 0.9


def test_dead_and_diverged_steps_are_left_out(write_run, drifting):
    steps = drifting.copy()
    steps[0], steps[2, 5, 5] = 0, np.nan
    path = write_run(steps)
    result = trajectory(path, "pca")
    assert result.steps == [2, 4, 5]
    assert "Step 1" in result.notes[0] and "dead" in result.notes[0]
    assert "Step 3" in result.notes[1] and "NaN" in result.notes[1]
    with pytest.raises(InputError, match="No step can be embedded"):
        trajectory(path, "pca", [1, 3])


def test_a_late_step_redoes_only_the_frames_after_it(write_run, drifting):
    path = write_run(drifting[:1])
    write_run(drifting[2:4], first=3)
    gapped = trajectory(path, "mds")
    write_run(drifting[1:2], first=2)
    filled = trajectory(path, "mds")
    np.testing.assert_array_equal(filled.coords[0], gapped.coords[0])
    np.testing.assert_array_equal(filled.coords, trajectory(drifting[:4], "mds").coords)


def test_pca_frames_are_exact_when_the_axes_are_clear_and_calm_when_they_swap():
    random = np.random.default_rng(0)
    factors = np.linalg.qr(np.c_[np.ones(400), random.normal(size=(400, 5))]).Q[:, 1:]
    # The third axis overtakes the second halfway, while the units turn at random.
    steps = [
        factors * [3, 1.5, third, 0.3, 0.2] @ np.linalg.qr(random.normal(size=(5, 5))).Q
        + random.normal(0, 1e-3, (400, 5))
        for third in np.linspace(0.6, 3, 44)
    ]
    frames, alone = trajectory(steps, "pca", quality=False).coords, [PCA(2).fit_transform(step) for step in steps]
    for index in 3, 8, -1:
        assert procrustes(frames[index], alone[index])[2] < 1e-4
    assert max(procrustes(*pair)[2] for pair in itertools.pairwise(alone)) > 0.25
    assert max(procrustes(*pair)[2] for pair in itertools.pairwise(frames)) < 0.1


def test_progress_rises_to_its_total(drifting):
    calls = []
    trajectory(drifting[:2], "tsne", progress=lambda *call: calls.append(call))
    assert len(calls) > 20
    assert calls == sorted(calls)
    assert calls[-1][0] == calls[-1][1]


def test_threads_change_nothing(monkeypatch, tmp_path):
    data = np.random.default_rng(0).normal(size=(2_100, 8))
    calls = [("tsne", {"iterations": 10}), ("umap", {"iterations": 30}), ("spectral", {}), ("isomap", {})] * 2

    def coords(call):
        return embed(data, call[0], quality=False, **call[1]).coords

    monkeypatch.setenv("PENULT_THREADS", "1")
    expected = list(map(coords, calls))
    monkeypatch.setenv("PENULT_THREADS", "2")
    monkeypatch.setenv("PENULT_CACHE_DIR", str(tmp_path))
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(coords, calls)), expected)


def test_a_method_is_one_function(penult, write_run, drifting, monkeypatch):
    monkeypatch.setitem(METHODS, "columns", None)  # removed again afterwards

    @method("columns", "Columns")
    def columns(job, *, first=0):
        """The data's own columns."""
        return Layout(job.points.data[:, first : first + job.dims])

    assert procrustes(trajectory(drifting, "columns", first=4).coords[2], drifting[2, :, 4:6])[2] < 1e-9
    assert "The data's own columns. [first]" in penult("embed", "--list").out
    assert penult("embed", write_run(drifting), "-m", "columns", "--set", "first=2").code == 0

    # An edited method must not get the old one's picture, or its score, from the cache.
    before = embed(drifting[0], "columns")
    method("columns", "Columns")(lambda job, *, first=0: Layout(job.points.data[:, -2:]))
    after = embed(drifting[0], "columns")
    assert procrustes(after.coords, drifting[0, :, -2:])[2] < 1e-9
    assert after.quality != before.quality


def test_class_pairs(digits):
    data, classes = digits
    grid = class_pairs(data, labels=classes)
    assert len(grid.panels) == 55
    for pair in (3, 8), (5, 5):
        inside = np.isin(classes, pair)
        reference = PCA(2, svd_solver="full").fit(data[inside].astype(float))
        assert grid.panels[pair].members.tolist() == np.flatnonzero(inside).tolist()
        np.testing.assert_allclose(grid.panels[pair].coords, reference.transform(data[inside]), atol=1e-2)
        np.testing.assert_allclose(grid.panels[pair].explained_variance, reference.explained_variance_ratio_, rtol=1e-3)


def test_class_pairs_of_many_or_named_classes(digits):
    names = np.array([f"class {row % 150}" for row in range(299)] + ["alone"])
    grid = class_pairs(digits[0], labels=names)
    assert len(grid.shown_classes) == 10
    assert "10 largest of 151" in grid.notes[0]
    chosen = class_pairs(digits[0], labels=names, classes=["class 7", "alone"])
    assert [len(panel.members) for panel in chosen.panels.values()] == [2, 3, 1]
    with pytest.raises(InputError, match="No row has the class 'cat'"):
        class_pairs(digits[0], labels=names, classes=["cat"])


def test_class_pairs_of_a_wide_layer_are_exact_and_cached(monkeypatch):
    random, labels = np.random.default_rng(0), np.arange(90) % 3
    data = (random.normal(size=(90, 6)) * 0.6 ** np.arange(6) @ random.normal(size=(6, 500)) + 50).astype(np.float32)
    data[labels == 2] = data[2]
    grid = class_pairs(data, labels=labels)
    exact = PCA(2, svd_solver="full").fit(values := data[labels < 2].astype(float))
    np.testing.assert_allclose(np.abs(grid.panels[0, 1].coords), np.abs(exact.transform(values)), atol=1e-4)
    assert grid.panels[0, 1].explained_variance == pytest.approx(exact.explained_variance_ratio_)
    assert not grid.panels[2, 2].coords.any()
    monkeypatch.setattr("penult.analyze.embedding.pairs._panels", None)
    assert class_pairs(data, labels=labels).table().equals(grid.table())
