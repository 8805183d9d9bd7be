"""What both formats promise. Every test runs once for Zarr and once for HDF5."""

import json
import pickle
import tracemalloc

import h5py
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sklearn.metrics import log_loss

from penult.store import (
    ConflictError,
    InputError,
    RunBusyError,
    RunNotFoundError,
    create_run,
    find_runs,
    open_run,
    verify,
)
from penult.store.format import chunks, manifest


def values(step, rows=40, units=6):
    return np.random.default_rng(step).normal(size=(rows, units)).astype(np.float32)


LABELS = np.arange(40) % 3
WEIGHT, BIAS = values(100, 3), values(101, 1, 3)[0]


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    """So that small runs have several chunks an array, and several manifest segments."""
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 300)
    monkeypatch.setattr(manifest, "_SEGMENT_BYTES", 2000)


def stored_bytes(path):
    return {file: file.read_bytes() for file in ([path] if path.is_file() else path.rglob("*")) if file.is_file()}


@pytest.mark.parametrize("compress", [False, True])
def test_everything_comes_back(run_path, compress):
    ids = [f"猫/{row}.png" for row in range(40)]
    with create_run(run_path, step_unit="update", compress=compress, provenance={"model": "Net"}) as writer:
        for step in (10, 2):
            with writer.step(step, epoch=step / 2, updates=step, fingerprint=f"f{step}") as record:
                record.add(values(step), labels=LABELS, weight=WEIGHT, bias=BIAS, sample_ids=ids, class_names="abc")
                record.add(values(step + 1, units=4), layer="Block 1/ReLU")
                record.add(values(step + 2, rows=7), probe="held", role="validation", positions=range(7))
        writer.log(2, **{"val/loss": 0.5, "spike": float("inf"), "gap": float("nan")})
    run = open_run(run_path)
    assert (run.steps, run.step_unit, run.provenance.model) == ([2, 10], "update", "Net")
    assert run.step_info(10).epoch == 5
    np.testing.assert_array_equal(run.activations(10), values(10))
    np.testing.assert_array_equal(run.activations(2, layer="Block 1/ReLU"), values(3, units=4))
    np.testing.assert_array_equal(run.activations(2, "held"), values(4, rows=7))
    np.testing.assert_array_equal(run.head(10).weight, WEIGHT)
    np.testing.assert_array_equal(run.labels(), LABELS)
    assert (run.sample_ids().tolist(), run.class_names()) == (ids, ["a", "b", "c"])
    assert run.positions("held").tolist() == list(range(7))
    assert run.probes["held"].role == run.series_info["val/loss"].role == "validation"
    assert run.series("spike")[2] == np.inf and np.isnan(run.series("gap")[2])
    assert pickle.loads(pickle.dumps(run)).steps == run.steps
    assert verify(run).whole


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.filterwarnings("error::UserWarning")
def test_plain_libraries_read_it(run_path, compress):
    with create_run(run_path, compress=compress) as writer:
        for step in (1, 2):
            writer.add(step, values(step, rows=41), labels=np.arange(41) % 3, weight=WEIGHT)
            writer.log(step, lr=0.1 * step)
    is_zarr = run_path.suffix == ".zarr"
    plain = (zarr.open_group if is_zarr else h5py.File)(run_path, mode="r")
    np.testing.assert_array_equal(plain["activations/train/penultimate/2"][:], values(2, rows=41))
    options = {"engine": "zarr", "consolidated": False} if is_zarr else {"engine": "h5netcdf"}
    with xr.open_datatree(run_path, **options) as tree:
        stacked = tree["activations/train/penultimate"].to_dataset().to_dataarray("step")
        assert stacked.dims == ("step", "row", "unit")
        np.testing.assert_array_equal(stacked.sel(step="1"), values(1, rows=41))
        assert tree["heads/penultimate/weight/1"].dims == ("output", "unit")
        assert tree["series/lr"].sel(step=2) == 0.2


ROW_KEYS = st.one_of(
    st.integers(-40, 39),
    st.slices(40),
    st.lists(st.integers(-40, 39)).map(lambda rows: np.array(rows, int)),
    st.lists(st.booleans(), min_size=40, max_size=40).map(np.array),
    st.just(...),
)


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(rows=ROW_KEYS, columns=st.one_of(st.none(), st.integers(-6, 5), st.slices(6)))
def test_slices_like_numpy(run_path, rows, columns):
    if not run_path.exists():
        with create_run(run_path) as writer:
            writer.add(1, values(1))
    key = rows if columns is None else (rows, columns)
    np.testing.assert_array_equal(open_run(run_path).activations(1)[key], values(1)[key], strict=True)


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(cuts=st.lists(st.integers(0, 40), max_size=5).map(sorted))
def test_blocks_of_any_size_give_the_same_step(run_path, cuts):
    with create_run(run_path, overwrite=True) as writer:
        writer.add(1, iter(np.split(values(1), cuts)))
    np.testing.assert_array_equal(open_run(run_path).activations(1), values(1))


