"""Logs as people really save them give the clean file's result, or a message that names the cause."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from penult.store import InputError
from penult.store.logs import csv_log
from penult.store.logs.events import read_events
from penult.store.logs.reading import read_log

CLEAN = "epoch,loss,val/loss\n1,0.9,1.25\n2,0.5,\n3,0.25,0.75\n"
RECORDS = [
    {"epoch": 1, "loss": 0.9, "val/loss": 1.25},
    {"epoch": 2, "loss": 0.5, "val/loss": None},
    {"epoch": 3, "loss": 0.25, "val/loss": 0.75},
]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
EXPECTED = {"loss": {1: 0.9, 2: 0.5, 3: 0.25}, "val/loss": {1: 1.25, 3: 0.75}}

SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'epoch,loss,val/loss\n1,"0,9","1,25"\n2,"0,5",\n3,"0,25","0,75"\n',
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title": "Loss by epoch, second try\nepochs,3\n\n" + CLEAN,
    "capital": CLEAN.replace("epoch", "Epoch"),
    "padding": CLEAN.replace(",", " , "),
    "commented header": "# " + CLEAN,
    "no last newline": CLEAN.strip(),
    "blank lines and remarks": CLEAN.replace("\n2", "\n\n,,\n# resumed\n2") + "Finished\n",
    "total row": CLEAN + "mean,0.55,1.0\n",
    "unfinished line": CLEAN + "4,0.",
    "missing marks": CLEAN.replace("0.5,", "0.5,NA"),
    "pandas' index": pd.DataFrame(RECORDS).to_csv(),
    "tensors": CLEAN.replace("0.9", "tensor(0.9000)").replace("0.5", '"tensor(0.5, grad_fn=<NllLossBackward0>)"'),
    "percentages": CLEAN.replace("0.25", "25%"),
    "epoch out of": "epoch,loss,val/loss\n1/3,0.9,1.25\n2/3,0.5,\n3/3,0.25,0.75\n",
    "text column": "time,epoch,loss,val/loss\n12:00,1,0.9,1.25\n12:05,2,0.5,\n12:10,3,0.25,0.75\n",
    "settings above": "epochs,3,optimizer,adam\n" + CLEAN,
    "a delimiter after each row": CLEAN.replace("\n", ",\n").replace("loss,\n", "loss\n"),
    "the word epoch in a row": "epoch,saved_by,loss,val/loss\n1,best,0.9,1.25\n2,epoch,0.5,\n3,best,0.25,0.75\n",
    "a header inside quotes": 'epoch,loss,val/loss,remark\n1,0.9,1.25,"a\nepoch,b"\n2,0.5,,\n3,0.25,0.75,\n',
    "resumed": "epoch,loss,val/loss\n1,0.9,1.25\n2,7,\n3,7,7\nepoch,loss,val/loss\n2,0.5,\n3,0.25,0.75\n",
    "resumed with other columns": "epoch,loss\n1,0.9\n2,0.5\nval/loss,epoch,loss\n1.25,1,\n0.75,3,0.25\n",
    "newest first": "epoch,loss,val/loss\n3,0.25,0.75\n2,0.5,\n1,0.9,1.25\n",
    "one value a row": "epoch,tag,value\n1,loss,0.9\n1,val/loss,1.25\n2,loss,0.5\n3,loss,0.25\n3,val/loss,0.75\n",
    "JSON Lines": LINES,
    "JSON Lines, unfinished": LINES + '{"epoch": 4, "lo',
    "JSON Lines, nested": LINES.replace('"val/loss": 1.25', '"val": {"loss": 1.25}'),
    "JSON Lines, numbers as text": LINES.replace("0.9", '"0.9"'),
    "JSON Lines under settings": '{"model": "cnn", "epochs": 3}\n' + LINES,
    "JSON records": json.dumps(RECORDS, indent=2),
    "JSON columns": json.dumps({name: [record[name] for record in RECORDS] for name in RECORDS[0]}),
}


@pytest.mark.parametrize("variant", SAME)
def test_same_as_the_clean_file(attach, variant):
    assert attach(SAME[variant], name="log.txt") == EXPECTED


def test_a_long_table_is_read_as_a_short_one(tmp_path, monkeypatch):
    def read(text):
        (tmp_path / "log.txt").write_bytes(text.encode())
        return {name: list(zip(*column, strict=True)) for name, column in read_log(tmp_path / "log.txt").series.items()}

    logs = [*SAME.values(), "epoch,loss,empty\n1,inf,\n2,1e-3,\n"]
    short = list(map(read, logs))
    monkeypatch.setattr(csv_log, "_LONG", 0)
    assert list(map(read, logs)) == short


REFUSED = {
    "no header with a column such as 'epoch'": "loss,accuracy\n0.5,0.1\n",
    "has 4 cells under a header of 3": CLEAN.replace("0.9", "0,9"),
    "has 2 cells under a header of 3": CLEAN.replace("0.5,", "0.5"),
    "check that each quote is closed": 'epoch,loss,remark\n1,0.9,"fine\n2,0.5,\n',
    "two columns named 'loss'": CLEAN.replace("val/", ""),
    "row 2 below the header: '0.5x' under 'loss' is not a number": CLEAN.replace("0.5", "0.5x"),
    "'1,250' under 'loss' may hold a decimal mark or a thousands": "epoch;loss\n1;1,250\n",
    "'1.000' under 'step' may hold a decimal mark or a thousands": "step;loss\n500;0,5\n1.000;0,25\n",
    "holds a thousands separator": 'epoch,loss\n1,"1,250.5"\n',
    "holds no logged values yet": "epoch,loss\n",
    "holds no series of numbers": "epoch,remark\n1,fine\n",
    "Line 2 of .* is not valid JSON": LINES.replace('"loss": 0.5', "'loss': 0.5"),
    "lists of different lengths": '{"epoch": [1, 2, 3], "loss": [0.5]}',
    "no column of numbers such as 'epoch'": '{"loss": [0.5, 0.25]}',
    "nests its values more than 16 deep": '{"epoch": 1, "a": ' + '{"a": ' * 20 + "1" + "}" * 21,
    "nested too deeply": '{"a": ' + "[" * 100_000,
    "limit of 10,000 series": "epoch," + ",".join(f"s{n}" for n in range(10_001)) + "\n",
}


@pytest.mark.parametrize("message", REFUSED)
def test_refused_with_the_cause(attach, message):
    with pytest.raises(InputError, match=message):
        attach(REFUSED[message], name="log.txt")


@pytest.mark.parametrize(
    ("log", "note"),
    [
        ("0,1.5,2\n" + CLEAN, "above the header: 1 line"),
        (CLEAN + "# 4,0.1,0.2\n", "as remarks: 1 line"),
        (CLEAN.replace("\n", ",7\n").replace("loss,7", "loss,"), "Column 4 has no name"),
        (LINES.replace("0.9", '0.9, "by_class": [1, 2]'), "lists under 'by_class'"),
        (json.dumps({"history": RECORDS, "lr": [0.1, 0.2]}), "beside its records: 'lr'"),
    ],
)
def test_nothing_is_left_out_silently(attach, log, note):
    assert attach(log, name="log.txt") == EXPECTED
    assert note in " ".join(attach.report.notes)


def test_several_lists_of_records_stay_apart(attach):
    log = {"train": [{"epoch": 1, "loss": 2}, {"epoch": 2, "loss": 1}], "val": [{"epoch": 2, "loss": 3}]}
    assert attach(json.dumps(log)) == {"train/loss": {1: 2, 2: 1}, "val/loss": {2: 3}}


def test_other_encodings_are_named(attach, tmp_path):
    (tmp_path / "wide.csv").write_text(CLEAN, "utf-16")
    with pytest.raises(InputError, match="is not UTF-8"):
        attach(tmp_path / "wide.csv")


@pytest.mark.parametrize("log", ["epoch,loss\n1,nan\n2,inf\n3,0\n", '{"epoch": [1, 2, 3], "loss": [NaN, Infinity, 0]}'])
def test_a_diverged_value_is_kept_and_is_not_a_blank(attach, log):
    assert attach(log)["loss"] == pytest.approx({1: math.nan, 2: math.inf, 3: 0}, nan_ok=True)


def test_names_in_any_script_are_kept(attach):
    assert list(attach('epoch,損失,Точность (val),"=a,b"\n1,1,2,3\n')) == ["損失", "Точность (val)", "=a,b"]


def test_rows_of_different_splits_or_folds_are_not_repeats(attach):
    by_split = attach("epoch,which,loss\n1,train,0.9\n1,val,1.25\n2,train,0.5\n2,val,1\n")
    assert by_split == {"train/loss": {1: 0.9, 2: 0.5}, "val/loss": {1: 1.25, 2: 1}}
    assert attach("fold,epoch,loss\n0,1,0.9\n1,1,0.8\n") == {"fold 0/loss": {1: 0.9}, "fold 1/loss": {1: 0.8}}


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.tuples(st.floats(allow_nan=False), st.none() | st.floats(allow_nan=False)), min_size=1, max_size=20),
    st.sampled_from([(",", "."), ("\t", "."), (";", "."), (";", ",")]),
)
def test_reads_what_pandas_writes(tmp_path, rows, marks):
    table = pd.DataFrame([(0.5, 0.5), *rows], columns=["a", "b"], dtype=float).rename_axis("epoch")
    table.to_csv(tmp_path / "log.csv", sep=marks[0], decimal=marks[1])
    for name, column in read_log(tmp_path / "log.csv").series.items():
        assert dict(zip(*column, strict=True)) == table[name].dropna().to_dict()


def write_events(folder, scalars, purge_step=None, **options):
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(folder, purge_step=purge_step, max_queue=10**5) as writer:
        writer.add_text("remark", "not a number")
        writer.add_histogram("weights", np.arange(5.0), 1)
        for tag, step, value in scalars:
            writer.add_scalar(tag, value, step, **options)
    return max(folder.iterdir(), key=lambda path: path.stat().st_mtime_ns)


@pytest.mark.parametrize("options", [{}, {"new_style": True}, {"new_style": True, "double_precision": True}])
def test_events_equal_tensorboards_own_reading(tmp_path, options):
    from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
    from tensorboard.util.tensor_util import make_ndarray

    values = [0.0, -1.5, 0.1, math.inf, 1e-30]
    steps = [0, 1, 127, 128, 2**40, -3]
    path = write_events(tmp_path, [(t, s, v) for t in ("loss", "損失/" * 40) for s in steps for v in values], **options)
    expected = [
        (value.tag, event.step, make_ndarray(value.tensor).item())
        for event in EventFileLoader(str(path)).Load()
        for value in event.summary.value
        if not value.tag.startswith(("remark", "weights"))
    ]
    table = read_events(path)
    steps = table.numbers.pop("step").values
    assert len(expected) == 60
    assert [(tag, steps[r], v) for tag, c in table.numbers.items() for r, v in zip(*c, strict=True)] == expected


def test_events_are_not_sampled(attach, tmp_path):
    path = write_events(tmp_path / "events", [("loss", step, step) for step in range(1, 10_501)])
    assert attach(path, [5000, 10_000], "update")["loss"] == {step: step for step in range(1, 10_501)}


def test_a_resumed_trainings_events_win_and_subfolders_stay_apart(attach, tmp_path):
    write_events(tmp_path / "events/train", [("loss", 1, 3), ("loss", 2, 9), ("loss", 3, 9)])
    write_events(tmp_path / "events/train", [("loss", 2, 2), ("loss", 3, 1)])
    write_events(tmp_path / "events/validation", [("loss", 3, 4)])
    assert attach(tmp_path / "events") == {"train/loss": {1: 3, 2: 2, 3: 1}, "validation/loss": {3: 4}}


def test_events_that_a_restart_abandons_are_left_out(attach, tmp_path):
    write_events(tmp_path / "events/a", [(tag, step, 9) for step in (1, 2, 3) for tag in ("loss", "lr")])
    write_events(tmp_path / "events/a", [("loss", 2, 2)], purge_step=2)
    write_events(tmp_path / "events/b", [("loss", 1, 3), ("loss", 2, 4)], purge_step=0)
    assert attach(tmp_path / "events", [1, 2]) == {"a/loss": {1: 9, 2: 2}, "a/lr": {1: 9}, "b/loss": {1: 3, 2: 4}}
    assert "purge_step: 4 values" in attach.report.notes[0]


def test_two_trainings_in_one_folder_of_events_are_a_question(attach, tmp_path):
    for more in (0, 5):
        write_events(tmp_path / "events", [("loss", step, step + more) for step in (1, 2, 3)])
    with pytest.raises(InputError, match="holds 2 trainings"):
        attach(tmp_path / "events")
    assert attach(tmp_path / "events", part=2) == {"loss": {1: 6, 2: 7, 3: 8}}


def test_each_series_of_events_may_count_something_else(attach, tmp_path):
    scalars = [("loss", n, n) for n in range(1, 301)] + [("val_loss", n, -n) for n in (1, 2, 3)]
    path, by_epoch = write_events(tmp_path / "events", scalars), {"val_loss": {1: -1, 2: -2, 3: -3}}
    assert attach(path, updates_per_step=100) == by_epoch | {"loss": {1: 100, 2: 200, 3: 300}}
    assert attach(path) == by_epoch
    assert "not counted like the run's steps: 'loss'" in attach.report.notes[0]
    assert attach(path, [2, 3, 4], offset=1) == {"val_loss": {2: -1, 3: -2, 4: -3}}


def test_unfinished_events_are_read_and_damaged_ones_refused(attach, tmp_path):
    path = write_events(tmp_path / "events", [("loss", n, n) for n in (1, 2, 3)])
    whole = path.read_bytes()
    path.write_bytes(whole[:-3])
    assert attach(path) == {"loss": {1: 1, 2: 2}}
    assert "unfinished" in attach.report.notes[0]
    path.write_bytes(whole[:-6] + b"\x01" + whole[-5:])
    with pytest.raises(InputError, match="is damaged at byte"):
        attach(path)
