"""The verdict from training data alone."""

import itertools
import json
import shutil
from dataclasses import asdict

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, mse_loss

from penult.analyze import best_step, should_stop
from penult.analyze.verdict import leave_one_out
from penult.analyze.verdict.api import read_ahead
from penult.capture import Recorder
from penult.store import InputError, create_run, open_run
from penult.store.tasks import task_named


def train(path, inputs, labels, rows, loss, outputs, rate=3e-3, every=8):
    """Fit a small network to the first `rows`, and record the others as the test probe."""
    model = torch.nn.Sequential(
        torch.nn.Linear(inputs.shape[1], 96),
        torch.nn.ReLU(),
        torch.nn.Linear(96, 48),
        torch.nn.ReLU(),
        torch.nn.Linear(48, outputs),
    )
    optimizer = torch.optim.Adam(model.parameters(), rate)
    probes = {"train": (inputs[:rows], labels[:rows]), "test": (inputs[rows:], labels[rows:])}
    task = "multi-label" if loss is binary_cross_entropy_with_logits else None
    with Recorder(model, path, probes, perturb=False, task=task) as recorder:
        for epoch in range(1, 12 * every + 1):
            optimizer.zero_grad()
            loss(model(inputs[:rows]), labels[:rows]).backward()
            optimizer.step()
            if epoch % every == 0:
                recorder.capture(epoch)
    return open_run(path)


def test_a_residual_is_that_of_a_regression_fitted_without_the_row():
    random = np.random.default_rng(0)
    activations, values = random.normal(size=(25, 3)) + 1000, random.normal(size=25)
    activations[1] = activations[0]
    distances = cdist(activations, activations)
    kernel = np.exp(-distances / (2 * np.median(distances[::3]))) + 0.03 * np.eye(25)
    expected = []
    for row in range(25):
        rest = np.arange(25) != row
        system = np.block([[kernel[np.ix_(rest, rest)], np.ones((24, 1))], [np.ones((1, 24)), np.zeros((1, 1))]])
        expected.append(values[row] - np.r_[kernel[row, rest], 1] @ np.linalg.solve(system, np.r_[values[rest], 0]))
    assert leave_one_out.residual_matrix(activations @ activations.T) @ values == pytest.approx(expected, abs=1e-4)


def test_the_turn_of_a_real_run_with_wrong_labels_is_found(overfitted):
    run = open_run(overfitted[0])
    verdict, loss = best_step(run, using="train"), run.series("test_loss")
    assert loss.iloc[-1] > 1.6 * loss.min() and verdict.regret < 0.15
    assert verdict.good_steps[0] <= loss.idxmin() <= verdict.good_steps[1] and verdict.state == "memorising"
    assert (verdict.estimated, verdict.measure, verdict.probe) == (True, "estimated_loss", "train")
    assert verdict.votes["perturbed_warp_loss"] == run.series("perturbed_warp_loss").idxmin()
    assert "estimated" in verdict.summary and "perturbed" not in verdict.summary
    assert len(verdict.summary.splitlines()) == 4
    json.dumps(asdict(verdict), allow_nan=False)
    accuracy = run.series("test_accuracy")
    step = best_step(run, using="train", objective="accuracy").step
    assert accuracy.max() - accuracy[step] < (accuracy.max() - accuracy.iloc[-1]) / 2


@pytest.mark.parametrize("task", ["regression", "multi-label", "one logit"])
def test_other_tasks_get_the_estimate(tmp_path, task):
    torch.manual_seed(0)
    inputs = torch.randn(1200, 6)
    targets = inputs[:, :3] * 1.5 + torch.randn(1200, 3)
    if task == "regression":
        run = train(tmp_path / "run.zarr", inputs, targets, 150, mse_loss, 3, 1e-2)
    else:
        labels, loss = (targets > 0).float(), binary_cross_entropy_with_logits
        labels = labels if task == "multi-label" else labels[:, :1]
        run = train(tmp_path / "run.zarr", inputs, labels, 150, loss, labels.shape[1])
    verdict, loss = best_step(run), run.series("test_loss")
    assert verdict.estimated and verdict.regret < 0.15 < loss.iloc[-1] / loss.min() - 1
    assert verdict.state in ("overfitting", "memorising")


@pytest.fixture
def digits():
    torch.manual_seed(0)
    rows = load_digits()
    return torch.tensor(rows.data[:600] / 16).float(), torch.tensor(rows.target[:600])


def test_a_slow_run_is_still_improving(tmp_path, digits):
    verdict = best_step(train(tmp_path / "run.zarr", *digits, 400, cross_entropy, 10, 1e-3, 5))
    assert (verdict.step, verdict.state) == (60, "still improving")


