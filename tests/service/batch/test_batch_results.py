"""What a batch writes, against NumPy and the single commands."""

import csv
import io
import os
import shutil
import threading
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from penult.analyze import best_step, compare, correlate, embed, metrics, samples
from penult.common.threads import thread_count
from penult.service.batch import results_table, tasks
from penult.service.batch.folder import Folder
from penult.store import InputError, RunBusyError, create_run
from tests.service.batch.archives import activations, damage, record, wide
from tests.service.viewer.test_report_file import Contents


def index_of(folder):
    return Contents((folder / "index.html").read_text(encoding="utf-8"))("comparison")


def links_of(folder):
    return [link for run in index_of(folder)["details"].values() for link in run["links"].values()]


def test_the_table_holds_what_the_single_commands_give(archive, here, out, forget, monkeypatch):
    monkeypatch.setattr(results_table, "_ROWS_AT_A_TIME", 100)
    done = here(metrics=None)
    table, run = done.table(), archive / "a.zarr"
    assert not done.problems
    forget()

    found = wide(table, "a.zarr")
    np.testing.assert_allclose(found["vovu"], [activations(1, n).astype(float).var(0).var() for n in range(1, 7)])
    expected = metrics(run)
    assert sorted(found) == sorted(expected)
    np.testing.assert_array_equal(found[expected.columns], expected)
    assert wide(table, "a.zarr", "series")["test_loss"][4] == 1.1

    expected = correlate(run).select_dtypes("number").astype(float).dropna(axis=1, how="all")
    found = wide(table, "a.zarr", "correlation", "name", "statistic")
    assert sorted(found.index) == sorted(expected.index)
    np.testing.assert_array_equal(found.loc[expected.index, expected.columns], expected)

    verdict = table[(table.run == "a.zarr") & (table.kind == "verdict")].set_index("name")
    assert (verdict.value["step"], verdict.text["state"]) == (4, best_step(run).state)
    assert list(done.ranking.index) == ["sweep/b.h5", "a.zarr", "sweep/c.zarr"]
    expected = compare([archive / name for name in done.ranking.index]).ranking
    assert list(done.ranking["score"]) == list(expected["validation_loss"]) == [1, 1.1, 1.2]

    as_text = pd.read_csv(out / "results.csv", dtype={"step": "Int64"})
    pd.testing.assert_frame_equal(as_text, table, check_dtype=False, rtol=1e-14)
    assert [row["run"] for row in index_of(out)["ranking"]] == list(done.ranking.index)
    assert str(archive.parent) not in (out / "index.html").read_text() + (out / "results.csv").read_text()


def test_the_ranking_is_that_of_compare(archive, here):
    for seed in (3, 4):
        record(archive / f"bare-{seed}.zarr", seed, held_out=())
    for seed in (5, 6):
        with create_run(archive / f"probed-{seed}.zarr", provenance={"settings": {"seed": seed}}) as writer:
            for step in (1, 2, 3):
                rows = {"labels": np.arange(60) % 3, "sample_ids": np.arange(60) + 500, "weight": np.eye(3, 6)}
                writer.add(step, activations(seed, step), probe="val", **rows)
    done = here()
    expected = compare({name: archive / name for name in sorted(done.ranking.index)})
    assert not done.problems and (done.comparison.summary, done.comparison.notes) == (expected.summary, expected.notes)
    assert list(done.ranking["ranked_by"]) == ["validation_loss"] * 5 + ["estimated_loss"] * 2
    shared = ["rank", "p_best", "group", "step", "seed"]
    pd.testing.assert_frame_equal(done.ranking[shared], expected.ranking[shared], check_dtype=False)
    assert "bare-3.zarr" in here(against="val_loss").problems


def test_the_index_and_the_reports_keep_the_same_step(root, here, out):
    with create_run(record(root / "a.zarr")) as writer:
        writer.log_series({"val_acc": dict(enumerate([0.5, 0.9, 0.6, 0.6, 0.6, 0.7], 1)), "reward": {5: 2, 6: 1}})
    for choice, step in (({"objective": "accuracy"}, 2), ({"maximize": "reward"}, 5)):
        assert here(reports=True, **choice).ranking["step"]["a.zarr"] == step
        assert Contents((out / "reports/a.zarr.html").read_text(encoding="utf-8"))("verdict")["step"] == step


