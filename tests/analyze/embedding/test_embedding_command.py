"""`penult embed` and the files that it writes."""

import io
import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from penult.analyze import embed, trajectory
from penult.analyze.embedding import class_pairs
from penult.service.figures.embeddings import class_pairs_figure, embedding_figure
from penult.service.figures.files import encode_embedding


def test_coordinates(penult, write_run, drifting, digits, tmp_path):
    path = write_run(drifting)
    options = ["--method", "tsne", "--step", 2, "--dims", 3, "--seed", 5, "--set", "perplexity=12"]
    done = penult("embed", path, *options, "-o", tmp_path / "a.npz", "-o", tmp_path / "a.csv")
    expected = embed(drifting[1], "tsne", dims=3, seed=5, perplexity=12)
    assert (done.code, done.out) == (0, "")
    assert f"recall {expected.quality.recall:.3f}" in done.err
    saved = dict(np.load(tmp_path / "a.npz"))
    np.testing.assert_array_equal(saved["coords"], expected.coords)
    assert (saved["step"], saved["recall"]) == (2, expected.quality.recall)
    assert json.loads(str(saved["description"]))["parameters"]["perplexity"] == 12
    table = pd.read_csv(tmp_path / "a.csv")
    np.testing.assert_array_equal(table[["x", "y", "z"]].astype("float32"), expected.coords)
    assert table["label"].tolist() == digits[1].tolist()
    assert penult("embed", path, *options).out == (tmp_path / "a.csv").read_text()
    assert json.loads(penult("embed", path, *options, "--format", "json").out)[7]["sample_id"] == 7


@pytest.mark.parametrize("name", ["metrics.csv", "features.npz"])
def test_a_users_own_file_is_replaced_only_when_asked(penult, write_run, drifting, tmp_path, name):
    path, theirs, fresh = write_run(drifting[:2]), tmp_path / name, tmp_path / "fresh.csv"
    theirs.write_bytes(b"step,loss")
    done = penult("embed", path, "-o", fresh, "-o", theirs)
    assert done.code == 1 and "--overwrite" in done.err and theirs.read_bytes() == b"step,loss" and not fresh.exists()
    assert penult("embed", path, "-o", theirs, "--overwrite").code == 0
    ours = theirs.read_bytes()
    assert penult("embed", path, "-o", theirs, "--step", 1).code == 0 and theirs.read_bytes() not in (
        ours,
        b"step,loss",
    )


@pytest.mark.parametrize(("options", "steps"), [("--steps 1,4..", [1, 4, 5]), ("--every 3", [1, 4, 5])])
def test_a_trajectory_over_chosen_steps_ends_at_the_last_of_them(penult, write_run, drifting, options, steps):
    table = pd.read_csv(io.StringIO(penult("embed", path := write_run(drifting), *options.split()).out))
    np.testing.assert_allclose(table[["x", "y"]], np.vstack(trajectory(path, steps=steps).coords), rtol=1e-6)


def test_trajectory_files(penult, write_run, drifting, tmp_path):
    outputs = [part for suffix in ("npz", "csv", "png", "gif") for part in ("-o", tmp_path / f"t.{suffix}")]
    assert penult("embed", write_run(drifting), "--all-steps", "--every", 2, *outputs).code == 0
    saved, expected = dict(np.load(tmp_path / "t.npz")), trajectory(drifting[::2])
    np.testing.assert_array_equal(saved["coords"], expected.coords)
    assert saved["steps"].tolist() == [1, 3, 5]
    assert saved["recall"].tolist() == [quality.recall for quality in expected.quality]
    table = pd.read_csv(tmp_path / "t.csv")
    np.testing.assert_allclose(table[table["step"] == 3][["x", "y"]], expected.coords[1], rtol=1e-6)
    with Image.open(tmp_path / "t.gif") as animation:
        assert animation.n_frames == 13
        assert len(animation.convert("RGB").getcolors()) > 10


@pytest.mark.parametrize("suffix, start", [("png", b"\x89PNG"), ("svg", b"<?xml"), ("PDF", b"%PDF")])
def test_pictures(penult, write_run, drifting, tmp_path, suffix, start):
    assert penult("embed", write_run(drifting[:1]), "-o", tmp_path / f"p.{suffix}").code == 0
    assert (tmp_path / f"p.{suffix}").read_bytes().startswith(start)


@pytest.mark.parametrize("labels, colours", [(None, 1), (np.arange(300) % 150, 100), (np.linspace(0, 1, 300), 100)])
@pytest.mark.parametrize("dims", [2, 3])
def test_every_row_is_drawn_whatever_the_labels(digits, labels, colours, dims):
    figure = embedding_figure(embed(digits[0], labels=labels, dims=dims))
    figure.savefig(io.BytesIO(), format="raw", dpi=30)
    (points,) = figure.axes[0].collections
    assert len(points.get_offsets()) == 300
    assert len(np.unique(points.get_facecolors()[:, :3], axis=0)) >= colours
    assert not figure.legends


