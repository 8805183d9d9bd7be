"""What a shared copy holds, above all where rows are tokens."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Struct

from penult.analyze import metrics
from penult.store import DamagedRunError, convert, create_run, open_run, shared_view, verify
from penult.store.format import chunks, schema
from penult.store.sharing import privacy, views
from penult.store.tasks import prepare_labels

RANDOM = np.random.default_rng(0)
TOKENS = RANDOM.integers(0, 40, 200)
HEAD = RANDOM.normal(size=(40, 32)).astype(np.float32)


def memorised(step):
    """Activations from which the head reads each row's token. The last unit says which row it is."""
    values = HEAD[TOKENS] * step
    values[:, -1] = np.arange(200) / 1024
    return values


def row_numbers(run, step):
    return (run.activations(step)[:, -1] * 1024).astype(int)


def text_run(path, task="single-label", positions=True):
    with create_run(path) as writer:
        for step in (1, 2):
            with writer.step(step) as each:
                places = np.arange(200) % 20 if positions else None
                ids = [f"letter-{row // 20}" for row in range(200)]
                each.add(memorised(step), labels=TOKENS, weight=HEAD, task=task, sample_ids=ids, positions=places)
                each.row_scores("train", np.tile(TOKENS[:, None], 5).astype(np.float32))
                each.token_names([f"word{number}" for number in range(40)])
        writer.annotate("train", ["letter-0"], previews=["Dear Ada"])
    return path