@pytest.mark.parametrize("max_rows", [None, 333])
def test_a_run_in_several_tasks_gives_the_whole(root, here, small_chunks, forget, monkeypatch, max_rows):
    record(root / "tall.zarr", steps=[1, 2, 3], rows=900, held_out=())
    record(root / "long.zarr", steps=range(1, 5), rows=20)
    pieces, measure = [], tasks.measure
    monkeypatch.setattr(tasks, "measure", lambda target, piece: pieces.append(piece.steps) or measure(target, piece))
    table = here(metrics=None, task_bytes=1000, max_rows=max_rows).table()
    assert pieces == [[1, 2], [3, 4], [1], [2], [3]]
    forget()
    for name in ("tall.zarr", "long.zarr"):
        expected = metrics(root / name, max_rows=max_rows)
        np.testing.assert_allclose(wide(table, name)[expected.columns], expected, rtol=1e-9)


@given(st.lists(st.integers(1, 5000), max_size=200), st.integers(1, 2000))
def test_every_step_is_in_one_task(sizes, task_bytes):
    run = SimpleNamespace(activations=lambda step, *_: SimpleNamespace(nbytes=sizes[step]))
    plan = SimpleNamespace(missing=dict.fromkeys(range(len(sizes)), ()), run=run, probe=None, layer=None)
    pieces = tasks.split(plan, task_bytes)
    assert [step for piece in pieces for step in piece.steps] == list(range(len(sizes)))
    assert all(len(piece.steps) == 1 or sum(sizes[step] for step in piece.steps) <= task_bytes for piece in pieces)


def test_bad_runs_are_reported_and_the_rest_finish(archive, out, penult):
    damage(record(archive / "flipped.zarr"), 2)
    (record(archive / "torn.zarr") / "manifest/head.jsonl").write_text("{")
    create_run(archive / "empty.zarr").close()
    with create_run(archive / "diverged.zarr") as writer:
        writer.add(1, np.full((5, 3), np.nan))
    done = penult("batch", archive, "-o", out, "-m", "vovu", "--workers", 0)
    assert done.code == 1
    assert done.out.startswith("7 runs: 5 analysed (2 only in part), 2 failed.")
    assert [line.partition(":")[0] for line in done.err.splitlines()] == [
        f"{name}.zarr" for name in ("diverged", "empty", "flipped", "torn")
    ]
    ranking = pd.read_csv(out / "ranking.csv", index_col="run")
    assert ranking["status"].value_counts().to_dict() == {"ok": 3, "partial": 2, "failed": 2}
    assert "damaged at step 2" in ranking["problem"]["flipped.zarr"]
    table = pd.read_parquet(out / "results.parquet")
    assert list(wide(table, "flipped.zarr").index) == [1, 3, 4, 5, 6]
    assert table[table.kind == "problem"].run.nunique() == 4
    assert "manifest of torn.zarr is damaged" in index_of(out)["details"]["torn.zarr"]["problems"][0]


def test_what_should_have_been_a_run_is_listed_with_its_reason(archive, out, penult):
    shutil.rmtree(record(archive / "headless.zarr") / "manifest")
    (archive / "cut.h5").touch()
    (archive / "linked.zarr").symlink_to(record(archive.parent / "elsewhere.zarr"))
    done = penult("batch", archive, "-o", out, "-m", "vovu", "--workers", 0)
    assert done.code == 1 and done.out.startswith("6 runs: 3 analysed, 3 failed.")
    problems = pd.read_csv(out / "ranking.csv", index_col="run")["problem"].dropna()
    for name, word in {"headless.zarr": "manifest", "cut.h5": "empty", "linked.zarr": "link"}.items():
        assert word in problems[name] and f"{name}: {problems[name]}" in done.err