def test_memory_follows_the_chunk_and_files_follow_bytes(run_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 2**19)
    monkeypatch.setenv("PENULT_THREADS", "2")
    block = values(0, 100, 100)
    with create_run(run_path) as writer:  # so that imports are not counted
        writer.log(0, lr=1)
    tracemalloc.start()
    with create_run(run_path) as writer:
        writer.add(1, (block for _ in range(1000)))
        files = sum(path.is_file() for path in run_path.parent.rglob("*"))
    rows = sum(map(len, open_run(run_path).activations(1).blocks()))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows == 100_000 and files < 100 and peak < block.nbytes * 1000 / 3


def test_a_failed_step_leaves_nothing(run_path):
    def failing():
        yield values(2)
        raise KeyboardInterrupt

    with create_run(run_path) as writer:
        writer.add(1, values(1))
        with pytest.raises(KeyboardInterrupt), writer.step(2) as record:
            record.add(values(2), weight=WEIGHT)
            record.add(failing(), probe="test")
        assert open_run(run_path).steps == [1] and list(open_run(run_path).probes) == ["train"]
        assert not list(run_path.parent.rglob("heads"))
        writer.add(2, values(2))
    assert open_run(run_path).steps == [1, 2] and verify(run_path).whole


def test_readers_work_during_recording_and_across_sealing(run_path):
    with create_run(run_path) as writer:
        writer.add(1, values(1))
        early = open_run(run_path)
        with pytest.raises(RunBusyError):
            create_run(run_path)
        assert list(find_runs(run_path.parent)) == [run_path.name]
    with create_run(run_path) as writer:
        writer.add(2, values(2))
        resumed = open_run(run_path)
        np.testing.assert_array_equal(resumed.activations(1), values(1))
    np.testing.assert_array_equal(early.activations(1), values(1))
    np.testing.assert_array_equal(resumed.activations(2), values(2))
    assert early.steps == [1] and early.refresh().steps == [1, 2]
    assert [path.name for path in run_path.parent.iterdir()] == [run_path.name]


@pytest.mark.parametrize(
    ("step", "change", "error", "words"),
    [
        (1, {}, ConflictError, "already holds step 1"),
        (2, {"activations": values(2, rows=39), "labels": LABELS[:39]}, ConflictError, "40 rows, not 39"),
        (2, {"activations": values(2, units=5), "weight": None}, ConflictError, "units 6, not 5"),
        (2, {"labels": LABELS[::-1] % 2}, ConflictError, "different labels"),
        (2, {"labels": LABELS[:10]}, InputError, "40 rows but 10 labels"),
        (2, {"labels": LABELS + 1}, InputError, "label 3 is not a class"),
        (2, {"labels": np.array(["a", "b"])[LABELS % 2]}, InputError, "class names"),
        (2, {"weight": WEIGHT[:, :5]}, InputError, "outputs by units"),
        (2, {"activations": np.zeros((40, 6, 2))}, InputError, "pool or flatten"),
        (2, {"activations": np.zeros((0, 6))}, InputError, "no rows"),
        (2, {"activations": np.full((40, 6), "x")}, InputError, "real numbers"),
        (2.5, {}, InputError, "whole number"),
    ],
)
def test_contradictions_are_refused_and_change_nothing(run_path, step, change, error, words):
    given = {"activations": values(1), "labels": LABELS, "weight": WEIGHT}
    with create_run(run_path) as writer:
        writer.add(1, **given)
    before = stored_bytes(run_path)
    with create_run(run_path) as writer, pytest.raises(error, match=words):
        writer.add(step, **given | change)
    assert stored_bytes(run_path) == before


def test_other_files_are_never_replaced(run_path):
    if run_path.suffix == ".h5":
        with h5py.File(run_path, "w") as file:
            file["mine"] = [1]
    else:
        zarr.open_group(run_path).create_array("mine", data=np.ones(3))
    before = stored_bytes(run_path)
    with pytest.raises((ConflictError, InputError)):
        create_run(run_path, overwrite=True)
    with pytest.raises((RunNotFoundError, InputError), match="penult import"):
        open_run(run_path)
    assert stored_bytes(run_path) == before and find_runs(run_path.parent) == {}