@pytest.mark.parametrize(("task", "positions"), [("single-label", True), ("next-token", True), ("next-token", False)])
def test_nothing_gives_the_text_of_token_rows_back(tmp_path, run_path, task, positions):
    source = open_run(text_run(tmp_path / "source.zarr", task, positions))
    assert np.mean((source.activations(2)[:] @ source.head(2).weight.T).argmax(1) == TOKENS) > 0.95
    copy = convert(source, run_path, share=True, keep_previews=True)
    assert {path.partition("/")[0] for path in copy.contents.arrays} == {"activations"}
    order = row_numbers(copy, 1)
    assert sorted(order) == list(range(200)) and np.array_equal(order, row_numbers(copy, 2))
    assert np.mean(np.abs(np.diff(order)) == 1) < 0.05 and np.mean(np.diff(order // 20) == 0) < 0.2
    assert copy.probes["train"].ids_replaced and copy.scalars().equals(source.scalars()) and verify(copy).whole


def test_leaving_out_the_labels_does_not_bring_the_heads_or_the_order_back(tmp_path):
    source = text_run(tmp_path / "source.zarr", "next-token", positions=False)
    copy = convert(source, tmp_path / "copy.h5", share=True, labels=False, max_rows=100)
    assert copy.head(1) is None and list(row_numbers(copy, 1)) != sorted(row_numbers(copy, 1))
    unlabelled = convert(source, tmp_path / "unlabelled.h5", labels=False)
    assert shared_view(unlabelled).head(1) is None and "diversity" in metrics(unlabelled)


def test_each_part_of_a_text_is_kept_on_request(tmp_path):
    source = text_run(tmp_path / "source.zarr")
    whole = convert(source, tmp_path / "whole.h5", share=True, labels=True, keep_previews=True)
    np.testing.assert_array_equal(whole.activations(1), memorised(1))
    np.testing.assert_array_equal(whole.labels(), TOKENS)
    assert (whole.token_names()[3], whole.previews("train", [0, 1])) == ("word3", ["Dear Ada", None])
    some = convert(source, tmp_path / "some.h5", share=True, heads=True, keep_ids=True)
    assert some.head(1) and some.labels() is None and some.positions() is None
    assert list(some.sample_ids()) == [f"letter-{row // 20}" for row in row_numbers(some, 1)]


def test_runs_on_one_text_are_shuffled_alike_and_others_not(tmp_path):
    one, two = (shared_view(text_run(tmp_path / name)) for name in ("one.zarr", "two.h5"))
    assert np.array_equal(row_numbers(one, 1), row_numbers(two, 1))
    assert one.probes["train"].fingerprint == two.probes["train"].fingerprint
    with create_run(tmp_path / "other.zarr") as writer:
        writer.add(1, memorised(1), labels=TOKENS[::-1], task="next-token")
    assert not np.array_equal(row_numbers(one, 1), row_numbers(shared_view(tmp_path / "other.zarr"), 1))


def test_a_view_stays_private_when_it_is_pickled_or_refreshed(tmp_path):
    view = shared_view(text_run(tmp_path / "run.zarr"), name="mine")
    with create_run(tmp_path / "run.zarr") as writer:
        writer.add(3, memorised(3))
    for again in (pickle.loads(pickle.dumps(view)), view.refresh()):
        assert (again.steps, again.labels(), again.head(1), again.name) == ([1, 2, 3], None, None, "mine")
    assert view.for_totals.activations(1).digest == open_run(tmp_path / "run.zarr").activations(1).digest
    assert view.activations(1).digest != view.for_totals.activations(1).digest
    (tmp_path / "run.zarr/activations/train/penultimate/1/c.0.0").unlink()
    with pytest.raises(DamagedRunError, match=r"^mine is damaged"):
        view.activations(1)[:]


@pytest.fixture(scope="module")
def in_small_chunks(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "CHUNK_BYTES", 1000)
        patch.setattr(views, "_CHUNKS_A_PASS", 4)
        yield shared_view(text_run(tmp_path_factory.mktemp("small") / "run.zarr")).activations(2)


@given(st.slices(200), st.integers(0, 28))
def test_shuffled_rows_are_the_same_however_they_are_read(in_small_chunks, rows, index):
    whole, size = in_small_chunks[:], in_small_chunks.chunk_rows
    np.testing.assert_array_equal(whole, memorised(2)[(whole[:, -1] * 1024).astype(int)])
    np.testing.assert_array_equal(in_small_chunks[rows], whole[rows])
    np.testing.assert_array_equal(in_small_chunks.chunk(index), whole[index * size : (index + 1) * size])


@pytest.fixture
def audited(tmp_path):
    """Every third of 30 samples has activations, and all have scores, previews and metadata."""
    ids = [f"patient-{number}" for number in range(30)]
    with create_run(tmp_path / "audited.zarr") as writer:
        with writer.step(1) as step:
            step.add(memorised(1)[:30:3], labels=TOKENS[:30:3], weight=HEAD, sample_ids=ids[::3])
            step.describe_data_set("train", 30, labels=prepare_labels(TOKENS[:30], 40), sample_ids=ids)
            step.row_scores("train", np.tile(np.arange(30, dtype=np.float32)[:, None], 5))
        columns = {"age": range(30), "ward": [f"ward {number}" for number in range(30)]}
        writer.annotate("train", ids, previews=[f"note {number}" for number in range(30)], metadata=columns)
    return tmp_path / "audited.zarr"


@pytest.mark.parametrize("max_rows", [None, 20, 4])
def test_substitute_ids_still_join_rows_scores_previews_and_metadata(audited, run_path, max_rows):
    copy = convert(audited, run_path, share=True, keep_previews=True, keep_metadata=True, max_rows=max_rows)
    ids, real = copy.sample_ids().tolist(), row_numbers(copy, 1)
    assert ids == list(range(len(real))) and copy.probes["train"].ids_replaced and verify(copy).whole
    assert copy.previews("train", ids) == [f"note {number}" for number in real]
    assert copy.metadata().loc[ids].values.tolist() == [[number, f"ward {number}"] for number in real]
    assert len(copy.metadata()) == (len(ids) if max_rows else 30)
    if max_rows:
        assert copy.row_scores(1) is None
    else:
        scores = dict(zip(copy.scored_rows().sample_ids, copy.row_scores(1)[:, 0], strict=True))
        assert [scores[each] for each in ids] == list(real)


def test_previews_and_metadata_are_asked_for_apart(audited, tmp_path):
    assert not shared_view(audited).contents.annotations
    assert shared_view(audited, keep_previews=True).metadata().empty
    assert not shared_view(audited, keep_metadata=True).has_previews()
    assert convert(audited, tmp_path / "all.h5").contents.arrays == open_run(audited).contents.arrays
    assert convert(audited, tmp_path / "bare.h5", labels=False).row_scores(1) is None


def test_series_keep_their_history_and_a_removed_log_stays_behind(tmp_path):
    with create_run(tmp_path / "run.zarr") as writer:
        for step in (1, 2, 3):
            writer.add(step, memorised(step), labels=TOKENS, weight=HEAD)
        writer.log_series({"val_loss": {1: 3, 2: 2, 3: 1}, "wrong": {1: 7}})
        writer.rewind(2)
        writer.log(4, val_loss=5)
        writer.commit([schema.Detach(names=("wrong",))])
    source, copy = open_run(tmp_path / "run.zarr"), convert(tmp_path / "run.zarr", tmp_path / "copy.h5", share=True)
    assert copy.scalars().equals(source.scalars()) and copy.superseded == [[3]]
    assert open_run(copy, history=0).series("val_loss").tolist() == [3, 2, 1]
    assert b"wrong" not in (tmp_path / "copy.h5").read_bytes()


def test_a_field_that_nobody_listed_is_private(monkeypatch):
    class Grown(Struct):
        name: str
        added_later: str = ""

    monkeypatch.setitem(privacy._PASSING, Grown, ("name",))
    assert privacy._passing(Grown("train", "secret")) == Grown("train")


@pytest.mark.parametrize(
    ("paths", "shown"),
    [
        (["ada/checkpoint-5", "ada/checkpoint-10"], ["checkpoint-5", "checkpoint-10"]),
        (["ada/epoch=1-step=8.ckpt", "bob/last.ckpt"], ["*/epoch=1-step=8.ckpt", "*/last.ckpt"]),
        (["acme_résumé-net_3.pt", "acme_4.pt"], ["*_3.pt", "*_4.pt"]),
    ],
)
def test_a_checkpoint_s_name_keeps_only_the_usual_words(tmp_path, paths, shown):
    with create_run(tmp_path / "run.zarr") as writer:
        for step, path in enumerate(paths):
            writer.add(step, HEAD, checkpoint=path)
    assert [shared_view(tmp_path / "run.zarr").step_info(step).checkpoint for step in (0, 1)] == shown
