"""One true history, however it is written down, lands on the true steps or gets a question."""

import itertools
import json

import numpy as np
import pytest

from penult.analyze.curves.series import choose_series
from penult.store import InputError, attach_log
from tests.store.logs.conventions import CONVENTIONS, NUMBERINGS, Training, csv, record, write_log

TRAINING = Training([1.4, 0.9, 0.62, 0.5, 0.55, 0.68, 0.73, 0.91], pace=17)


def validation_loss(writer, log, **options):
    """The logged one at the run's steps, if it was joined."""
    report = attach_log(writer, log, replace=True, **options)
    run = writer.run
    names = [
        name
        for name in report.series
        if (run.series_info[name].role, run.series_info[name].kind) == ("validation", "loss")
    ]
    assert names or "not counted like the run's steps" in " ".join(report.notes)
    return {
        step: value for name in names for step, value in run.series_values(name, "logged").items() if step in run.steps
    }


@pytest.mark.parametrize("seed", range(30))
def test_the_true_step_or_a_question(tmp_path, seed):
    training, rng = Training.drawn(seed), np.random.default_rng(seed)
    last = len(training.losses)
    kept = [range(1, last + 1), range(2, last + 1, 2), range(1, last - 1), range(1, last), range(3, last + 1)]
    numbering, epochs = list(itertools.product(NUMBERINGS, kept))[seed]
    computed = rng.choice([None, float, lambda loss: loss * rng.normal(1.08, 0.005)])
    writer, truth = record(tmp_path / "run.zarr", training, numbering, epochs, computed)
    with writer:
        for convention in CONVENTIONS:
            try:
                found = validation_loss(writer, write_log(tmp_path, training, convention))
            except InputError as question:
                assert "--" in str(question), convention
                continue
            assert found.items() <= truth.items(), convention


@pytest.mark.parametrize(
    ("convention", "numbering"),
    [
        *itertools.product(
            ["metrics.csv", "own step/metrics.csv", "trainer_state.json", "summary.csv", "results.csv", "scalars.json"],
            ["epochs", "epochs from zero, stated", "updates with epochs"],
        ),
        *itertools.product(["by iteration/scalars.json", "step.csv"], ["updates", "epochs with updates"]),
        *itertools.product(["apart.jsonl", "epoch and batches.csv", "step for epoch.csv"], ["updates with epochs"]),
    ],
)
def test_what_is_declared_needs_no_question(tmp_path, convention, numbering):
    writer, truth = record(tmp_path / "run.zarr", TRAINING, numbering)
    with writer:
        assert validation_loss(writer, write_log(tmp_path, TRAINING, convention)) == truth


@pytest.mark.parametrize(
    ("convention", "numbering", "epochs", "question", "answer"),
    [
        ("keras.csv", "epochs", range(1, 9), "Give --offset 1 ", {"offset": 1}),
        ("keras.csv", "updates with epochs", range(1, 9), "Give --offset 1 ", {"offset": 1}),
        (
            "results.csv",
            "epochs from zero",
            range(2, 9),
            "--offset -1 if the first epoch ends at step 0",
            {"offset": -1},
        ),
        ("from one.csv", "epochs from zero", range(2, 9), "Give --offset -1 ", {"offset": -1}),
        ("summary.csv", "epochs from zero", range(4, 7), "--offset 0 if the first epoch ends at step 0", {"offset": 0}),
        ("two trainings.csv", "epochs", range(1, 9), "holds 2 trainings.*--part, from 1 to 2", {"part": 1}),
        ("step for epoch.csv", "epochs", range(1, 5), "with --step-column", {"step_column": "step"}),
    ],
)
def test_the_answer_to_a_question_gives_the_truth(tmp_path, convention, numbering, epochs, question, answer):
    training = Training(TRAINING.losses, 17, every=2)
    writer, truth = record(tmp_path / "run.zarr", training, numbering, epochs)
    with writer:
        with pytest.raises(InputError, match=question):
            attach_log(writer, log := write_log(tmp_path, training, convention))
        expected = {step: truth[step] for step, epoch in zip(truth, epochs, strict=True) if epoch % 2 == 0}
        assert validation_loss(writer, log, **answer) == expected


def test_a_count_of_logging_calls_is_not_taken_for_epochs(tmp_path):
    writer, _ = record(tmp_path / "run.zarr", TRAINING, "epochs", computed=float)
    with writer:
        with pytest.raises(InputError, match="'Step' 1 to 15, and the run, by epoch, goes from 1 to 8"):
            attach_log(writer, log := write_log(tmp_path, TRAINING, "wandb.csv"))
        with pytest.raises(InputError, match="one value for each checkpoint, so it counts something else"):
            attach_log(writer, log, step_column="Step")


