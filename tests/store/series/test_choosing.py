"""Which of a run's series chooses the step."""

import numpy as np
import pytest

from penult.analyze.curves.series import AmbiguousSeriesError, choose_series
from penult.store import InputError, create_run, open_run
from penult.store.series import why_not_logged

EARLY, LATE = [0.9, 0.3, 0.5, 0.7], [0.9, 0.7, 0.5, 0.3]


@pytest.fixture
def run_with(tmp_path):
    def run_with(logged, computed=None):
        with create_run(tmp_path / "run.zarr", overwrite=True) as writer:
            for step in (1, 2, 3, 4):
                with writer.step(step) as one:
                    one.add(np.ones((900, 2)), probe="val")
                    if computed:
                        one.score("val_loss", computed[step - 1], "validation")
            writer.log_series({name: dict(enumerate(values, 1)) for name, values in logged.items()})
        return open_run(tmp_path / "run.zarr")

    return run_with


@pytest.mark.parametrize(
    ("main", "other"),
    [
        ("val/total_loss", "val/kl_loss"),
        ("val_loss_mean", "val_loss_std"),
        ("val_accuracy", "val_top3"),
        ("val_loss_epoch", "val_loss_step"),
        ("val_accuracy", "val_f1"),
        ("val_loss", "val_acc"),
    ],
)
def test_the_main_series_chooses(run_with, main, other):
    assert choose_series(run_with({other: LATE, main: EARLY})).name == main


@pytest.mark.parametrize("name", ["val_mse", "val_ppl", "val_error", "eval_wer", "val_f1", "val_auc"])
def test_any_known_score_chooses_when_it_is_alone(run_with, name):
    chosen = choose_series(run_with({name: EARLY, "lr": LATE, "train_loss": LATE}))
    assert (chosen.name, chosen.lower) == (name, name not in ("val_f1", "val_auc"))


@pytest.mark.parametrize("names", [("val/kl_loss", "val/recon_loss"), ("val_mae", "val_mse")])
def test_equal_claims_are_a_question_only_where_they_disagree(run_with, names):
    assert choose_series(run_with(dict.fromkeys(names, EARLY))).name == names[0]
    run = run_with(dict(zip(names, (EARLY, LATE), strict=True)))
    with pytest.raises(AmbiguousSeriesError, match=f"--minimize {names[0]} or --minimize {names[1]}"):
        choose_series(run)
    assert choose_series(run, minimize=names[1]).name == names[1]


def test_any_series_can_be_named(run_with):
    run = run_with({"reward": EARLY})
    assert choose_series(run) is None
    assert choose_series(run, maximize="reward").direction == "higher"
    with pytest.raises(InputError, match="no series 'rewards': it has 'reward'"):
        choose_series(run, maximize="rewards")


def test_a_series_of_nan_is_called_that(run_with):
    with pytest.raises(InputError, match="val_loss holds nothing but NaN"):
        choose_series(run_with({"val_loss": [np.nan] * 4}), minimize="val_loss")


def test_a_log_stands_for_the_computed_curve_only_where_it_covers_it_and_agrees(run_with):
    chosen = choose_series(run_with({"val/loss": [1.03 * value for value in EARLY]}, EARLY))
    assert (chosen.name, chosen.probe, chosen.rows, chosen.notes) == ("val/loss", "val", 900, ())
    for logged, reason in ((LATE, "differs"), (EARLY[:2], "lacks 2 of the 4 steps")):
        chosen = choose_series(run_with({"val/loss": logged}, EARLY))
        assert chosen.name == "val_loss" and reason in chosen.notes[0]


def test_an_accuracy_agrees_within_its_sampling_error_also_in_per_cent():
    computed = {1: 0.6, 2: 0.8}
    assert why_not_logged({1: 63, 2: 78}, computed, "accuracy", 400) is None
    assert why_not_logged({1: 0.6, 2: 0.7}, computed, "accuracy", 400) == "differs from it"
