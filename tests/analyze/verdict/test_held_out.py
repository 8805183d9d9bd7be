"""Ranges, confidence and temperatures from validation rows."""

import numpy as np
import pytest
from scipy import optimize, special, stats
from sklearn.metrics import log_loss

from penult.analyze import best_step
from penult.analyze.verdict.row_values import row_values
from penult.store import Declaration, create_run, open_run


def calibrated_rows(rows, seed=0, classes=4):
    """Labels, and logits that give their true probabilities."""
    random = np.random.default_rng(seed)
    logits = random.normal(size=(rows, classes)) * 2
    return (logits + random.gumbel(size=logits.shape)).argmax(axis=1), logits


def loss_of(logits, labels):
    return log_loss(labels, special.softmax(logits, axis=1), labels=range(logits.shape[1]))


def test_the_range_holds_the_steps_that_a_paired_test_cannot_tell_from_the_best(with_logits):
    labels, logits = calibrated_rows(100)
    noise = np.random.default_rng(1).normal(size=(8, *logits.shape))
    steps = [logits + size * each for size, each in zip([3, 2, 0.5, 0, 0.4, 0.6, 2, 3], noise, strict=True)]
    verdict = best_step(with_logits(val=(labels, steps)))
    losses = np.array([-special.log_softmax(each, axis=1)[np.arange(100), labels] for each in steps])
    best = losses.mean(axis=1).argmin()
    close = [i + 1 for i in range(8) if i == best or stats.ttest_rel(losses[i], losses[best]).pvalue > 0.1]
    assert (verdict.step, verdict.good_steps) == (best + 1, (min(close), max(close))) and len(close) > 1


def test_confidence_grows_with_the_rows(with_logits):
    def confidence(rows):
        labels, logits = calibrated_rows(rows)
        steps = logits + 0.9 * np.random.default_rng(1).normal(size=(12, *logits.shape))
        return best_step(with_logits(f"rows{rows}", val=(labels, steps))).confidence

    assert (confidence(40), confidence(6000)) == ("low", "high")


def test_a_logged_score_and_the_same_one_computed_get_one_answer(with_logits):
    labels, logits = calibrated_rows(150)
    path = with_logits(val=(labels, logits + np.random.default_rng(1).normal(size=(8, *logits.shape))))
    computed = best_step(path)
    with create_run(path) as writer:
        writer.log_series({"eval_loss": computed.curve})
    logged = best_step(path)
    assert "eval_loss" in logged.evidence and logged.confidence != "high"
    assert (logged.step, logged.good_steps, logged.confidence) == (
        computed.step,
        computed.good_steps,
        computed.confidence,
    )


@pytest.mark.parametrize(("rows", "confidence"), [(20, "low"), (None, "medium"), (50_000, "high")])
def test_a_log_alone_is_as_sure_as_its_number_of_rows_allows(logged, rows, confidence):
    path = logged(val_loss=[2, 1.06, 1.03, 1, 1.04, 1.05, 1.5])
    with create_run(path) as writer:
        writer.log_series({}, declared={"val_loss": Declaration(rows=rows)})
    assert best_step(path).confidence == confidence


def test_the_calibrated_loss_keeps_the_accurate_but_overconfident_step(with_logits):
    probes = {}
    for seed, name in enumerate(["val", "test"]):
        labels, logits = calibrated_rows(3000, seed)
        blurred = logits + np.random.default_rng(9).normal(size=logits.shape)
        probes[name] = labels, [0.1 * blurred, 0.75 * blurred, 2 * blurred, 3 * logits]
    path = with_logits(**probes)
    plain, verdict = best_step(path), best_step(path, objective="calibrated")
    assert plain.step == 2 and "Epoch 4 is" in plain.summary and plain.temperature is None
    (labels, steps), (test_labels, test_steps) = probes.values()
    expected = optimize.minimize_scalar(lambda t: loss_of(steps[3] / t, labels), bounds=(1, 9)).x
    assert verdict.step == 4 and verdict.temperature == pytest.approx(expected, rel=0.02)
    lowest = min(loss_of(each, test_labels) for each in test_steps)
    assert verdict.regret == pytest.approx(loss_of(test_steps[3] / verdict.temperature, test_labels) / lowest - 1)
    assert verdict.regret < 0 and f"divide its logits by {verdict.temperature:.3g}" in verdict.summary
    assert verdict.row()["temperature"] == verdict.temperature


def test_rows_without_a_mistake_do_not_drive_the_temperature_to_zero(with_logits):
    labels = np.arange(30) % 3
    verdict = best_step(
        with_logits(val=(labels, [size * np.eye(3)[labels] for size in (1, 2, 5)])), objective="calibrated"
    )
    assert 0.3 < verdict.temperature < 1


@pytest.mark.parametrize("options", [{}, {"objective": "accuracy"}, {"objective": "calibrated"}, {"using": "train"}])
def test_a_model_of_word_frequencies_never_beat_guessing(with_logits, options):
    random = np.random.default_rng(0)
    shares = 1 / np.arange(1, 31) / sum(1 / np.arange(1, 31))
    logits = [size * np.log(shares) + 0.4 * random.normal(size=(600, 30)) for size in (0.2, 0.7, 1, 1.1, 1.2)]
    probes = {name: (random.choice(30, 600, p=shares), logits) for name in ("train", "val")}
    verdict = best_step(with_logits(**probes), **options)
    assert (verdict.confidence, verdict.state) == ("none", "unknown") and "never beat guessing" in verdict.summary


def test_a_poor_loss_is_not_guessing_where_the_answers_are_right(with_logits):
    labels, logits = calibrated_rows(300)
    assert best_step(with_logits(val=(labels, [30 * logits, 20 * logits, 40 * logits]))).step == 2


def test_the_tokens_of_a_sample_count_as_one(with_logits):
    labels, logits = calibrated_rows(12)
    labels[5] = -100
    details = {"sample_ids": np.repeat([7, 2, 4], 4), "positions": np.tile(range(4), 3), "task": "next-token"}
    run = open_run(with_logits(val=(labels, [logits]), details=details))
    losses = np.where(labels < 0, 0, -special.log_softmax(logits / 2, axis=1)[np.arange(12), labels.clip(0)])
    totals, weights = row_values(run, 1, "val", "loss", temperature=2)
    assert totals == pytest.approx(losses.reshape(3, 4).sum(axis=1)[[1, 2, 0]]) and list(weights) == [3, 4, 4]
    assert row_values(run, 1, "val", "accuracy")[0].sum() == (logits.argmax(axis=1) == labels).sum()


@pytest.mark.parametrize(("losses", "is_noted"), [((1, 2, 3, 4), True), ((2, 1, 3, 4), False)])
def test_a_run_that_overfits_from_its_first_step_may_have_been_better_before(tmp_path, losses, is_noted):
    with create_run(tmp_path / "run.zarr") as writer:
        for step, loss in enumerate(losses, 1):
            writer.add(step, np.eye(3) * step)
            writer.log(step, val_loss=loss)
    assert any("before the first recorded" in note for note in best_step(tmp_path / "run.zarr").notes) == is_noted
