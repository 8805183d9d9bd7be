import json
import shutil
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from penult.analyze import best_step
from penult.analyze.verdict.stopping import should_stop
from penult.store import InputError, create_run, open_run

VALLEY = [9, 6, 4, 3.05, 3, 3.5, 4, 5, 6, 7]
FALLING = [9, 6, 4, 3, 2.5, 2.2, 2, 1.8, 1.7, 1.6]


def test_validation_chooses_and_test_only_scores(logged):
    path = logged(val_loss=VALLEY, test_loss=FALLING)
    verdict = best_step(path)
    assert (verdict.step, verdict.checkpoint, verdict.good_steps) == (5, "epoch_5.pt", (4, 5))
    assert (verdict.state, verdict.since, verdict.confidence) == ("overfitting", 5, "medium")
    assert verdict.regret == pytest.approx(2.5 / 1.6 - 1)
    asked = best_step(path, using="test")
    assert asked.step == 10 and "no longer unbiased" in " ".join(asked.notes)


@pytest.mark.parametrize(
    ("series", "step", "state", "since"),
    [
        ({"val_loss": FALLING}, 10, "still improving", None),
        ({"val_loss": [9, 5, 3, 3.01, 3.02, 3.01, 3.03, 3.02]}, 3, "plateaued", None),
        ({"val_loss": VALLEY, "train_accuracy": np.linspace(0.3, 1, 10)}, 5, "memorising", 5),
        ({"val_loss": VALLEY, "train_accuracy": [0.99] * 10, "val_accuracy": [11] * 10}, 5, "memorising", 5),
        ({"val_loss": VALLEY, "train_accuracy": [0.99] * 10, "val_accuracy": [0.8] * 10}, 5, "overfitting", 5),
        ({"val_loss": VALLEY, "train_accuracy": [0.99] * 10, "test_accuracy": [0.1] * 10}, 5, "overfitting", 5),
        ({"val_loss": FALLING, "nan_at": [9, 10]}, 8, "diverged", 9),
        (dict.fromkeys(["loss", "val_loss"], (*FALLING[:7], 1e4, 1e9, 1e20)), 7, "diverged", 8),
        ({"val_loss": VALLEY, "nan_at": [5]}, 4, "overfitting", 4),
        ({"val_loss": [2] * 6}, 6, "unknown", None),
    ],
)
def test_states(logged, series, step, state, since):
    verdict = best_step(logged(**series))
    assert (verdict.step, verdict.state, verdict.since) == (step, state, since)


def test_loss_and_accuracy_may_disagree(logged):
    path = logged(eval_loss=VALLEY, eval_top5=FALLING, eval_top1=np.linspace(60, 80, 10))
    assert "Epoch 10 is 11.1 points more accurate (80.0% against 68.9%)" in best_step(path).summary
    assert best_step(path, objective="accuracy").step == 10


def test_only_a_step_with_a_checkpoint_is_chosen(logged):
    path = logged(steps=range(2, 22, 2), val_loss=VALLEY)
    with create_run(path) as writer:
        writer.log(11, val_loss=0.1)
    verdict = best_step(path)
    assert verdict.step == 10 and "best at epoch 11, which the run does not hold" in " ".join(verdict.notes)


@pytest.mark.parametrize("options", [{"using": "train"}, {"using": "activations"}, {"signal": "vovu"}])
def test_held_out_data_has_no_say_and_an_untrained_step_no_chance(overfitted, tmp_path, options):
    path = shutil.copytree(overfitted[0], tmp_path / "run.zarr")
    before = best_step(path, **options)
    with create_run(path) as writer:
        for step in writer.steps:
            writer.log(step, val_loss=step, test_loss=1 + step, test_accuracy=-step, train_loss=step)
    after = best_step(path, **options)
    assert (after.step, after.state, after.good_steps) == (before.step, before.state, before.good_steps)
    assert after.step > 0


def test_a_damaged_step_is_named_and_the_rest_judged(overfitted, tmp_path, damage, penult):
    path = shutil.copytree(overfitted[0], tmp_path / "run.zarr")
    expected = best_step(overfitted[0], using="train", until=95).step
    damage(path, 100)
    done = penult("best", path, "--using", "train", "--format", "json")
    assert done.code == 1 and "step 100" in done.err and json.loads(done.out)["step"] == expected


def test_live_stopping_is_the_same_rule(overfitted):
    path, stops = overfitted
    stop = min(step for step, said in stops.items() if said)
    assert best_step(path, using="train", until=stop).step <= stop - 25
    assert open_run(path).series("test_loss").idxmin() < stop < 100
    assert should_stop(path, 5, using="train", until=stop) and not should_stop(path, 5, using="train", until=stop - 5)


def test_stopping_on_divergence_but_not_on_one_bad_step_or_on_no_evidence(logged):
    path = logged(val_loss=FALLING, nan_at=[3, 6, 7])
    assert [step for step in range(9) if should_stop(path, 3, until=step)] == [7]
    assert not should_stop(logged("flat", val_loss=[1] * 10), 2)