def test_another_model_or_unit_is_refused(run_path):
    create_run(run_path, provenance={"signature": "a"}).close()
    with pytest.raises(ConflictError, match="another architecture"):
        create_run(run_path, provenance={"signature": "b"})
    with pytest.raises(ConflictError, match="by epoch, not by update"):
        create_run(run_path, step_unit="update")


def test_a_rewind_supersedes_without_deleting(run_path):
    with create_run(run_path) as writer:
        for step in (1, 2, 3):
            writer.add(step, values(step))
            writer.log(step, loss=step)
        writer.rewind(1)
        writer.add(2, values(20))
    run = open_run(run_path)
    assert (run.steps, run.superseded, run.series("loss").to_dict()) == ([1, 2], [[2, 3]], {1: 1})
    np.testing.assert_array_equal(run.activations(2), values(20))
    np.testing.assert_array_equal(open_run(run_path, history=0).activations(2), values(2))


def test_scores_match_scikit_learn_and_a_logged_series_is_kept_beside_them(run_path):
    labels = np.where(np.arange(40) < 5, -100, LABELS)
    with create_run(run_path) as writer:
        writer.add(1, values(1), labels=labels, weight=WEIGHT, bias=BIAS)
        writer.add(2, values(2), weight=WEIGHT, bias=BIAS)
        writer.log(2, train_loss=7)
    run = open_run(run_path)
    odds = np.exp(values(2).astype(float) @ WEIGHT.T + BIAS)[5:]
    assert run.series("train_loss", "computed")[2] == pytest.approx(log_loss(LABELS[5:], odds / odds.sum(1)[:, None]))
    assert run.series("train_accuracy")[2] == np.mean(odds.argmax(1) == LABELS[5:])
    assert run.series("train_loss", "logged").to_dict() == {2: 7} and run.series_info["train_loss"].has_both_origins
    assert sum(path.startswith("heads/") for path in run.contents.arrays) == 2, "an unchanged head is stored once"


def test_precision_is_kept_and_overflow_refused(run_path):
    with create_run(run_path) as writer:
        writer.add(1, [[0.1, 1e300]])
        writer.add(2, [[np.nan, 1]])
    with create_run(run_path, dtype="float16") as writer:
        with pytest.raises(InputError, match="70000"):
            writer.add(3, [[70_000, 1]])
        writer.add(3, [[0.5, 1]])
    run = open_run(run_path)
    assert run.activations(1)[0].tolist() == [0.1, 1e300] and run.activations(3).dtype == np.float16
    assert [run.is_finite(step) for step in run.steps] == [True, False, True]


def test_no_absolute_path_or_secret_is_stored(run_path):
    settings = {"data": "/home/ada/images", "hub_token": "hunter2", "mirror": "https://ada:hunter2@example.org/x?k=1"}
    with create_run(run_path, provenance={"settings": settings}) as writer:
        ids = [f"/home/ada/images/{name}" for name in ("cat/1.png", "dog/1.png")]
        writer.add(1, values(1, 2), sample_ids=ids, checkpoint=r"C:\Users\ada\1.pt")
    everything = b"".join(stored_bytes(run_path).values())
    assert b"hunter2" not in everything and b"ada/" not in everything and b"ada\\" not in everything
    assert open_run(run_path).sample_ids().tolist() == ["cat/1.png", "dog/1.png"]


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(name=st.one_of(st.text(min_size=1, max_size=80), st.sampled_from(["../up", "zarr.json", "step", "A"])))
def test_any_text_is_a_name(run_path, name):
    with create_run(run_path, overwrite=True) as writer:
        writer.add(1, values(1, 2), probe=name, layer=name)
        writer.log_series({name: {1: 3}})
    run = open_run(run_path)
    assert (list(run.probes), list(run.layers), run.series(name)[1]) == ([name], [name], 3)
    assert verify(run).whole and len(list(run_path.parent.iterdir())) == 1


def test_info_and_verify_commands(run_path, penult):
    assert penult("info", run_path)[::2] == (1, f"Error: There is no run at {run_path}: check the path.\n")
    with create_run(run_path) as writer:
        writer.add(3, values(1), labels=LABELS, probe="\x1b[2Jmine")
    shown = penult("info", run_path).out
    assert "train (assumed), 40 rows, single-label" in shown and "\x1b" not in shown
    assert json.loads(penult("info", run_path, "--format", "json").out)["steps"] == [3]
    assert penult("verify", run_path).out.startswith("Whole: 1 step")
