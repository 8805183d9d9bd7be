import ast
import importlib
import re
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import pearsonr
from sklearn.neighbors import NearestNeighbors

from penult.store import open_run
from penult.studies import run_study
from penult.studies.papers.memorization_pictures import same_class_share
from penult.studies.papers.vovu_findings import agreement
from penult.studies.write_up import WriteUp
from tests.docs_examples import ROOT, commands, examples


def table(folder, name):
    return pd.read_csv(folder / "tables" / f"{name}.csv", dtype={"variant": str})


def assert_figures_are_drawn(folder, *expected):
    page = (folder / "results.md").read_text()
    linked = re.findall(r"\]\(figures/(.*?)\.png\)", page)
    assert set(expected) <= set(linked)
    for name in linked:
        with Image.open(folder / "figures" / f"{name}.png") as picture:
            assert np.ptp(np.asarray(picture.convert("L"))) > 100


def test_vovu(penult, tmp_path, digit_folder):
    data = [f"--data={name}={digit_folder}" for name in ("fashion-mnist", "cifar10")]
    done = penult("study", "vovu", "--scale", "smoke", "-o", tmp_path, "--device", "cpu", *data)
    assert done.code == 0 and done.out == (tmp_path / "results.md").read_text()
    assert "Fashion-MNIST: read from an image folder, resized to 28 x 28." in done.out

    run, found = open_run(tmp_path / "runs" / "table-1.zarr"), table(tmp_path, "table-1")
    vovu = [run.activations(step)[:].astype(float).var(axis=0).var() for step in run.steps]
    row = found.set_index(["signal", "samples"]).loc["VOVU", 50]
    assert (row["r"], row["p"]) == pytest.approx(tuple(pearsonr(vovu, run.series("test_loss"))), rel=1e-4)
    assert set(found["signal"]) == {"VOVU", "validation", "SDR"}
    assert table(tmp_path, "layers")["units"].tolist() == [32, 24, 16]
    assert sorted(table(tmp_path, "cnn")["rate"]) == [0.0008, 0.001, 0.0012]
    assert table(tmp_path, "dropout")["dropout"].tolist() == [0, 0.5, 0, 0.5]
    assert_figures_are_drawn(tmp_path, "table-1", "layers", "mlp", "pairs", "cnn", "dropout")


def test_diversity_and_a_second_call_trains_nothing(tmp_path, digit_folder):
    options = {"data": {"mnist": digit_folder}, "skip": ["cifar10", "cifar100", "fashion-mnist"]}
    page = run_study("diversity", tmp_path, "smoke", **options)
    assert "CIFAR-100: skipped" in page.markdown
    parts = page.tables["decomposition"]
    assert set(parts["layer"]) == {1, 2} and (parts["estimation_error"] > 0).sum() >= 4
    np.testing.assert_allclose(parts["error - diversity"], parts["estimation_error"], rtol=1e-5)
    last = page.tables["definitions"].query("metric == 'diversity'")["last"]
    np.testing.assert_allclose(parts.query("epoch == 10")["diversity"], last, rtol=1e-5)
    assert_figures_are_drawn(tmp_path, "accuracy", "definitions", "decomposition")

    again = run_study("diversity", tmp_path, "smoke", **options, progress=lambda *done: pytest.fail("it trained"))
    assert again.markdown == page.markdown


def test_memorization_by_the_documented_command(penult, tmp_path, monkeypatch, digit_folder):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cifar10").symlink_to(digit_folder)
    (arguments,) = (words for words in commands(examples("docs/studies.md", "sh")[0]) if "smoke" in words)
    assert penult(*arguments).code == 0
    folder = tmp_path / "penult-studies" / "memorization-smoke"

    found = table(folder, "table-1").set_index(["classes", "variant", "network"])
    assert found.loc[3, "shuffled", "tNet"][["paper's train %", "paper's test %"]].tolist() == [99.99, 54.83]
    assert found.loc[2, "permuted", "small net"].isna()["paper's test %"]
    run = open_run(folder / "runs" / "cifar3-noise-tnet.zarr")
    scores = [
        (
            (run.activations(step, "test")[:] @ run.head(step).weight.T + run.head(step).bias).argmax(1)
            == run.labels("test")
        ).mean()
        for step in run.steps
    ]
    assert found.loc[3, "noise", "tNet"]["test %"] == pytest.approx(100 * max(scores))
    # One permutation of the bytes is a rotation, which changes no principal component.
    shares = table(folder, "embeddings").set_index("method").loc["PCA"]
    assert shares["permuted %"] == pytest.approx(shares["true %"]) and shares["true %"] > shares["noise %"] + 20
    assert table(folder, "verdict-counts")["runs"].sum() == 2 * len(table(folder, "verdicts")) == 8
    assert_figures_are_drawn(folder, "curves-2", "curves-3", "samples", "pairs-noise", "embeddings", "last-layer-tsne")