def test_a_damaged_chunk_costs_only_its_step(root, here, small_chunks):
    damage(record(root / "tall.zarr", steps=[1, 2], rows=900), 1)
    done = here(task_bytes=1000)
    assert "damaged at step 1" in done.problems["tall.zarr"][0]
    assert list(wide(done.table(), "tall.zarr").index) == [2]


def test_an_archive_of_bad_runs_still_gets_its_files(root, here):
    create_run(root / "empty.zarr").close()
    assert list(here().table().kind) == ["problem"]


def test_names_stay_text(root, here, out):
    names = [
        "=1+1.zarr",
        "<img src=x onerror=alert(1)>.zarr",
        'a,"b" $title #?%.zarr',
        "läuft/実験.h5",
        "A.zarr",
        "a.zarr",
    ]
    for name in names:
        record(root / name, steps=[1, 2])
    record(root / "latin.zarr", steps=[1, 2]).rename(root / os.fsdecode(b"caf\xe9.zarr"))
    with create_run(root / "=1+1.zarr") as writer:
        writer.log(1, **{"@SUM(A1)": 1})
    done = here()
    assert not done.problems
    assert set(done.table().run) == {*names, "caf\\udce9.zarr"}
    assert set(names) <= index_of(out)["details"].keys()
    assert "<img src=x" not in (out / "index.html").read_text(encoding="utf-8")
    for file in ("results.csv", "ranking.csv"):
        cells = {cell for row in csv.reader(io.StringIO((out / file).read_text(encoding="utf-8"))) for cell in row}
        assert {"'=1+1.zarr", *names[1:]} <= cells
        assert not any(cell.startswith(("=", "@")) for cell in cells)


def test_embeddings_and_reports_on_request(root, here, out, forget):
    run = record(root / "a b/run.zarr", steps=[3, 4, 5], rows=30)
    here()
    assert here(embeddings="pca", reports=True).analysed == ["a b/run.zarr"]
    report, picture = (out / link for link in links_of(out))
    assert "a b/run.zarr" in report.read_text(encoding="utf-8")
    assert picture.read_bytes().startswith(b"\x89PNG")
    forget()
    np.testing.assert_array_equal(np.load(picture.with_suffix(".npz"))["coords"], embed(run, "pca", 4).coords)

    written = report.stat().st_mtime_ns
    assert not here(embeddings="pca", reports=True).analysed
    picture.unlink()
    here(embeddings="pca", reports=True)
    assert picture.exists()
    assert report.stat().st_mtime_ns == written
    here()
    assert len(links_of(out)) == 2
    record(run, steps=[6], rows=30)
    here()
    assert not links_of(out)  # they show the run as it was


def test_audits_on_request(root, here, out):
    with create_run(root / "a.zarr") as writer:
        for step in (1, 2, 3):
            for seed, probe in enumerate(["train", "val"]):
                values, labels = activations(seed, step), np.arange(60) % 3
                values[0] = activations(0, step)[3]
                writer.add(
                    step, values, probe=probe, labels=labels, weight=np.eye(3, 6), sample_ids=np.arange(60) + 500
                )
        writer.annotate("train", [500], previews=["=Who?"])
    assert not here(audits=tasks.AUDITS).problems
    tables = {name: pd.read_csv(out / f"audits/a.zarr.{name}.csv") for name in tasks.AUDITS}
    assert list(tables["samples"]["substitute_id"]) == list(range(60)) and "text" not in tables["samples"]
    assert tables["duplicates"]["leak"].any() and sorted(tables["classes"]["label"]) == [0, 1, 2]
    assert not [column for table in tables.values() for column in table if "sample_id" in column]

    here(audits="samples", keep_ids=True, keep_previews=True)
    found, expected = pd.read_csv(out / "audits/a.zarr.samples.csv"), samples(root / "a.zarr")
    assert found["text"][0] == "'=Who?"
    np.testing.assert_allclose(found[["sample_id", "suspicion"]], expected[["sample_id", "suspicion"]])