def test_animation_in_three_dimensions(drifting):
    with Image.open(io.BytesIO(encode_embedding(trajectory(drifting[:2], dims=3), "gif"))) as animation:
        assert animation.n_frames == 7


def test_names_stay_text(digits):
    names = np.array(["=1+1", r"$\broken{$", "_<b>"])[digits[1] % 3]
    result = embed(digits[0], labels=names)
    assert pd.read_csv(io.BytesIO(encode_embedding(result, "csv")))["class"][0] == "'=1+1"
    assert b"<b>" not in encode_embedding(result, "svg")
    assert {text.get_text() for text in embedding_figure(result).legends[0].get_texts()} == set(names)


def test_class_pairs(penult, write_run, drifting, tmp_path):
    path = write_run(drifting[:1])
    outputs = [part for suffix in ("npz", "png") for part in ("-o", tmp_path / f"g.{suffix}")]
    assert penult("embed", path, "--class-pairs", "--classes", "3,8,5", *outputs).code == 0
    grid, saved = class_pairs(path, classes=[3, 8, 5]), np.load(tmp_path / "g.npz")
    np.testing.assert_array_equal(saved["coords"][(saved["pairs"] == (8, 5)).all(axis=1)], grid.panels[8, 5].coords)
    table = pd.read_csv(io.StringIO(penult("embed", path, "--class-pairs", "--classes", "3,8").out))
    assert set(table.query("first == 3 and second == 8")["label"]) == {3, 8}
    drawn = [len(axes.collections[0].get_offsets()) for axes in class_pairs_figure(grid).axes]
    assert drawn == [len(panel.members) for panel in grid.panels.values()]


def test_array_files(penult, digits, tmp_path):
    images, classes = digits[0].reshape(-1, 8, 8), digits[1]
    np.save(tmp_path / "images.npy", images)
    np.savetxt(tmp_path / "labels.txt", classes, fmt="%d")
    np.savez(tmp_path / "both.npz", images=images, labels=classes)
    np.savez(tmp_path / "two.npz", a=images, b=images + 1)
    expected = encode_embedding(embed(images, labels=classes), "csv").decode()
    assert penult("embed", tmp_path / "images.npy", "--labels", tmp_path / "labels.txt").out == expected
    assert penult("embed", tmp_path / "both.npz").out == expected
    assert penult("embed", f"{tmp_path}/two.npz:a", "--labels", tmp_path / "both.npz").out == expected
    assert "two.npz:b" in penult("embed", tmp_path / "two.npz").err
    before = (tmp_path / "both.npz").read_bytes()
    assert "would destroy it" in penult("embed", both := tmp_path / "both.npz", "-o", both, "--overwrite").err
    assert (tmp_path / "both.npz").read_bytes() == before


@pytest.mark.parametrize(
    "options, message",
    [
        ("-o x.jpg", "end its name in .npz"),
        ("-o x.gif", "--all-steps"),
        ("-o nowhere/x.png", "folder that exists"),
        ("--step 1 --all-steps", "cannot be combined"),
        ("--class-pairs -m tsne", "always draws PCA"),
        ("--every 2 --step 1", "cannot be combined"),
        ("-m tsne --set perplexity", "a name and a number"),
        ("-m tsne --set perplexity=300", "from 1 to 299"),
        ("-m tsne --set perplexity=5 --set perplexity=9", "perplexity twice"),
        ("--set seed=3", "no parameter 'seed'"),
        ("--probe other", "no probe 'other'"),
    ],
)
def test_mistakes(penult, write_run, drifting, options, message):
    done = penult("embed", write_run(drifting[:1]), *options.split())
    assert (done.code, done.out) == (1, "")
    assert message in done.err


def test_a_second_process_compiles_nothing_and_a_cached_result_imports_no_solver(digits, tmp_path):
    np.save(tmp_path / "data.npy", digits[0][:50])
    script = """
import sys, numpy
from penult.analyze import embed
for method in "tsne", "umap":
    embed(numpy.load(sys.argv[1]), method)
print(sorted({"numba", "scipy", "sklearn", "umap", "torch", "matplotlib"} & sys.modules.keys()))
"""
    for name in "tsne", "umap":
        embed(digits[0][:40], name)

    def run():
        command = [sys.executable, "-c", script, tmp_path / "data.npy"]
        return subprocess.check_output(command, text=True, env={**os.environ, "NUMBA_DEBUG_CACHE": "1"})

    first = run()
    assert "data loaded" in first and "data saved" not in first
    assert first.endswith("['numba', 'scipy']\n")
    assert run() == "[]\n"
