"""What a run holds beside its activations: row scores, totals, previews, metadata, token names and declarations."""

from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from penult.store import ConflictError, Declaration, InputError, create_run, open_run, verify
from penult.store.format import chunks
from penult.store.format.schema import Detach, Scalars
from penult.store.tasks import prepare_labels

ROWS = np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32)
SCORES = np.random.default_rng(1).normal(size=(20, 5)).astype(np.float32)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 64)


def write_everything(path):
    with create_run(path) as writer:
        with writer.step(1) as step:
            step.add(ROWS, labels=np.arange(6) % 2, sample_ids=np.arange(0, 12, 2))
            step.describe_probe("train", 6, drawn_from=20, chance_loss=np.float32(0.5))
            step.describe_data_set("train", 20, labels=prepare_labels(np.arange(20) % 2))
            step.row_scores("train", [SCORES[:7], SCORES[7:]])
            step.no_head("penultimate", "it is large", outputs=4)
            step.output_totals("train", "penultimate", np.arange(12).reshape(4, 3))
            step.token_names(["", " the", "犬"])
        writer.annotate(
            "train", [2, 19], previews=["é" * 100, b"\x89PNG\0"], metadata={"age": [3, 4], "by": ["a", None]}
        )


def test_it_all_comes_back_and_xarray_still_opens_the_run(run_path):
    write_everything(run_path)
    run = open_run(run_path)
    assert verify(run).whole and (run.probes["train"].drawn_from, run.probes["train"].chance_loss) == (20, 0.5)
    np.testing.assert_array_equal(run.row_scores(1), SCORES, strict=True)
    scored = run.scored_rows()
    assert scored.is_data_set and scored.sample_ids.tolist() == [*range(20)] and scored.labels.tolist() == [0, 1] * 10
    assert run.sample_ids().tolist() == [0, 2, 4, 6, 8, 10] and run.token_names() == ["", " the", "犬"]
    assert run.head(1) is None and run.head_outputs(1) == 4 and run.output_totals(1)[3].tolist() == [9, 10, 11]
    assert run.previews("train", [19, 0, 2]) == [b"\x89PNG\0", None, "é" * 100]
    assert run.metadata().age.to_dict() == {2: 3, 19: 4} and run.metadata().by.dropna().to_dict() == {2: "a"}
    options = {"engine": "zarr", "consolidated": False} if run.format == "zarr" else {"engine": "h5netcdf"}
    with xr.open_datatree(run_path, **options) as tree:
        np.testing.assert_array_equal(tree["scores/train/1"], SCORES)


def test_a_head_can_follow_its_step(run_path):
    write_everything(run_path)
    with create_run(run_path) as writer, writer.step(1) as step:
        step.head("penultimate", np.ones((4, 3)))
    assert open_run(run_path).head(1).weight.shape == (4, 3)


def test_later_annotations_win_and_ids_may_come_as_text(run_path):
    write_everything(run_path)
    table = pd.DataFrame({"age": [9.5, np.nan], "big": [2**60 + 1, 3], "ok": [True, False]})
    with create_run(run_path) as writer:
        writer.annotate("train", ["19", "4"], previews=["new", None], metadata=table)
    run = open_run(run_path)
    assert run.previews(None, np.array([2, 19, 4])) == ["é" * 100, "new", None]
    found = run.metadata()
    assert found.age.dropna().to_dict() == {2: 3, 19: 9.5} and found.ok[19] == "True"
    assert int(found.big[19]) == 2**60 + 1


@pytest.mark.parametrize(
    ("ids", "told", "message"),
    [
        ([2, 20], {"previews": ["a", "b"]}, "no sample '20'"),
        ([2, 2], {"previews": ["a", "b"]}, "each id once"),
        ([2, 4], {"previews": ["a"]}, "1 value for 2 sample ids"),
        ([2, 4], {"previews": [np.zeros(3), "a"]}, "bytes of an image file"),
        ([2, 4], {"metadata": {"age": "ab"}}, "a value for each sample"),
    ],
)
def test_annotations_that_do_not_fit_are_refused(tmp_path, ids, told, message):
    write_everything(tmp_path / "run.zarr")
    with create_run(tmp_path / "run.zarr") as writer, pytest.raises(InputError, match=message):
        writer.annotate("train", ids, **told)


