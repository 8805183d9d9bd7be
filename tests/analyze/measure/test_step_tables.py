"""The tables of units and of eigenvalues."""

import json

import numpy as np
import pandas as pd
import pytest

from penult.analyze import spectrum, unit_table
from penult.service.views.representation.metrics import metrics
from penult.store import InputError, open_run
from tests.analyze.measure import definitions

NAMES = ["=zero", *"一二三四五六七八九"]


def test_units_equal_their_definitions(record, training, reads):
    path, (_, values, labels, weight, _) = record(class_names=NAMES), training[3]
    table, dead = unit_table(path), np.ptp(values, axis=0) == 0
    held = [np.where(np.arange(32) == unit, values.mean(axis=0), values) for unit in range(32)]
    wanted = {
        "mean": values.mean(axis=0),
        "std": values.std(axis=0),
        "active": (values != 0).mean(axis=0),
        "importance": [np.sqrt((((rows - values) @ weight.T) ** 2).sum(axis=1).mean()) for rows in held],
        "selectivity": definitions.selectivities(values, labels),
    }
    for name, column in wanted.items():
        np.testing.assert_allclose(table[name], column, atol=1e-12)
    preferred = np.argmax([values[labels == label].mean(axis=0) for label in range(10)], axis=0)
    assert table["dead"].tolist() == dead.tolist() and table["class_name"][dead].isna().all()
    assert table["class_name"][~dead].tolist() == [NAMES[label] for label in preferred[~dead]]
    reads.clear()
    assert unit_table(path).equals(table) and (450, 32) not in reads


def test_the_command_sorts_and_keeps_text_as_text(record, penult):
    path = record(class_names=NAMES)
    top = json.loads(penult("units", path, "--step", 1, "--sort", "importance", "--top", 3, "--format", "json").out)
    assert [row["unit"] for row in top] == unit_table(path, 1)["importance"].nlargest(3).index.tolist()
    [dead] = json.loads(penult("units", path, "--sort", "dead", "--top", 1, "--format", "json").out)
    assert dead["dead"] and dead["preferred_class"] is None and dead["class_name"] is None
    assert ",'=zero" in penult("units", path, "--format", "csv").out
    assert "NA" not in penult("units", path).out


def test_columns_that_do_not_apply_are_left_out(record, penult):
    path = record(labels=None, weight=None, bias=None)
    assert list(unit_table(path)) == ["mean", "std", "active", "dead"]
    code, _, err = penult("units", path, "--sort", "importance")
    assert code == 1 and "No importance: no head was stored." in err


def test_the_spectrum_is_that_of_pca(record, training):
    table = spectrum(record(), 2)
    np.testing.assert_allclose(table["eigenvalue"], definitions.eigenvalues(training[2].values), atol=1e-12)
    assert table["cumulative"].iloc[-1] == pytest.approx(1) and table.index[0] == 1


def test_a_diverged_or_dead_step_is_refused(record):
    record(steps=[1], activations=np.zeros((450, 32)))
    path = record(steps=[2], activations=np.full((450, 32), np.nan))
    assert unit_table(path, 1)["dead"].all()
    with pytest.raises(InputError, match="every unit is constant"):
        spectrum(path, 1)
    with pytest.raises(InputError, match="diverged"):
        unit_table(path)


def test_the_viewers_metrics_leave_both_tables_in_the_cache(record, reads):
    path = record()
    wanted = [table(path, 2, cache=False) for table in (unit_table, spectrum)]
    metrics(open_run(path), lambda done, total: None)
    reads.clear()
    for table, fresh in zip((unit_table, spectrum), wanted, strict=True):
        pd.testing.assert_frame_equal(table(path, 2), fresh, rtol=1e-9)
    assert (450, 32) not in reads
