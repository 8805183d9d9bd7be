"""A rerun reads only what is new, even on a machine with an empty result cache."""

import errno
import re
import shutil

import numpy as np
import pandas as pd
import pytest

from penult.analyze import metrics
from penult.service.batch import job, results_table
from penult.service.batch.folder import STATE, Folder
from penult.store import create_run
from penult.store.backends.container import Container
from tests.service.batch.archives import activations, damage, record, wide


@pytest.fixture
def read(monkeypatch):
    """`read()` gives the run and step of each read of activations since it was last called."""
    places, read_chunk = [], Container.read_chunk

    def counting(self, array, index, place):
        if array.path.startswith("activations"):
            places.append((self.address, int(re.search(r"step (\d+)", place)[1])))
        return read_chunk(self, array, index, place)

    def since():
        found, places[:] = places[:], []
        return found

    monkeypatch.setattr(Container, "read_chunk", counting)
    return since


@pytest.mark.parametrize("task_bytes", [1, 2**26])
def test_only_new_steps_and_runs_are_read(archive, here, read, out, task_bytes):
    first = here(task_bytes=task_bytes).table()
    assert len(read()) == 18
    (out / "results.csv").unlink()
    again = here(task_bytes=task_bytes)
    assert (again.analysed, read()) == ([], [])
    pd.testing.assert_frame_equal(again.table(), first)
    written = (out / "results.csv").stat().st_mtime_ns
    assert len(here().ranking) == 3
    assert (out / "results.csv").stat().st_mtime_ns == written

    record(archive / "sweep/b.h5", steps=[7, 8])
    record(archive / "new.zarr", steps=[1])
    shutil.rmtree(archive / "a.zarr")
    read()
    grown = here(task_bytes=task_bytes)
    assert sorted(read()) == [("new.zarr", 1), ("sweep/b.h5", 7), ("sweep/b.h5", 8)]
    assert grown.analysed == ["new.zarr", "sweep/b.h5"]
    assert "a.zarr" not in set(grown.table().run)
    pd.testing.assert_frame_equal(grown.table(), here(output=out.with_name("afresh")).table())


def test_a_new_log_changes_the_verdict_and_reads_nothing(archive, here, read):
    here()
    with create_run(archive / "sweep/c.zarr") as writer:
        writer.log(6, val_loss=0.1)
    read()
    ranking = here().ranking
    assert (ranking.index[0], ranking["step"].iloc[0], read()) == ("sweep/c.zarr", 6, [])


def test_another_run_under_an_old_name_is_noticed(archive, here):
    here()
    shutil.rmtree(archive / "a.zarr")
    record(archive / "a.zarr", seed=7)
    assert wide(here().table(), "a.zarr")["vovu"][1] == pytest.approx(activations(7, 1).astype(float).var(0).var())


@pytest.mark.parametrize(
    "changed",
    [
        {"metrics": ["vovu", "cka"]},
        {"max_rows": 20},
        {"probe": "other"},
        {"against": "train_loss"},
        {"using": "train"},
        {"objective": "accuracy"},
    ],
)
def test_changed_options_give_what_a_fresh_batch_gives(root, here, out, changed):
    with create_run(record(root / "a.zarr")) as writer:
        for step in range(1, 7):
            writer.add(step, activations(5, step), probe="other")
    first = here().table()
    table = here(task_bytes=3000, **changed).table()
    assert not table.equals(first)
    pd.testing.assert_frame_equal(table, here(output=out.with_name("afresh"), **changed).table())


def test_an_added_metric_is_merged_with_the_saved_ones(root, here, read, own):
    record(root / "a.zarr")
    here(task_bytes=1)
    read()
    here(task_bytes=1, metrics=["vovu", "sparsity"])
    assert len(read()) == 6
    here(metrics=["sparsity"])
    assert not read()


def test_new_code_computes_again(archive, here, monkeypatch):
    here()
    monkeypatch.setattr(job, "version", lambda name: "99")
    job.code_version.cache_clear()
    try:
        assert len(here().analysed) == 3
    finally:
        job.code_version.cache_clear()


def test_a_users_metric_is_reused_only_if_it_has_a_version(root, here, own, read):
    run = record(root / "a.zarr")

    def batch(value, **version):
        own("mine", lambda step: value * step.step, better="lower", **version)
        table = here(metrics=["mine"], task_bytes=1).table()
        return wide(table, "a.zarr")["mine"][1], len(read())

    assert batch(1) == (1, 6)  # once for the table, the correlations and the ranking together
    assert batch(2) == (2, 6)
    assert batch(3, version="a") == (3, 6)
    assert batch(4, version="a") == (3, 0)
    assert batch(5, version="b") == (5, 6)
    own("mine", lambda step: 6)
    assert np.all(metrics(run, "mine") == 6)


def test_a_mended_step_is_all_that_is_read(root, here, read):
    damage(record(root / "a.zarr"), 3)
    assert here().problems
    assert here().problems
    damage(root / "a.zarr", 3)
    read()
    assert not here().problems
    assert read() == [("a.zarr", 3)]


def test_a_damaged_record_of_earlier_work_is_done_again(archive, here, out):
    first = here().table()
    for number, path in enumerate(sorted((out / STATE / "runs").iterdir())[:2]):
        content = path.read_bytes()
        path.write_bytes(content[:-9] + bytes([content[-9] ^ 1]) + content[-8:] if number else content[:40])
    again = here()
    assert len(again.analysed) == 2
    pd.testing.assert_frame_equal(again.table(), first)


@pytest.mark.parametrize(("owner", "name"), [(Folder, "save"), (results_table, "to_csv")])
def test_a_full_disk_leaves_the_earlier_results_whole(archive, here, out, monkeypatch, owner, name):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    here()
    before = {path: path.read_bytes() for path in out.glob("*.*") if path.is_file()}
    record(archive / "new.zarr")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(owner, name, full)
        here()
    assert {path: path.read_bytes() for path in before} == before
    assert len(here().ranking) == 4