def test_random_labels_are_only_memorised(tmp_path, digits):
    run = train(tmp_path / "run.zarr", digits[0], torch.randint(10, (600,)), 250, cross_entropy, 10, 5e-3, 20)
    verdict = best_step(run, using="test")
    assert (verdict.state, verdict.confidence, best_step(run).state) == ("memorising", "none", "memorising")


def test_a_single_pass_cannot_overfit(with_logits):
    random = np.random.default_rng(0)
    labels = random.integers(3, size=200)
    logits = [size * np.eye(3)[labels] + random.normal(size=(200, 3)) for size in (0.5, 1, 2, 3)]
    verdict = best_step(with_logits(train=(labels, logits), epochs=[0.25, 0.5, 0.75, 1]))
    assert (verdict.step, verdict.state) == (4, "still improving") and "seen twice" in verdict.summary


def test_a_language_model_without_its_head_is_judged_by_its_tokens(run_path):
    random = np.random.default_rng(0)
    labels, task = random.integers(500, size=800), task_named("next-token")
    is_memorised = random.random(800) < 0.5
    with create_run(run_path) as writer:
        for step, (learned, memorised) in enumerate([(0.5, 0), (1.5, 0.2), (1.6, 1), (1.6, 3), (1.6, 4), (1.6, 6)], 1):
            logits = np.eye(500)[labels] * (learned + memorised * is_memorised)[:, None]
            scores = task.row_scores(logits, labels)
            with writer.step(step) as record:
                record.add(random.normal(size=(800, 4)), labels=labels, task="next-token")
                record.row_scores("train", scores)
                record.score("train_loss", float(scores[:, 0].mean()), "train")
    verdict = best_step(run_path)
    assert verdict.step in (2, 3) and (verdict.state, verdict.confidence) == ("overfitting", "low")


def test_labels_without_a_head_fall_back_on_vovu(run_path):
    base = np.random.default_rng(0).normal(size=(50, 4)) * [1, 2, 3, 4]
    with create_run(run_path) as writer:
        for step, height in enumerate(np.interp(range(30), [0, 2, 12, 29], [0, 5, 1, 9])):
            writer.add(step, base * height**0.25, labels=np.arange(50) % 2, task="single-label")
    verdict = best_step(run_path)
    assert (verdict.step, verdict.confidence) == (12, "low") and "weak guide" in verdict.notes[0]


def test_the_kernels_step_may_be_the_damaged_one(overfitted, tmp_path, damage):
    path = shutil.copytree(overfitted[0], tmp_path / "run.zarr")
    damage(path, 5)
    verdict = best_step(path, using="train")
    assert verdict.damaged == (5,) and verdict.estimated and 5 not in verdict.curve


def test_each_step_is_estimated_once_and_the_kernel_inverted_once(overfitted, monkeypatch):
    run, calls = open_run(overfitted[0]), []
    for owner, name in ((leave_one_out.LeaveOneOut, "_estimate"), (leave_one_out, "residual_matrix")):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, real=real, name=name: calls.append(name) or real(*given))
    leave_one_out._kept.cache_clear()
    read_ahead(run, run.steps[1:6], using="train")
    for step in run.steps[:12]:
        should_stop(run, 3, using="train", until=step)
    assert (calls.count("_estimate"), calls.count("residual_matrix")) == (11, 1)


@pytest.mark.parametrize("seed", range(12))
def test_any_activations_and_heads_give_a_sound_verdict(tmp_path, seed):
    random = np.random.default_rng(seed)
    rows, outputs = random.choice([1, 3, 12, 60]), random.choice([1, 3])
    labels = np.where(random.random(rows) < random.choice([0, 0.3, 1], p=[0.5, 0.4, 0.1]), -100, np.arange(rows) % 2)
    with create_run(tmp_path / "run.zarr") as writer:
        for step in range(6):
            weight = (np.eye(3)[1:2] if outputs == 1 else np.eye(3)) * random.choice([0, 1, 1, 1, 1e20, np.nan])
            with writer.step(step) as record:
                for probe in ("train", "val", "test"):
                    values = np.eye(3)[labels.clip(0)] * 3 - 1 + random.choice([0, 1]) * random.normal(size=(rows, 3))
                    values = (values * random.choice([0, 1, 1, 1, 1e18])).astype(np.float32)
                    record.add(values, labels=labels, weight=weight, probe=probe, task="single-label")
    for using, objective in [*itertools.product(["auto", "train"], ["loss", "accuracy"]), ("auto", "calibrated")]:
        try:
            verdict = best_step(tmp_path / "run.zarr", using=using, objective=objective)
        except InputError as error:
            assert "diverged from the start" in str(error) or "A temperature needs" in str(error)
        else:
            assert verdict.good_steps[0] <= verdict.step <= verdict.good_steps[1] <= 5
            json.dumps(asdict(verdict), allow_nan=False)
