import numpy as np
import pytest
from scipy.special import log_softmax
from scipy.stats import binomtest
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

from penult.analyze import changes, class_summary, classes, confusion
from penult.store import InputError
from tests.analyze.audit.trainings import write_outputs


def test_scores_by_class_match_scikit_learn(planted):
    logits, labels = planted.logits["validation"], planted.labels["validation"]
    table = classes(planted.path).set_index(["step", "label"])
    for step in (1, 12):
        predicted = logits[step - 1].argmax(axis=1)
        precision, recall, _, rows = precision_recall_fscore_support(labels, predicted)
        np.testing.assert_allclose(table.loc[step, ["precision", "recall", "rows"]].T, [precision, recall, rows])
        np.testing.assert_array_equal(confusion(planted.path, step), confusion_matrix(labels, predicted))
    losses = np.array([-log_softmax(logits, axis=2)[:, labels == label, label].mean(axis=1) for label in range(4)])
    np.testing.assert_allclose(table["loss"].unstack("step"), losses, rtol=1e-5)
    summary = class_summary(planted.path).set_index("label").sort_index()
    assert summary["best_step"].tolist() == (losses.argmin(axis=1) + 1).tolist()


def test_a_thousand_classes_stay_readable(tmp_path, penult):
    labels = np.repeat(np.arange(1000), 4)
    logits = np.eye(1000, dtype=np.float16)[np.where(labels == 700, 42, labels)]
    path = write_outputs(tmp_path / "run.zarr", [logits], labels, "single-label")
    summary = class_summary(path)
    assert summary.loc[0, ["label", "confused_with", "confused_share"]].tolist() == [700, 42, 1]
    assert summary["weak"].sum() == 1
    out = penult("classes", path).out.splitlines()
    assert len(out) < 25 and out[3].split()[0] == "700" and "980 more" in out[-1]
    assert "--format csv" in penult("classes", path, "--confusion").err


def test_the_confusion_matrix_names_its_classes(planted, penult, tmp_path):
    assert penult("classes", planted.path, "--confusion", "--format", "csv").out.startswith("label,ant,bee,cat,dog\n")
    path = write_outputs(tmp_path / "run.zarr", np.ones((1, 3, 1)), [0.5, 2.5, 3], "regression")
    with pytest.raises(InputError, match="its task is regression"):
        classes(path)


def test_what_was_mended_and_broken(planted, tmp_path, penult):
    logits, labels = planted.logits["validation"], planted.labels["validation"]
    before, after = (logits[step].argmax(axis=1) == labels for step in (1, 11))
    mended, broken = np.flatnonzero(~before & after), np.flatnonzero(before & ~after)
    # Another run that holds the last step's rows in reverse.
    other = write_outputs(
        tmp_path / "run.zarr", logits[-1:, ::-1], labels[::-1], "single-label", sample_ids=np.arange(300)[::-1]
    )
    for table in (changes(planted.path, step=2), changes(planted.path, other, step=2, other_probe="train")):
        assert sorted(table.query("change == 'mended'")["sample_id"]) == mended.tolist()
        assert sorted(table.query("change == 'broken'")["sample_id"]) == broken.tolist() != []
        assert table.attrs["p_value"] == pytest.approx(binomtest(len(mended), len(table)).pvalue)
    assert f"{len(mended)} mended and {len(broken)} broken" in penult("changes", planted.path, "--step", 2).out
    with pytest.raises(InputError, match="different labels"):
        changes(planted.path, other, probe="train")


def test_changes_never_compares_a_step_with_itself_by_default(planted):
    kept = changes(planted.path).attrs["step"]
    assert changes(planted.path, other_step=kept).attrs["step"] == kept - 1