def test_a_failed_embedding_leaves_the_other_results(root, here):
    with create_run(root / "dead.zarr") as writer:
        writer.add(1, np.zeros((20, 4)))
    done = here(embeddings=["pca"])
    assert done.problems["dead.zarr"][0].startswith("No pca.")
    assert wide(done.table(), "dead.zarr")["vovu"][1] == 0


def test_a_task_has_one_thread(archive, here, own, monkeypatch):
    def threads(step):
        from threadpoolctl import threadpool_info

        return max(thread_count(), *(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"))

    monkeypatch.setenv("PENULT_THREADS", "4")
    assert set(wide(here(root=archive / "a.zarr", metrics=own("threads", threads)).table(), "a.zarr")["threads"]) == {1}
    assert thread_count() == 4


def test_a_metric_that_fails_or_cannot_travel(archive, here, own):
    own("fussy", lambda step: 1 / int(step.moments.count != 50))
    record(archive / "odd.zarr", rows=50)
    problems = here(metrics="fussy").problems
    assert list(problems) == ["odd.zarr"]
    assert "'fussy' failed at step 1 with ZeroDivisionError" in problems["odd.zarr"][0]
    lock = threading.Lock()
    with pytest.raises(InputError, match="cannot be sent to the workers"):
        here(metrics=own("locked", lambda step: lock.locked()))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "There is no folder"),
        (["empty"], "empty holds no run: for checkpoints, add --model and --data"),
        (["archive", "-m", "vovo"], "did you mean 'vovu'"),
        (["archive", "-m", "layer_error"], "needs a reference step"),
        (["archive", "--embed", "pcb"], "no embedding method 'pcb'"),
        (["archive", "--audit", "sample"], "no audit 'sample'"),
        (["archive", "--model", "model.py:build"], "needs --data"),
        (["archive", "empty"], "'empty' is one argument too many"),
        (["archive", "--scheduler", "tcp://127.0.0.1:1", "--workers", 2], "either the scheduler or"),
        (["archive", "-o", "site/index.html"], "is a file"),
        (["archive", "-o", "site"], "site holds index.html, which no batch wrote"),
        (["archive", "-o", "s3://bucket/results"], "local disk"),
    ],
)
def test_a_mistake_gets_one_sentence_and_writes_nothing(root, penult, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    record(root / "a.zarr", steps=[1])
    (tmp_path / "empty").mkdir()
    (tmp_path / "site").mkdir()
    (tmp_path / "site/index.html").write_text("mine")
    before = set(tmp_path.rglob("*"))
    done = penult("batch", *arguments, *["-o", "results"] * ("-o" not in arguments))
    assert (done.code, done.err.count("\n")) == (1, 1)
    assert message in done.err
    assert set(tmp_path.rglob("*")) == before


def test_a_table_that_the_user_edited_is_not_replaced_unasked(archive, here, out):
    here()
    os.utime(out / "results.csv", (0, 0))  # as a copy of the folder would
    here()
    (out / "ranking.csv").write_text("my notes")
    with pytest.raises(InputError, match=r"holds ranking\.csv.*--overwrite"):
        here()
    assert (out / "ranking.csv").read_text() == "my notes"
    (out / "ranking.csv").chmod(0o600)
    here(overwrite=True)
    assert (out / "ranking.csv").read_text().startswith("run,") and (out / "ranking.csv").stat().st_mode & 0o77 == 0


def test_real_ids_leave_only_on_request_and_do_not_outlast_it(root, here, out):
    with create_run(root / "a.zarr") as writer:
        writer.add(1, activations(0, 1), sample_ids=np.arange(60) + 500)
    file = out / "embeddings/a.zarr.pca.npz"
    for keep_ids, first in ((False, 0), (True, 500)):
        here(embeddings="pca", keep_ids=keep_ids)
        assert np.load(file)["sample_ids"][0] == first
    here()
    assert not file.exists()


def test_a_second_batch_in_one_folder_is_refused(archive, here, out):
    with Folder(out).claim(), pytest.raises(RunBusyError, match="Another batch"):
        here()