def test_a_network_that_never_learned_gets_no_recommendation(tmp_path):
    random = np.random.default_rng(0)
    with create_run(tmp_path / "run.zarr") as writer:
        for step in range(1, 7):
            writer.add(step, random.normal(size=(60, 4)), labels=np.arange(60) % 3, weight=np.zeros((3, 4)))
    verdict = best_step(tmp_path / "run.zarr")
    assert (verdict.confidence, verdict.state) == ("none", "unknown") and "No step can be" in verdict.summary


def test_a_perturbation_of_the_users_own_needs_no_accuracy(logged):
    verdict = best_step(logged(train_loss=FALLING, perturbed_loss=VALLEY))
    assert (verdict.step, verdict.evidence) == (5, "perturbed_loss")


@given(
    st.lists(st.integers(0, 500), min_size=1, max_size=8, unique=True),
    st.sampled_from(["val_loss", "val_acc", "perturbed_loss", "train_loss", "test_loss"]),
    st.data(),
)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_any_log_gives_a_stored_step_inside_its_range(tmp_path_factory, steps, name, data):
    path = tmp_path_factory.mktemp("any") / "run.zarr"
    values = st.sampled_from([0, 0.5, 1, 3, -2, 1e30, np.nan, np.inf])
    with create_run(path) as writer:
        for step in sorted(steps):
            writer.add(step, np.random.default_rng(step).normal(size=(6, 3)))
        for step in sorted({*steps[1:], *(step + 1 for step in steps)}):
            writer.log(step, **{name: data.draw(values)})
    try:
        verdict = best_step(path, objective=data.draw(st.sampled_from(["loss", "accuracy"])))
    except InputError as error:
        assert name == "train_loss" and "diverged from the start" in str(error)
    else:
        assert verdict.step in steps and verdict.good_steps[0] <= verdict.step <= verdict.good_steps[1]
        json.dumps(asdict(verdict), allow_nan=False)


def test_a_validation_loss_that_misses_every_step_is_not_passed_over_in_silence(logged, penult):
    path = logged(steps=range(2, 22, 2), lr=FALLING)
    with create_run(path) as writer:
        for step, loss in zip(range(1, 21, 2), VALLEY, strict=True):
            writer.log(step, val_loss=loss)
    for command in (["best"], ["best", "--using", "validation"], ["correlate"]):
        assert "begins at 1, 3, 5 and they at 2, 4, 6" in penult(*command, path).err


def test_mistakes_name_the_remedy(logged, penult):
    path = logged(lr=FALLING)
    assert "no validation loss" in penult("best", path, "--using", "validation").err
    assert "no good direction" in penult("best", path, "--signal", "lr").err
    assert "did you mean 'vovu'" in penult("best", path, "--signal", "vovo").err
    with pytest.raises(InputError, match="objective must be one of"):
        best_step(path, objective="f1")
    with pytest.raises(InputError, match="diverged from the start"):
        best_step(logged("nan", lr=[1, 1], nan_at=[1, 2]))


def test_the_command_speaks_plainly(logged, penult):
    path = logged(val_loss=VALLEY)
    assert "Keep epoch 5 (epoch_5.pt)" in (done := penult("best", path)).out and "overfitting since epoch 5" in done.out
    assert penult("best", path, "--format", "csv").out.splitlines()[1].startswith("5,epoch_5.pt,overfitting,5,medium")


@pytest.mark.parametrize("name", ["eval_f1", "wiggle"])
def test_any_series_can_be_maximized_or_minimized(logged, penult, name):
    path = logged(val_loss=FALLING, test_f1=np.linspace(0.5, 0.8, 10), **{name: 1 / np.array(VALLEY)})
    verdict = best_step(path, maximize=name)
    assert (verdict.step, verdict.state, verdict.lower_is_better) == (5, "overfitting", False)
    assert verdict.regret == (pytest.approx(1 - np.linspace(0.5, 0.8, 10)[4] / 0.8) if name == "eval_f1" else None)
    assert penult("best", path, "--minimize", name).out.startswith("Keep epoch 1 ")
    assert should_stop(path, 5, maximize=name) and not should_stop(path, 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"maximize": "a", "minimize": "b"}, "Only one signal or series"),
        ({"maximize": "val_loss", "using": "train"}, "evidence of its own"),
        ({"minimize": "val_loss", "objective": "calibrated"}, "leave the objective out"),
        ({"maximize": "val_los"}, "has no series 'val_los'"),
        ({"objective": "calibrated"}, "record or replay a validation probe"),
        ({"objective": "calibrated", "using": "train"}, "cannot be fitted to training rows"),
    ],
)
def test_a_question_that_cannot_be_answered_is_refused(logged, options, message):
    with pytest.raises(InputError, match=message):
        best_step(logged(val_loss=VALLEY), **options)
