import io
import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.linear_model import Ridge
from sklearn.metrics import average_precision_score, f1_score

from penult.analyze import best_step, neighbours, samples
from penult.analyze.audit.label_noise import _left_out_estimates
from penult.store import InputError, create_run, open_run
from penult.store.tasks import prepare_labels, task_named
from tests.analyze.audit.trainings import NAMES, blobs, train, write_outputs


def test_the_columns_follow_their_definitions(planted):
    table, logits, labels = samples(planted.path, step=12), planted.logits["train"], planted.labels["train"]
    sure = softmax(logits, axis=2)[:, np.arange(400), labels]
    rivals = np.where(np.arange(4) == labels[:, None], -np.inf, logits).max(axis=2)
    margins = logits[:, np.arange(400), labels] - rivals
    last = best_step(planted.path).good_steps[0]
    assert 1 < last < 12 and table.attrs["judged_steps"] == list(range((last - 1) // 3 + 1, last + 1))
    expected = {
        "loss": -np.log(sure[-1]),
        "margin": margins[-1],
        "confidence": sure.mean(axis=0),
        "variability": sure.std(axis=0),
        "suspicion": -margins[(last - 1) // 3 : last].mean(axis=0),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(table[name], values, atol=1e-4, err_msg=name)
    assert table["prediction"].tolist() == logits[-1].argmax(axis=1).tolist()
    assert table["label_name"].tolist() == [NAMES[label] for label in labels]
    assert table.loc[7, ["text", "site"]].tolist() == ["=sample 7", "south"]


def test_wrong_labels_are_found_and_mended(planted):
    table = samples(planted.path)
    assert average_precision_score(planted.wrong, table["suspicion"]) > 0.95
    assert f1_score(planted.wrong, table["suspect"]) > 0.8
    assert (table["suggested_label"][planted.wrong].fillna(-1) == planted.true[planted.wrong]).mean() > 0.9
    assert table["memorised"].sum() > 20 and planted.wrong[table["memorised"]].mean() > 0.9
    assert not samples(planted.path, "validation")["memorised"].any()


def test_wrong_labels_are_found_though_the_step_to_keep_has_memorised_them(tmp_path):
    data = blobs(400, 1)
    data.labels[:40] = (data.labels[:40] + 1) % 4
    train(path := tmp_path / "run.zarr", {"train": data}, steps=20)
    with create_run(path) as writer:
        for step in range(1, 21):  # level from step 3, and by a hair lowest at the end
            writer.log(step, val_loss=2 if step < 3 else 1 - step / 10_000)
    table = samples(path)
    assert table.attrs["step"] == 20 and (table["margin"][:40] > 0).mean() > 0.9
    assert f1_score(np.arange(400) < 40, table["suspect"]) > 0.7


@pytest.mark.parametrize("units", [5, 60])
def test_each_row_is_judged_by_a_ridge_regression_on_the_others(units):
    values, classes = np.random.default_rng(0).normal(size=(20, units)), np.arange(20) % 3
    values -= values.mean(axis=0)
    ridge = Ridge(0.1 * (values**2).sum() / min(values.shape))
    others = ~np.eye(20, dtype=bool)
    expected = [ridge.fit(values[rest], np.eye(3)[classes[rest]]).predict(values[~rest])[0] for rest in others]
    np.testing.assert_allclose(_left_out_estimates(values.astype(np.float32), classes), expected, atol=1e-3)


def test_hard_samples_with_right_labels_are_not_flagged(tmp_path):
    train(tmp_path / "run.zarr", {"train": blobs(800, 4, spread=1.8), "val": blobs(800, 5, spread=1.8)}, 6, 2)
    table = samples(tmp_path / "run.zarr", "val")
    assert (table["margin"] < 0).mean() > 0.05 and table["suspect"].mean() < 0.01


@given(st.lists(st.lists(st.booleans(), min_size=5, max_size=5), min_size=2, max_size=4))
def test_learning_and_forgetting(tmp_path_factory, histories):
    logits = np.where(histories, 1.0, -1.0).T[:, :, None] * [[1, 0]]
    path = write_outputs(tmp_path_factory.mktemp("run") / "run.zarr", logits, [0] * len(histories), "single-label")
    for history, row in zip(histories, samples(path).itertuples(), strict=True):
        text = "".join("+-"[not right] for right in history)
        assert row.forgotten == text.count("+-")
        assert row.learned_at == len(text.rstrip("+")) + 1 if history[-1] else row.learned_at is pd.NA


def test_regression(tmp_path):
    generator = np.random.default_rng(0)
    true = generator.normal(size=200)
    labels = true + np.r_[3, -4, np.nan, np.zeros(197)]
    outputs = true[:, None] + 0.1 * generator.normal(size=(5, 200, 1))
    table = samples(write_outputs(tmp_path / "run.zarr", outputs, labels, "regression"))
    assert np.flatnonzero(table["suspect"]).tolist() == [0, 1] and np.isnan(table["suspicion"][2])
    np.testing.assert_allclose(table["suggested_label"][:2], true[:2], atol=0.2)
    np.testing.assert_allclose(table["loss"], (outputs[2, :, 0] - labels) ** 2, rtol=1e-4)


def test_multi_label(tmp_path):
    flags = np.random.default_rng(0).integers(2, size=(60, 5)).astype(float)
    outputs = (2 * flags - 1) * np.arange(1, 6)[:, None, None]
    flags[4, 3] = 1 - flags[4, 3]
    table = samples(write_outputs(tmp_path / "run.zarr", outputs, flags, "multi-label"))
    assert np.flatnonzero(table["suspect"]).tolist() == [4] and table["suggested_label"][4] == 3


@pytest.mark.parametrize("task", ["single-label", "next-token"])
def test_tokens_are_gathered_by_sequence(tmp_path, task):
    labels, ids, positions = np.array([0, 1, 2, 0, 1]), ["z", "z", "z", "a", "a"], [0, 1, 2, 0, 1]
    logits = 3 * np.eye(3)[[0, 2, 2, 0, 1]]
    path = write_outputs(tmp_path / "run.zarr", [logits] * 3, labels, task, sample_ids=ids, positions=positions)
    table, losses = samples(path), -np.log(softmax(logits, axis=1)[np.arange(5), labels])
    assert table[["sample_id", "tokens"]].to_numpy().tolist() == [["z", 3], ["a", 2]]
    np.testing.assert_allclose(table["loss"], [losses[:3].mean(), losses[3:].mean()], rtol=1e-5)
    if task == "single-label":
        assert table.loc[0, ["position", "label", "suggested_label", "suspect"]].tolist() == [1, 1, 2, True]
    else:
        assert "label" not in table and not table["suspect"].any()


def test_scores_of_the_whole_data_set_cover_every_sample(planted, tmp_path):
    run, labels, task = open_run(planted.path), planted.labels["train"], task_named("single-label")
    for name, is_whole in (("part.zarr", False), ("whole.zarr", True)):
        with create_run(tmp_path / name) as writer:
            for number, logits in enumerate(planted.logits["train"], 1):
                with writer.step(number) as step:
                    head, hidden = run.head(number)._asdict(), run.activations(number)[::2]
                    step.add(hidden, labels=labels[::2], sample_ids=np.arange(0, 400, 2), **head)
                    step.describe_probe("train", 200, drawn_from=400)
                    if is_whole:
                        step.describe_data_set("train", 400, labels=prepare_labels(labels), sample_ids=np.arange(400))
                        step.row_scores("train", task.row_scores(logits, labels))
                    step.log({"val_loss": 1 + abs(number - best_step(planted.path).step)})
    assert "covers 200 of the 400" in samples(tmp_path / "part.zarr").attrs["notes"][0]
    with pytest.raises(InputError, match="only the scores of sample 7"):
        neighbours(tmp_path / "whole.zarr", 7)
    whole = samples(tmp_path / "whole.zarr")
    np.testing.assert_allclose(whole["suspicion"], samples(planted.path)["suspicion"], atol=1e-4)
    flagged = np.flatnonzero(whole["suspect"])
    assert not whole.attrs["notes"] and planted.wrong[flagged].mean() > 0.9 and (flagged % 2).sum() > 5


def test_a_damaged_step_is_named_and_an_unscored_probe_refused(planted, tmp_path):
    path = shutil.copytree(planted.path, tmp_path / "run.zarr")
    (path / "activations/train/penultimate/11/c.0.0").unlink()
    assert "Step 11 is left out" in samples(path).attrs["notes"][0]
    with create_run(tmp_path / "bare.zarr") as writer:
        writer.add(1, np.eye(3))
    with pytest.raises(InputError, match="no labels"):
        samples(tmp_path / "bare.zarr")


def test_the_command(planted, penult):
    table = samples(planted.path)
    code, out, _ = penult("samples", planted.path)
    worst = table.loc[table["suspicion"].idxmax()]
    assert code == 0 and f"{table['suspect'].sum()} probably mislabelled" in out.splitlines()[0]
    assert out.splitlines()[3].split()[:3] == [str(worst.sample_id), worst.label_name, worst.suggested_label_name]
    listed = pd.read_csv(io.StringIO(penult("samples", planted.path, "--suspect", "--format", "csv").out))
    assert set(listed["sample_id"]) == set(np.flatnonzero(table["suspect"])) and listed["text"][0].startswith("'=")
    assert "no column 'los'" in penult("samples", planted.path, "--sort", "los").err


def test_a_run_of_nothing_but_nan_is_refused_for_that_reason(tmp_path):
    path = write_outputs(tmp_path / "run.zarr", np.full((2, 6, 3), np.nan), np.arange(6) % 3, "single-label")
    with pytest.raises(InputError, match="NaN or infinity at every step"):
        samples(path)
