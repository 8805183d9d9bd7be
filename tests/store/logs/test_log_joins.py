"""Which step each logged value goes to."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from penult.store import InputError, attach_log, create_run, open_run
from penult.store.logs import placing
from penult.store.logs.joining import join, timeline


def table(column, positions, names=("loss", "val_loss")):
    """Each value equals its position."""
    return f"{column},{','.join(names)}\n" + "".join(f"{at}{f',{at}' * len(names)}\n" for at in positions)


@pytest.mark.parametrize(
    ("rule", "loss", "val_loss"),
    [
        ("auto", {1: 8, 2: 20, 3: 28}, {2: 20}),
        ("exact", {2: 20}, {2: 20}),
        ("last", {1: 8, 2: 20, 3: 28, 4: 32}, {1: 8, 2: 20, 3: 28, 4: 32}),
        ("mean", {1: 6, 2: 16, 3: 26, 4: 32}, {1: 6, 2: 16, 3: 26, 4: 32}),
    ],
)
def test_a_finer_log(attach, rule, loss, val_loss):
    joined = attach(table("iteration", range(4, 33, 4)), [1, 2, 3, 4, 5], updates_per_step=10, join=rule)
    assert joined == {"loss": loss, "val_loss": val_loss}


def test_a_coarser_log_leaves_gaps(attach):
    assert attach(table("epoch", [2, 4]), range(1, 6))["loss"] == {2: 2, 4: 4}


def test_values_between_steps_are_kept_up_to_a_limit(attach, monkeypatch):
    log = "epoch,loss,val_loss\n1,1,\n2,2,2\n3,3,\n4,4,4\n"
    assert attach(log, [4]) == {"loss": {1: 1, 2: 2, 3: 3, 4: 4}, "val_loss": {2: 2, 4: 4}}
    monkeypatch.setattr(placing, "MAX_VALUES_BETWEEN_STEPS", 2)
    assert attach(log, [4]) == {"loss": {4: 4}, "val_loss": {2: 2, 4: 4}}
    assert "Too long" in attach.report.notes[0]


def test_a_run_with_no_steps_takes_the_logs(attach):
    assert attach(table("epoch", [1, 2]), [])["loss"] == {1: 1, 2: 2}


def test_the_column_follows_the_runs_unit(attach):
    log = "epoch,step,loss\n1,100,0.5\n2,200,0.25\n"
    assert attach(log, [1, 2]) == {"loss": {1: 0.5, 2: 0.25}}
    assert attach(log, [100, 200], "update") == {"loss": {100: 0.5, 200: 0.25}}
    assert attach(log, [100, 200], step_column="step") == {"loss": {100: 0.5, 200: 0.25}}
    assert attach(log, [1, 2], "step") == {"loss": {1: 0.5, 2: 0.25}}
    assert attach(log.replace("epoch", "round"), [1, 2], step_column="round") == {"loss": {1: 0.5, 2: 0.25}}


@pytest.mark.parametrize(
    ("log", "steps", "unit"),
    [
        (table("epoch", [1, 2, 3]), [100, 200], "update"),
        (table("step", range(1, 300)), [1, 2, 3], "epoch"),
        (table("epoch", [7, 8]), [1, 2, 3], "epoch"),
        ("epoch,step,loss\n1,1,9\n1,2,8\n2,1,7\n2,2,6\n", [2, 4], "update"),
    ],
)
def test_numbers_that_count_something_else_are_not_joined(attach, log, steps, unit):
    with pytest.raises(InputError, match=r"No value in .* falls on a step of the run"):
        attach(log, steps, unit)


@pytest.mark.parametrize(
    ("column", "logged", "steps", "unit", "offset"),
    [
        ("epoch", range(3), [1, 2, 3], "epoch", 1),
        ("epoch", range(3), [0, 1, 2, 3], "epoch", 1),
        ("epoch", range(12), [5, 10], "epoch", 1),
        ("epoch", range(4), [1, 2, 3], "epoch", 1),
        ("epoch", range(5, 10), range(1, 11), "epoch", 1),
        ("epoch", [1, 2, 3], [0, 1, 2], "epoch", -1),
        ("epoch", range(1, 11), [4, 9], "epoch", -1),
        ("step", [99, 199], [100, 200], "update", 1),
    ],
)
def test_numbers_that_may_be_one_apart_need_an_offset(attach, column, logged, steps, unit, offset):
    with pytest.raises(InputError, match=f"may be one apart. Give --offset {offset} "):
        attach(table(column, logged), steps, unit)
    assert attach(table(column, logged), steps, unit, offset=offset)["val_loss"] == {at + offset: at for at in logged}


@pytest.mark.parametrize(("logged", "steps"), [(range(3), range(3)), ([1, 2, 3], range(4)), (range(10), [4, 9])])
def test_numbers_that_agree_need_no_offset(attach, logged, steps):
    assert attach(table("epoch", logged), steps)["val_loss"] == {at: at for at in logged}


@given(
    st.lists(st.tuples(st.integers(0, 30), st.floats(-9, 9)), min_size=1),
    st.sets(st.integers(0, 35), min_size=1).map(sorted),
)
def test_rules_against_their_definitions(entries, steps):
    latest = dict(entries)
    series = timeline(*np.array(entries, float).T)
    spans = [[latest[at] for at in sorted(latest) if a < at <= b] for a, b in zip([-1, *steps], steps, strict=False)]
    exact = {index: latest[step] for index, step in enumerate(steps) if step in latest}
    last = {index: span[-1] for index, span in enumerate(spans) if span}

    def joined(rule, held_out=False):
        return join(series, np.array(steps, float), rule, held_out)[0]

    assert joined("exact") == joined("auto", held_out=True) == exact
    assert joined("last") == last
    assert joined("mean") == pytest.approx({index: np.mean(span) for index, span in enumerate(spans) if span})
    assert exact.items() <= joined("auto").items() <= last.items()


def test_the_command(penult, run_path, tmp_path):
    with create_run(run_path) as writer:
        for step in (1, 2):
            writer.add(step, np.full((2, 2), step))
    first, second = tmp_path / "first.csv", tmp_path / "second.jsonl"
    first.write_text("epoch,holdout,eval_loss\n1,0.5,1\n2,9,2\n")
    second.write_text('{"epoch": 2, "holdout": 0.25}\n')
    done = penult("log", run_path, first, second, "--role", "holdout=validation", "--role", "eval_loss=test")
    assert done.code == 0
    assert "matching its 'epoch' to the run's step numbers" in done.err
    assert done.out.split()[:4] == ["holdout", "validation", "3", "logged"]
    run = open_run(run_path)
    assert run.series("holdout").to_dict() == {1: 0.5, 2: 0.25}
    assert [info.role for info in run.series_info.values()] == ["validation", "test"]
    assert run.activations(2)[:].tolist() == [[2, 2], [2, 2]]

    for mistake, message in [
        ([first, tmp_path / "absent.csv"], "There is no log at"),
        ([first, "--role", "holdout"], "takes NAME=ROLE"),
        ([first, "--role", "other=test"], "has no series 'other'"),
        ([first, "--join", "nearest"], "not a way to join"),
        ([first, "--step-column", "round"], "no header with a column 'round'"),
    ]:
        done = penult("log", run_path, *mistake)
        assert done.code == 1
        assert message in done.err
    assert open_run(run_path).digest == run.digest


def test_a_missing_run_is_not_made(penult, tmp_path):
    (tmp_path / "log.csv").write_text(table("epoch", [1]))
    assert penult("log", tmp_path / "run.zarr", tmp_path / "log.csv").code == 1
    assert not (tmp_path / "run.zarr").exists()


def test_through_an_open_writer(run_path, tmp_path):
    (tmp_path / "log.csv").write_text(table("epoch", [1]))
    with create_run(run_path) as writer:
        writer.add(1, np.ones((2, 2)))
        attach_log(writer, tmp_path / "log.csv")
        writer.add(2, np.ones((2, 2)))
    assert open_run(run_path).series_info["loss"].source == "log.csv"


def test_a_corrected_offset_replaces_the_first_join_and_no_other_log(tmp_path):
    with create_run(run := tmp_path / "run.zarr") as writer:
        for step in range(1, 7):
            writer.add(step, np.ones((2, 2)))
    (tmp_path / "first.csv").write_text(table("epoch", [1, 2, 3], ["loss"]))
    (tmp_path / "resumed.csv").write_text(table("epoch", [5, 6], ["loss"]))
    attach_log(run, tmp_path / "resumed.csv", offset=0)
    attach_log(run, tmp_path / "first.csv", offset=1)
    attach_log(run, tmp_path / "first.csv", offset=0)
    assert open_run(run).series("loss").to_dict() == {1: 1, 2: 2, 3: 3, 5: 5, 6: 6}