def test_the_runs_own_curve_finds_a_shift_that_the_numbers_hide(tmp_path):
    (log := tmp_path / "log.csv").write_text(csv("epoch,val/loss", enumerate([2.3, *TRAINING.losses[:-1]], 1)))
    writer, truth = record(tmp_path / "run.zarr", TRAINING, "epochs", computed=lambda loss: 1.02 * loss)
    with writer:
        with pytest.raises(InputError, match=r"fits clearly better with --offset -1\. --offset 0 joins it as it is"):
            attach_log(writer, log)
        assert "clearly better with --offset -1" in attach_log(writer, log, offset=0).notes[0]
        assert choose_series(writer.run).name == "val_loss"
        assert validation_loss(writer, log, offset=-1) == {step: truth[step] for step in range(1, 8)}


@pytest.mark.parametrize(("convention", "last"), [("from one.csv", 7), ("step for epoch.csv", 5)])
def test_the_runs_own_curve_settles_what_the_numbers_leave_open(tmp_path, convention, last):
    writer, truth = record(tmp_path / "run.zarr", TRAINING, "epochs", range(1, last + 1), computed=float)
    with writer:
        assert validation_loss(writer, write_log(tmp_path, TRAINING, convention)) == truth


def test_the_runs_own_curve_finds_the_column_that_holds_its_steps(tmp_path):
    (log := tmp_path / "log.csv").write_text(csv("epoch,step,val_loss", [(2 * e, e, v) for e, _, v in TRAINING.rows()]))
    writer, truth = record(tmp_path / "run.zarr", TRAINING, "epochs", computed=float)
    with writer:
        with pytest.raises(InputError, match="fits clearly better with --step-column step --offset 0"):
            attach_log(writer, log)
        assert validation_loss(writer, log, step_column="step", offset=0) == truth


def test_a_sparse_log_does_not_hide_the_computed_curve(tmp_path):
    writer, truth = record(tmp_path / "run.zarr", TRAINING, "epochs", computed=float)
    with writer:
        writer.log(8, val_loss=0.91)
        assert writer.run.series("val_loss").to_dict() == truth
        assert "lacks 7 of the 8 steps" in choose_series(writer.run).notes[0]


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("log.csv", "epoch,eval_top1"),
        ("summary.csv", "epoch,eval_loss"),
        ("metrics.csv", "epoch,step,train_loss,val_loss"),
    ],
)
def test_one_name_does_not_make_a_framework(attach, name, header):
    first = int("step" not in header)
    rows = [(n, *[10 * n + 10] * header.count(",")) for n in range(first, first + 3)]
    found = attach(csv(header, rows), [row[0] for row in rows], name=name)
    assert found[header.rpartition(",")[2]] == {row[0]: row[1] for row in rows}
    assert "written by" not in attach.report.rule


def test_mmengine_keeps_its_two_losses_apart(tmp_path):
    writer, truth = record(tmp_path / "run.zarr", TRAINING, "epochs")
    with writer:
        assert validation_loss(writer, write_log(tmp_path, TRAINING, "scalars.json"), step_column="step") == truth
        run = writer.run
    assert run.series("loss").to_dict() == {epoch: 1 / (17 * epoch) for epoch in truth}
    roles = {name: info.role for name, info in run.series_info.items()}
    assert roles == {"loss": "train", "val/loss": "validation", "accuracy/top1": "validation"}


def test_what_a_framework_monitors_chooses(tmp_path):
    writer, _ = record(tmp_path / "run.zarr", TRAINING, "epochs")
    scores = [(n, loss, n / 10) for n, loss in enumerate(TRAINING.losses, 1)]
    speed = {"eval_runtime": 0.5, "eval_samples_per_second": 300.0}
    history = [{"epoch": n, "step": 17 * n, "eval_cost": cost, "eval_f1": f1, **speed} for n, cost, f1 in scores]
    (state := tmp_path / "trainer_state.json").write_text(json.dumps({"best_metric": 0.5, "log_history": history}))
    header = "epoch,train/box_loss,val/box_loss,val/cls_loss,metrics/mAP50(B),metrics/mAP50-95(B),lr/pg0"
    (results := tmp_path / "results.csv").write_text(csv(header, [(n, 1, a, -a, a, b, 0.1) for n, a, b in scores]))
    with writer:
        attach_log(writer, state)  # both series hold 0.5, so the state does not tell
        assert not any(info.monitored for info in writer.run.series_info.values())
        state.write_text(state.read_text().replace('"eval_f1": 0.5', '"eval_f1": 0.51'))
        attach_log(writer, state, replace=True)
        chosen = choose_series(writer.run)
        assert (chosen.name, chosen.direction, chosen.rows) == ("eval_cost", "lower", 150)
        attach_log(writer, results, replace=True)
        assert choose_series(writer.run).name == "metrics/mAP50-95(B)"
