import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.metrics import log_loss
from sklearn.neighbors import NearestNeighbors

from penult.analyze import duplicates, neighbours
from penult.analyze.audit.duplicates import find_copies
from penult.store import InputError, create_run, open_run


def test_leaks_and_copies_with_another_label(planted):
    table = duplicates(planted.path)
    pairs = set(table[["probe", "row", "other_probe", "other_row", "leak", "labels_differ"]].itertuples(index=False))
    leaks = {("validation", row, "train", 100 + row, True, False) for row in range(10)}
    assert pairs == {*leaks, ("train", 399, "train", 398, False, True)}
    [leak] = table.attrs["leaks"]
    sure, labels = softmax(planted.logits["validation"][leak["step"] - 1], axis=1), planted.labels["validation"]
    assert leak["loss"] == pytest.approx(log_loss(labels, sure), rel=1e-5)
    assert leak["loss_without"] == pytest.approx(log_loss(labels[10:], sure[10:]), rel=1e-5)
    assert leak["accuracy_without"] == pytest.approx(np.mean(sure.argmax(axis=1)[10:] == labels[10:]))


@given(st.lists(st.integers(0, 39), max_size=80), st.sampled_from([0, 1e-6]))
def test_any_number_of_copies_leads_back_to_the_originals(sources, rounding):
    generator = np.random.default_rng(0)
    originals = generator.normal(size=(100, 16))
    values = np.vstack([originals, originals[sources] + rounding * generator.normal(size=(len(sources), 16))])
    copies, found, *_ = find_copies(values.astype(np.float32))
    assert copies.tolist() == list(range(100, len(values))) and found.tolist() == sources


def test_copies_are_found_among_many_rows_and_a_tight_class_is_none():
    generator = np.random.default_rng(0)
    values = generator.normal(size=(13_000, 16)).astype(np.float32)
    values[:500] = 3 + 0.1 * values[:500]
    values[-50:] = values[1000:1050] + 0.02 * values[-50:]
    assert find_copies(values)[1].tolist() == list(range(1000, 1050))


def test_rows_of_a_table_that_share_their_categories_are_no_copies(tmp_path):
    generator = np.random.default_rng(0)
    sizes = generator.lognormal(size=(2_000, 1)) + 0.1 * generator.normal(size=(2_000, 3))
    table = np.hstack([sizes, *(3 * np.eye(8)[generator.binomial(7, 0.5, 2_000)] for _ in range(2))])
    table[-10:] = table[:10]
    with create_run(tmp_path / "run.zarr") as writer:
        writer.add(1, table)
    found = duplicates(tmp_path / "run.zarr")
    assert sorted(found["other_row"][found["identical"]]) == list(range(10)) and len(found) < 20
    assert "very close" in found.attrs["notes"][-1]


def test_sequences_are_compared_whole(tmp_path):
    tokens = np.random.default_rng(0).normal(size=(30, 4, 8))
    tokens[:, 0], tokens[29] = 1, tokens[3]
    tokens[29, 0] = 1
    with create_run(tmp_path / "run.zarr") as writer:
        ids, positions = np.repeat([f"text {n}" for n in range(30)], 4), np.tile(range(4), 30)
        writer.add(1, tokens.reshape(-1, 8), sample_ids=ids, positions=positions)
    assert duplicates(tmp_path / "run.zarr")[["sample_id", "other_sample_id"]].to_numpy().tolist() == [
        ["text 29", "text 3"]
    ]
    assert neighbours(tmp_path / "run.zarr", "text 29", count=1)["sample_id"].tolist() == ["text 29", "text 3"]


def test_neighbours(planted):
    run = open_run(planted.path)
    values = np.vstack([run.activations(4, probe)[:] for probe in ("train", "validation")])
    distances, rows = NearestNeighbors(n_neighbors=9).fit(values).kneighbors(values[[450]])
    table = neighbours(run, 50, 4, probe="validation", count=8)
    assert (table["row"] + 400 * (table["probe"] == "validation")).tolist() == rows[0].tolist()
    np.testing.assert_allclose(table["distance"], distances[0], atol=1e-4)
    with pytest.raises(InputError, match="has 0, 1, 2"):
        neighbours(run, "cat.jpg")


def test_the_commands(planted, penult, tmp_path):
    out = penult("duplicates", planted.path).out
    assert out.startswith("6 samples are identical to another. 5 samples are nearly the same as another. In 1 pair")
    assert "shares 10 samples with the training data" in out
    assert "=sample 398" in penult("neighbours", planted.path, 399).out.splitlines()[4]
    with create_run(tmp_path / "run.zarr") as writer:
        writer.add(1, np.eye(5))
    assert penult("duplicates", tmp_path / "run.zarr").out == "No sample is a copy of another.\n"