@given(st.lists(st.dictionaries(st.integers(0, 5), st.text() | st.binary(max_size=200), min_size=1), max_size=3))
def test_any_previews_come_back_as_last_given(tmp_path_factory, batches):
    with create_run(tmp_path_factory.mktemp("run") / "run.zarr") as writer:
        writer.add(1, ROWS)
        for batch in batches:
            writer.annotate("train", list(batch), previews=batch.values())
        expected = {row: preview for batch in batches for row, preview in batch.items() if preview}
        assert writer.run.previews("train", range(5, -1, -1)) == [expected.get(row) for row in range(5, -1, -1)]


def test_scores_must_cover_the_same_rows_at_every_step(tmp_path):
    with create_run(tmp_path / "run.zarr") as writer:
        with writer.step(1) as step:
            step.add(ROWS)
            step.row_scores("train", SCORES[:6])
        with pytest.raises(InputError, match="6 rows to score, but 20"), writer.step(2) as step:
            step.row_scores("train", SCORES)
        with pytest.raises(ConflictError, match="scores of 6 rows"), writer.step(2) as step:
            step.describe_data_set("train", 20)
        assert writer.run.steps == [1] and not writer.run.scored_rows().is_data_set


def test_detaching_a_log_brings_back_what_it_replaced(run_path):
    with create_run(run_path) as writer:
        writer.log_series({"score": {1: 0.5}}, declared={"score": Declaration(kind="f1")})
        wrong = {"score": [(1, 9), (2, 9)], "extra": [(1, 1)]}
        writer.commit([Scalars("logged", wrong, {"score": "test"}, "wrong.csv", "wrong")])
        writer.commit([Scalars("logged", {"extra": [(1, 1)]}, {}, "other.csv", "other")])
        assert (writer.run.series_info["score"].role, writer.run.series_info["score"].kind) == ("test", "f1")
        writer.commit([Detach(("wrong",)), Scalars("logged", {"score": [(3, 0.7)]}, {}, "right.csv", "right")])
    run = open_run(run_path)
    assert run.series("score").to_dict() == {1: 0.5, 3: 0.7} and run.series("extra").to_dict() == {1: 1}
    assert run.series_info["score"].role is None
    assert [log.source for log in run.attached_logs] == ["other.csv", "right.csv"]


def test_info_shows_what_probes_hold_and_what_series_are(tmp_path, penult):
    write_everything(path := tmp_path / "run.zarr")
    with create_run(path) as writer:
        declared = Declaration("validation", "f1", rows=88, monitored=True)
        writer.log_series({"score": {1: 0.5}}, declared={"score": declared})
    shown = penult("info", path).out
    assert "6 rows, drawn from 20 samples, single-label, scores for 20 rows, previews, metadata ('age', 'by')" in shown
    assert "validation, f1, higher is better, monitored by the framework, logged, 1 value on 88 rows" in shown


def test_plain_readers_no_longer_see_a_detached_series(tmp_path):
    with create_run(path := tmp_path / "run.zarr") as writer:
        writer.log_series({"wrong": {1: 1, 2: 2}, "right": {1: 1}})
    with create_run(path) as writer:
        writer.commit([Detach(names=("wrong",))])
    assert list(xr.open_datatree(path, engine="zarr", consolidated=False)["series"]) == ["right"] and verify(path).whole


def test_a_sample_is_found_by_the_whole_path_that_named_it(tmp_path):
    paths = [f"/data/{kind}/{number}.png" for kind in ("cat", "dog") for number in range(3)]
    with create_run(tmp_path / "run.zarr") as writer:
        writer.add(1, ROWS, sample_ids=paths)
        writer.annotate("train", paths[3:5], previews=["a", "b"])
        assert writer.run.previews("train", writer.run.sample_ids()) == [None, None, None, "a", "b", None]


def test_a_notebook_shows_the_facts_and_the_losses_with_names_as_text(tmp_path):
    with create_run(tmp_path / "<b>.zarr") as writer:
        assert "<svg" not in writer.run._repr_html_()
        writer.add(1, ROWS, probe="<i>")
        writer.log_series({"<u>val_loss": {1: 3, 2: np.nan, 3: 1, 5: 2}, "lr": {1: 9}})
    card = ElementTree.fromstring(writer.run._repr_html_())
    assert {"<b>.zarr", "<i> (6 rows)", "<u>val_loss"} <= {*card.itertext()}
    assert [line.get("points") for line in card.iter("polyline")] == ["60.0,10.0 60.0,10.0 250.0,160.0 440.0,85.0"]
