import json
import shutil
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from penult.analyze import best_step
from penult.analyze.head_scores import underconfidence
from penult.analyze.stopping import should_stop
from penult.analyze.training_rule import Ladder, estimates, memorisation_onset, nearest
from penult.store import InputError, create_run, open_run

VALLEY = [9, 6, 4, 3.05, 3, 3.5, 4, 5, 6, 7]
FALLING = [9, 6, 4, 3, 2.5, 2.2, 2, 1.8, 1.7, 1.6]


def test_validation_chooses_and_test_only_scores(logged):
    path = logged(val_loss=VALLEY, test_loss=FALLING)
    verdict = best_step(path)
    assert (verdict.step, verdict.checkpoint, verdict.good_steps) == (5, "epoch_5.pt", (4, 5))
    assert (verdict.state, verdict.since, verdict.confidence) == ("overfitting", 5, "high")
    assert verdict.regret == pytest.approx(2.5 / 1.6 - 1)
    asked = best_step(path, using="test")
    assert asked.step == 10 and "no longer unbiased" in asked.notes[0]


@pytest.mark.parametrize(
    ("series", "step", "state", "since"),
    [
        ({"val_loss": FALLING}, 10, "still improving", None),
        ({"val_loss": [9, 5, 3, 3.01, 3.02, 3.01, 3.03, 3.02]}, 3, "plateaued", None),
        ({"val_loss": VALLEY, "train_accuracy": np.linspace(0.3, 1, 10)}, 5, "memorising", 5),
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
    assert "accuracy is best later, at epoch 10" in " ".join(best_step(path).notes)
    assert best_step(path, objective="accuracy").step == 10


def test_only_a_step_with_a_checkpoint_is_chosen(logged):
    path = logged(steps=range(2, 22, 2), val_loss=VALLEY)
    with create_run(path) as writer:
        writer.log(11, val_loss=0.1)
    assert best_step(path).step == 10


@pytest.mark.parametrize(("using", "limit"), [("train", 0.15), ("activations", 0.3)])
def test_training_data_alone_finds_the_turn_of_a_real_run(overfitted, using, limit):
    verdict, loss = best_step(overfitted[0], using=using), open_run(overfitted[0]).series("test_loss")
    assert loss.iloc[-1] > 1.6 * loss.min() and loss[verdict.step] < (1 + limit) * loss.min()
    assert verdict.state == "memorising" and ("perturbed" in verdict.evidence) == (using == "train")
    json.dumps(asdict(verdict), allow_nan=False)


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


def test_activations_alone_fall_back_on_vovu(tmp_path):
    base = np.random.default_rng(0).normal(size=(50, 4)) * [1, 2, 3, 4]
    with create_run(tmp_path / "run.zarr") as writer:
        for step, height in enumerate(np.interp(range(30), [0, 2, 12, 29], [0, 5, 1, 9])):
            writer.add(step, base * height**0.25)
    verdict = best_step(tmp_path / "run.zarr")
    assert (verdict.step, verdict.confidence) == (12, "low") and "weak guide" in verdict.notes[0]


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


def test_a_perturbation_that_costs_nothing_and_never_turns_is_set_aside(logged):
    accuracy = np.linspace(0.5, 1, 10)
    path = logged(train_loss=FALLING, perturbed_loss=FALLING, train_accuracy=accuracy, perturbed_accuracy=accuracy)
    verdict = best_step(path)
    assert "perturbed" not in verdict.evidence and "too weak" in " ".join(verdict.notes)


@pytest.mark.parametrize("outputs", [1, 4])
def test_underconfidence_matches_scipy(run_path, outputs):
    random = np.random.default_rng(0)
    values, weight, bias = random.normal(size=(40, 5)), random.normal(size=(outputs, 5)), random.normal(size=outputs)
    labels = np.r_[-100, random.integers(max(outputs, 2), size=39)]
    with create_run(run_path) as writer:
        writer.add(1, values, labels=labels, weight=weight, bias=bias)
    logits = (values @ weight.T + bias)[1:]
    shares = special.softmax(logits, axis=1) if outputs > 1 else special.expit(np.c_[-logits, logits])
    expected = stats.entropy(shares, axis=1).mean() / -np.log(shares[np.arange(39), labels[1:]]).mean()
    assert underconfidence(open_run(run_path), "train", [1]).iloc[0, 0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("ratios", "onset"),
    [
        ([1.5, 1.1, 1.2, 1.3, 1.6, 2], 3),
        ([1.1, 1.3, 1.1, 1.1, 1.1, 1.1], None),  # it does not last
        ([2, 3, 4, 5, 6, 7], 4),  # never calibrated, so when the loss is gone
    ],
)
def test_memorisation_onset(ratios, onset):
    assert memorisation_onset(pd.Series([1, 0.5, 0.2, 0.1, 0.01, 0.005]), pd.Series(ratios)) == onset


def test_the_ladder_passes_over_strengths_that_cost_too_little_or_too_much():
    steps = np.arange(1, 41)
    growths = {"train": 0, "strong": 1 / 4, "weak": 1 / 2000, "right": 1 / 100, "also right": 1 / 90}
    loss = pd.DataFrame({name: 1 / steps + growth * steps for name, growth in growths.items()}, steps)
    accuracy = pd.DataFrame([[0.9, 0.4, 0.89, 0.86, 0.77]] * 40, steps, loss.columns)
    for anchor in (2, 40):
        assert abs(nearest(estimates(Ladder(loss, accuracy), anchor), anchor).step - 10) <= 1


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
    assert penult("best", path, "--format", "csv").out.splitlines()[1].startswith("5,epoch_5.pt,overfitting,5,high")