def test_the_documented_control(tmp_path, monkeypatch, digit_folder):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cifar10").symlink_to(digit_folder)
    names = {}
    for example in examples("docs/studies.md"):
        exec(example, names)
    image, _ = names["train_set"][0]
    assert image.shape == (3, 32, 32) and image.equal(names["train_set"][0][0])
    assert not image[0].equal(image[1])  # the digits are grey until their bytes are shuffled


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--data", "some/folder"], "such as --data cifar10=DIR"),
        (["--data", "cifar=folder"], "no data set 'cifar': choose from"),
        (["--data", "cifar10=nowhere"], "nowhere does not hold CIFAR-10"),
        (["--skip", "mnist,cifar10"], "Nothing is left"),
        (["--device", "cuda:99"], "no device 'cuda:99' here: choose from auto, cpu"),
        (["-o", "s3://bucket/results"], "must be on a local disk"),
        ([], "Cannot download"),
    ],
)
def test_a_mistake_is_one_sentence_and_leaves_nothing(penult, tmp_path, arguments, message):
    output = [] if "-o" in arguments else ["-o", tmp_path / "out"]
    done = penult("study", "memorization", *output, *arguments)
    assert done.code == 1 and message in done.err.splitlines()[-1] and not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["results.md", "penult-study.txt"])
def test_a_folder_of_other_work_is_left_alone(penult, tmp_path, name):
    (tmp_path / name).write_text("vovu at paper scale")
    assert "holds something other than" in penult("study", "vovu", "-o", tmp_path).err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["vovu at paper scale"]


@given(st.lists(st.tuples(*[st.integers(0, 3)] * 6), min_size=1, max_size=12), st.booleans())
def test_agreement_counts_pairs_of_different_networks(rows, same_widths):
    points = pd.DataFrame(rows, columns=["network", "widths", "vovu", "test_loss", "test_accuracy", "train_loss"])
    pairs = [
        (a, b)
        for a, b in combinations(points.itertuples(), 2)
        if a.network != b.network and (a.widths == b.widths or not same_widths)
    ]
    wins = [
        50
        if a.vovu == b.vovu or a.test_accuracy == b.test_accuracy
        else 100 * ((a.vovu < b.vovu) == (a.test_accuracy > b.test_accuracy))
        for a, b in pairs
    ]
    found = agreement(points, same_widths)
    assert found["pairs"] == len(pairs)
    assert found["lower VOVU, higher test accuracy %"] == pytest.approx(np.mean(wins) if wins else np.nan, nan_ok=True)


def test_same_class_share_matches_scikit_learn():
    random = np.random.default_rng(0)
    labels = random.integers(0, 3, 90)
    coords = random.normal(labels[:, None], size=(90, 2))
    nearest = NearestNeighbors(n_neighbors=10).fit(coords).kneighbors(return_distance=False)
    assert same_class_share(coords, labels) == pytest.approx((labels[nearest] == labels[:, None]).mean())


def test_text_stays_text_in_tables(tmp_path):
    page = WriteUp(tmp_path)
    page.table("names", pd.DataFrame({"name": ["=1|<b>[x](y)"], "value": [np.nan]}))
    assert page.markdown.splitlines()[2] == "| =1&#124;&lt;b&gt;&#91;x&#93;(y) | - |"
    assert table(tmp_path, "names")["name"][0].startswith("'=")


def test_the_studies_use_only_the_public_interface():
    for path in (ROOT / "studies").rglob("*.py"):
        outside = len(path.relative_to(ROOT).parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == outside and not path.name.startswith("demo"):
                if node.module.startswith("common."):
                    continue
                assert "." not in node.module, path
                assert {name.name for name in node.names} <= set(
                    importlib.import_module(f"penult.{node.module}").__all__
                )
