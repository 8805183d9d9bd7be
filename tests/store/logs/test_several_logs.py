"""Several trainings are never merged, and a log can be taken off again."""

import numpy as np
import pytest

from penult.store import InputError, attach_log, create_run, open_run
from tests.store.logs.conventions import csv

FIRST, SECOND = {1: 0.9, 2: 0.5, 3: 0.7}, {1: 0.8, 2: 0.6, 3: 0.4}


def log_of(values):
    return csv("epoch,val_loss", values.items())


def test_runs_that_the_file_names_are_separate_series(attach):
    rows = [(run, "val_loss", v, step) for run, values in (("a", FIRST), ("b", SECOND)) for step, v in values.items()]
    assert attach(csv("run_id,key,value,step", rows)) == {"a/val_loss": FIRST, "b/val_loss": SECOND}


@pytest.mark.parametrize("between", ["", "epoch,val_loss\n"])
def test_numbers_that_start_again_are_a_question(attach, between):
    log = log_of(FIRST) + between + log_of(SECOND).partition("\n")[2]
    with pytest.raises(InputError, match="holds 2 trainings"):
        attach(log)
    assert [attach(log, part=part)["val_loss"] for part in (1, 2)] == [FIRST, SECOND]
    with pytest.raises(InputError, match="has no part 3"):
        attach(log, part=3)
    assert attach(log_of(FIRST) * 2)["val_loss"] == FIRST


def test_interleaved_trainings_are_a_question(attach):
    rows = [(step, name, values[step]) for step in FIRST for name, values in (("sgd", FIRST), ("adam", SECOND))]
    with pytest.raises(InputError, match="several values of 'val_loss' for one 'epoch'"):
        attach(csv("epoch,optimizer,val_loss", rows))
    assert attach(csv("epoch,optimizer,val_loss", rows), join="last")["val_loss"] == SECOND
    assert attach(csv("epoch,run,val_loss", rows)) == {"sgd/val_loss": FIRST, "adam/val_loss": SECOND}


def test_a_resumed_training_replaces_values_and_says_so(attach):
    assert attach("epoch,loss,val_loss\n1,5,\n2,9,9\n3,9,\n2,4,1\n3,3,\n") == {
        "loss": {1: 5, 2: 4, 3: 3},
        "val_loss": {2: 1},
    }
    assert "replaced 3 values" in attach.report.notes[0]


@pytest.fixture
def logged(run_path, tmp_path, monkeypatch):
    """Gives the validation loss of a run of six epochs, beside which lie some logs."""
    monkeypatch.chdir(tmp_path)
    with create_run(run_path) as writer:
        for step in range(1, 7):
            writer.add(step, np.ones((2, 2)))
    for folder, values in {
        "wrong": dict.fromkeys(range(1, 7), 0.1),
        "right": {2: 3, 4: 2, 6: 4},
        "late": {5: 7, 6: 8},
    }.items():
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "log.csv").write_text(log_of(values))
    return lambda: open_run(run_path).series("val_loss").to_dict()


def test_a_log_that_starts_again_replaces_the_earlier_one_until_it_is_removed(penult, run_path, logged):
    penult("log", run_path, "wrong/log.csv")
    assert "starts again, so it replaces all of 'val_loss'" in penult("log", run_path, "right/log.csv").err
    assert logged() == {2: 3, 4: 2, 6: 4}
    assert "replaces 1 earlier value" in penult("log", run_path, "late/log.csv").err
    assert penult("log", run_path, "--remove", "right/log.csv").out == "Removed what was logged of 'val_loss'.\n"
    assert logged() == dict.fromkeys(range(1, 5), 0.1) | {5: 7, 6: 8}
    assert "is of another training" in penult("log", run_path, "wrong/log.csv", "right/log.csv").err


@pytest.mark.parametrize("named", ["log.csv", "val_loss"])
def test_replacing_and_removing_by_name(penult, run_path, logged, named):
    penult("log", run_path, "wrong/log.csv")
    penult("log", run_path, "late/log.csv", "--replace")
    assert logged() == {5: 7, 6: 8}
    assert "Its logs are 'log.csv'" in penult("log", run_path, "--remove", "other.csv").err
    assert penult("log", run_path, "--remove", named).code == 0
    assert not open_run(run_path).series_info


def test_attaching_the_same_log_again_changes_nothing(run_path, logged):
    attach_log(run_path, "right/log.csv", roles={"val_loss": "test"})
    digest = open_run(run_path).digest
    attach_log(run_path, "right/log.csv")
    assert open_run(run_path).digest == digest


def test_a_series_can_be_declared(penult, run_path, logged, tmp_path):
    (tmp_path / "rl.csv").write_text("epoch,reward,val_mse\n1,5,1\n2,7,2\n")
    done = penult("log", run_path, "rl.csv", "--role", "reward=validation", "--direction", "reward=higher")
    assert [line.partition("(exact)")[2].strip() for line in done.out.splitlines()] == [
        "higher is better",
        "mse, lower is better",
    ]
    done = penult("log", run_path, "--kind", "val_mse=loss", "--rows", "val_mse=1500")
    assert done.out == "val_mse  validation  loss, lower is better, 1,500 rows\n"
    for mistake, message in [
        (["--kind", "val_mse=speed"], "no known kind"),
        (["--direction", "reward=up"], "lower or higher"),
        (["--rows", "reward=many"], "whole number"),
        (["--rows", "other=5"], "no series 'other'"),
        (["--remove"], "Attached so far: 'rl.csv'"),
        (["rl.csv", "--remove", "--offset", "1"], "takes no other option"),
    ]:
        assert message in penult("log", run_path, *mistake).err
