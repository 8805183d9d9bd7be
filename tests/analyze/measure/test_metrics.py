"""VOVU and the diversities against their definitions, and the pass and the cache behind them."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from penult.analyze import cache, metrics
from penult.analyze.measure import scan
from penult.analyze.measure.moments import Moments, output_squares
from penult.store import convert, create_run
from penult.store.format import chunks
from tests.analyze.measure.definitions import diversities

NAMES = ["vovu", "diversity", "diversity_signed", "diversity_normalized", "diversity_ratio"]


def layer(step, outputs=3):
    random = np.random.default_rng(step)
    return np.maximum(random.normal(size=(500, 12)), 0).astype(np.float32), random.normal(size=(outputs, 12))


def record(path, steps=(1, 2, 3), outputs=3):
    with create_run(path) as writer:
        for step in steps:
            activations, head = layer(step, outputs)
            writer.add(step, activations, weight=head, bias=np.full(outputs, 9))
    return path


def test_worked_example(run_path, penult):
    with create_run(run_path) as writer:
        writer.add(1, [[0, 1, 2], [2, 1, 0], [4, 1, 6], [2, 1, 0]], weight=[[1, 2, 1], [1, -2, 0.5]])
    [row] = json.loads(penult("metrics", run_path, "-m", ",".join(NAMES), "--format", "json").out)
    assert [row[name] for name in NAMES] == pytest.approx([56 / 9, 31.5, 6.5, 31.5 / 17**0.5, 25 / 42], rel=1e-14)


@pytest.mark.parametrize("outputs", [1, 3, 40])
@pytest.mark.parametrize("chunk_bytes", [400, 2**22])
def test_equal_to_a_direct_float64_computation(run_path, monkeypatch, outputs, chunk_bytes):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", chunk_bytes)
    table = metrics(record(run_path, [7], outputs), NAMES)
    assert table.loc[7].to_dict() == pytest.approx(diversities(*layer(7, outputs)), rel=1e-10)


@given(
    seed=st.integers(0, 1000),
    cuts=st.sets(st.integers(1, 59), max_size=4).map(sorted),
    offset=st.sampled_from([0, 1e3, 1e6]),
    options=st.sampled_from([{}, {"covariance": True}, {"compiled": True}]),
)
def test_moments_merge_whatever_the_cuts_and_the_mean(seed, cuts, offset, options):
    values = (np.random.default_rng(seed).normal(size=(60, 4)) * [1, 1, 1, 0] + offset).astype(np.float32)
    merged, *others = (Moments.of(block, **options) for block in np.split(values, cuts))
    for other in others:
        merged.merge(other)
    wide = values.astype(np.float64)
    np.testing.assert_allclose(merged.variance, wide.var(axis=0), rtol=1e-8)
    np.testing.assert_allclose(merged.mean, wide.mean(axis=0), atol=1e-8)
    if "covariance" in options:
        np.testing.assert_allclose(merged.covariance, np.cov(wide.T, bias=True), atol=1e-8)


@given(rows=st.integers(1, 13), units=st.integers(1, 70), outputs=st.integers(1, 45), compiled=st.booleans())
def test_output_squares_at_any_shape(rows, units, outputs, compiled):
    random = np.random.default_rng(rows)
    block, weight = random.normal(size=(rows, units)).astype(np.float16), random.normal(size=(outputs, units))
    np.testing.assert_allclose(output_squares(block, weight, compiled), ((block @ weight.T) ** 2).sum(axis=0), 1e-10)


def test_threads_do_not_change_a_bit(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 400)
    monkeypatch.setattr(scan, "_THREADS_FROM_BYTES", 0)
    path, tables = record(tmp_path / "run.zarr"), []
    for threads in "1", "5":
        monkeypatch.setenv("PENULT_THREADS", threads)
        tables.append(metrics(path, NAMES, cache=False))
    assert tables[0].equals(tables[1])


def test_one_pass_reads_only_what_is_needed(tmp_path, reads):
    path = record(tmp_path / "run.zarr")
    metrics(path, "vovu", cache=False)
    assert reads == [(500, 12)] * 3
    metrics(path, NAMES, cache=False)
    assert reads.count((500, 12)) == 6


def test_only_new_content_is_computed(tmp_path, reads):
    path = record(tmp_path / "run.zarr")
    first, copy = metrics(path, NAMES), convert(path, tmp_path / "copy.h5", compress=True)
    record(path, [4])
    reads.clear()
    assert metrics(copy, NAMES).equals(first) and not reads
    assert metrics(path, NAMES).loc[:3].equals(first) and reads.count((500, 12)) == 1


def test_another_head_is_another_result(tmp_path):
    metrics(record(tmp_path / "a.zarr", outputs=3), NAMES)
    table = metrics(record(tmp_path / "b.zarr", outputs=4), NAMES)
    assert table.loc[1].to_dict() == pytest.approx(diversities(*layer(1, 4)))


def test_a_corrupt_unwritable_or_shared_cache_changes_nothing(tmp_path, result_cache, monkeypatch):
    path = record(tmp_path / "run.zarr")
    expected = metrics(path, NAMES, cache=False)
    with ThreadPoolExecutor(4) as pool:
        assert all(table.equals(expected) for table in pool.map(lambda _: metrics(path, NAMES), range(8)))
    entries = list(result_cache.glob("results/??/*"))
    assert len(entries) == 3
    entries[0].write_bytes(entries[1].read_bytes())
    entries[1].write_bytes(entries[1].read_bytes()[:-1] + b"?")
    entries[2].write_bytes(b"")
    assert metrics(path, NAMES).equals(expected)
    monkeypatch.setenv("PENULT_CACHE_DIR", str(entries[0] / "below-a-file"))
    assert metrics(path, NAMES).equals(expected)


def test_entries_travel_to_a_machine_with_another_cache(tmp_path, monkeypatch, reads):
    path = record(tmp_path / "run.zarr")
    with cache.carrying({}) as entries:
        expected = metrics(path, NAMES)
    monkeypatch.setenv("PENULT_CACHE_DIR", str(tmp_path / "elsewhere"))
    reads.clear()
    with cache.carrying(entries) as used:
        assert metrics(path, NAMES).equals(expected) and not reads
    assert used == entries and len(entries) == 3


@pytest.mark.parametrize("values", [10, 700, 5_000])
def test_the_cache_stays_near_its_limit(result_cache, monkeypatch, values):
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 200_000)
    for number in range(100):
        cache.save(cache.cache_key(number), np.zeros(values))
        assert sum(max(path.stat().st_size, 4_096) for path in result_cache.glob("results/??/*")) < 280_000
    cache.save(cache.cache_key("too large"), np.zeros(30_000))
    assert cache.load(cache.cache_key(99)) is not None and cache.load(cache.cache_key("too large")) is None


@pytest.mark.parametrize(
    "source", ["store/tasks/scoring.py", "common/arrays.py", "service/viewer/a.py", "analyze/a.py"]
)
def test_the_key_follows_all_the_code_behind_a_value(tmp_path, monkeypatch, source):
    monkeypatch.setattr(cache, "__file__", str(tmp_path / "analyze/cache.py"))
    monkeypatch.setattr(cache, "_code_version", cache._code_version.__wrapped__)
    (tmp_path / source).parent.mkdir(parents=True)
    keys = [(tmp_path / source).write_text(code) and cache.cache_key("vovu") for code in ("a = 1", "a = 2", "a = 1")]
    assert keys[0] == keys[2] != keys[1]


def test_what_does_not_apply_is_absent_with_the_reason(run_path):
    record(run_path, [1])
    with create_run(run_path) as writer:
        writer.add(2, layer(2)[0])
        writer.add(3, layer(3)[0] * np.nan, weight=layer(3)[1])
    table = metrics(run_path, ["vovu", "diversity"])
    assert table.notna().to_numpy().tolist() == [[True, True], [True, False], [False, False]]
    notes = " ".join(table.attrs["notes"])
    assert "diversity at step 2: no head" in notes and "step 3: the activations hold NaN" in notes


def test_a_misspelt_metric_gets_one_sentence(run_path, penult):
    code, out, err = penult("metrics", record(run_path), "-m", "vovo")
    assert (code, out, err) == (1, "", "Error: There is no metric 'vovo': did you mean 'vovu'?\n")
