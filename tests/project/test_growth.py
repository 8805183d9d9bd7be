"""No command looks through all of a run's steps for each of them, which shows only on runs too long to test."""

import numpy as np
import pytest

from penult.store import Run, create_run


def record(path, steps):
    """Its steps are so alike that none can be ruled out unread."""
    labels = np.arange(30) % 3
    noise = np.random.default_rng(0).normal(size=(30, 3))
    with create_run(path) as writer:
        for number in range(steps):
            with writer.step(number) as step:
                for probe in ("train", "val"):
                    values = noise + np.eye(3)[labels] * (2 + 0.1 * number / steps)
                    step.add(values, probe=probe, labels=labels, weight=np.eye(3))
    return path


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return [record(tmp_path_factory.mktemp("runs") / "run.zarr", steps) for steps in (12, 48)]


@pytest.mark.parametrize(
    "command",
    ["best", "best --using train", "classes", "correlate -m vovu", "embed -m pca --all-steps", "samples", "slices"],
)
def test_four_times_the_steps_take_about_four_times_the_look_ups(command, runs, penult, monkeypatch):
    counts = []

    def counted(run, step, look_up=Run._step):
        counts[-1] += 1
        return look_up(run, step)

    monkeypatch.setattr(Run, "_step", counted)
    for run in runs:
        counts.append(0)
        assert penult(*command.split(), run).code == 0
    assert 0 < counts[1] < 5 * counts[0]
