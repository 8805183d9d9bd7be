"""kNN and linear-probe accuracy against scikit-learn."""

import json

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from penult.analyze import transfer
from penult.analyze.encoders import transfer as module
from penult.analyze.encoders.classifiers import linear_probe
from penult.store import DamagedRunError, InputError, create_run

IMAGES, DIGITS = load_digits(return_X_y=True)
ROWS = {"train": slice(400), "val": slice(400, 1400), "test": slice(1400, None)}
PEERS = (
    KNeighborsClassifier(20, metric="cosine", weights="distance"),
    make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
)


def features(step, units):
    weights = np.random.default_rng(step).normal(size=(64, units))
    return np.maximum((IMAGES - 5) @ weights, 0).astype(np.float32)


@pytest.fixture
def record(tmp_path):
    def write(probes=ROWS, labels=DIGITS, values=features, **options):
        with create_run(tmp_path / "run.zarr") as writer:
            for step in 1, 2:
                for probe in probes:
                    for layer, units in ("backbone", 40), ("projection", 8):
                        given = {name: each[ROWS[probe]] for name, each in {"labels": labels, **options}.items()}
                        writer.add(step, values(step, units)[ROWS[probe]], probe=probe, layer=layer, **given)
        return tmp_path / "run.zarr"

    return write


def test_within_half_a_point_of_scikit_learn_and_cached(record, monkeypatch):
    table = transfer(path := record())
    for (step, layer), found in table.iterrows():
        values = features(step, {"backbone": 40, "projection": 8}[layer])
        wanted = [peer.fit(values[:400], DIGITS[:400]).score(values[400:1400], DIGITS[400:1400]) for peer in PEERS]
        assert found.tolist() == pytest.approx(wanted, abs=0.005)
    assert len(table) == 4 and (table.attrs["held_out"], table.attrs["rows"]) == ("val", 1000)
    monkeypatch.setattr(module, "vote", None)
    assert transfer(path, layers="backbone", steps=[2]).equals(table.loc[[(2, "backbone")]])


@pytest.mark.parametrize(("rows", "units", "classes"), [(60, 200, 10), (300, 30, 2)])
def test_the_linear_probe_on_wide_layers_and_two_classes(rows, units, classes):
    values, labels = features(0, units) + 1000, DIGITS % classes
    wanted = PEERS[1].fit(values[:rows].astype(float), labels[:rows]).predict(values[rows:].astype(float))
    assert np.mean(linear_probe(values[:rows], labels[:rows], values[rows:]) == wanted) > 0.99


def test_cross_validation_scores_only_unseen_samples(record):
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    wanted = [cross_val_score(peer, features(1, 40)[:400], DIGITS[:400], cv=folds).mean() for peer in PEERS]
    table = transfer(record(["train"]), layers="backbone")
    assert table.loc[1, "backbone"].tolist() == pytest.approx(wanted, abs=0.02) and table.attrs["folds"] == 5


def test_the_rows_of_one_sample_are_never_split_between_folds(record):
    samples = np.arange(len(DIGITS)) // 4
    labels = np.random.default_rng(0).permutation(samples[-1] + 1)[samples] % 4
    path = record(["train"], labels, lambda step, units: features(step, units)[samples], sample_ids=samples)
    assert (transfer(path, steps=[1]) < 0.45).all(axis=None)


def test_text_labels_are_matched_by_name_and_unlabelled_rows_left_out(record):
    names = np.array(list("abcdefghij"))[DIGITS]
    names[:400][DIGITS[:400] == 0] = ""
    table = transfer(record(labels=names), held_out="test", layers="backbone", max_rows=300)
    assert table.linear_accuracy.between(0.6, 0.9).all() and "classes that 'train' lacks" in table.attrs["notes"][-1]


def test_collapsed_diverged_and_damaged_steps(record, damage, penult):
    path = record(values=lambda step, units: np.full((len(DIGITS), units), [0, np.nan][step - 1], np.float32))
    table = transfer(path)
    assert (table.loc[1] <= table.attrs["chance"]).all(axis=None) and table.loc[2].isna().all(axis=None)
    assert "training diverged" in table.attrs["notes"][0]
    damage(path, 1)
    with pytest.raises(DamagedRunError):
        transfer(path, cache=False)
    done = penult("transfer", path, "--no-cache", "--format", "json")
    assert done.code == 1 and "damaged at step 1" in done.err and len(json.loads(done.out)) == 4


@pytest.mark.parametrize(
    ("labels", "options", "problem"),
    [
        (DIGITS / 7, {}, "no class labels"),
        (DIGITS * 0, {}, "from 2 to 1,000 classes"),
        (DIGITS, {"held_out": "train"}, "another probe"),
        (DIGITS, {"folds": 1}, "at least 2"),
        (DIGITS, {"steps": [7]}, "no step 7"),
        (DIGITS, {"layers": "head"}, "no layer 'head'"),
    ],
)
def test_mistakes(record, labels, options, problem):
    with pytest.raises(InputError, match=problem):
        transfer(record(["train"], labels), **options)
