"""The demo: train a network until it overfits, record it, and say what the record shows."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Literal

import numpy as np

from ..analyze import best_step, samples
from ..capture import Recorder
from ..common.errors import InputError
from ..common.wording import counted
from ..store import ConflictError, Run, RunNotFoundError, open_run
from .data import datasets
from .settings import VOVU_PAPER, Setting
from .training import Training

Dataset = Literal["digits", "fashion-mnist"]

# The network first learns the digits, and then memorises the wrong labels.
DIGITS = Setting(
    widths=(128, 64),
    epochs=60,
    learning_rate=0.05,
    batch_size=100,
    initial_std=0.1,
    centre_inputs=True,
    train_samples=500,
    wrong_labels=0.1,
)
_DIGITS_WITH_VALIDATION = 1_000  # the other 797 are the test set


def record_demo(
    address: Path, dataset: Dataset, data: Path | None = None, progress: Callable[[int, int], None] | None = None
) -> Run:
    """Train and record. An earlier demo at `address` is replaced, and any other run is refused."""
    if dataset == "digits" and data:
        raise InputError("The digits come with scikit-learn: a data folder is for fashion-mnist.")
    _require_free(address)
    setting = DIGITS if dataset == "digits" else VOVU_PAPER
    images = datasets.digits(_DIGITS_WITH_VALIDATION) if dataset == "digits" else datasets.fashion_mnist(data)
    training = Training(setting, images)
    true_labels = images.train_labels[: setting.train_samples]
    with Recorder(
        training.model,
        address,
        probes={"train": training.train_set, "val": training.validation_set, "test": training.test_set},
        class_names=images.class_names,
        settings={"demo": dataset, **asdict(setting)},
        previews=True,
        metadata={"train": {"true_label": true_labels}} if setting.wrong_labels else None,
        overwrite=True,
    ) as recorder:
        for epoch in training.epochs():
            recorder.capture(epoch)
            if progress:
                progress(epoch, setting.epochs)
    return open_run(address)


def _require_free(address: Path) -> None:
    try:
        earlier = open_run(address)
    except RunNotFoundError:
        return
    if "demo" not in earlier.provenance.settings:
        raise ConflictError(f"{address} is a run that the demo did not make: give the demo another folder.")


def verdict_finding(run: Run) -> str:
    """The step to keep, with and without validation data, beside what the test data says."""
    loss, verdict, unaided = run.series("test_loss"), best_step(run), best_step(run, using="train")
    steps = sorted({verdict.step, unaided.step, run.steps[-1]})
    losses = ", ".join(f"{loss[step]:.3f} at epoch {step}" for step in steps)
    return (
        f"{verdict.summary}\n"
        f"From training data alone (--using train), Penult would keep epoch {unaided.step}. The test loss is {losses}."
    )


def label_finding(run: Run) -> tuple[str, bool]:
    """Which labels look wrong, beside those that the demo changed; and whether any do."""
    table = samples(run)
    suspects = table[table["suspect"]].sort_values("suspicion", ascending=False)
    lines = [f"Penult suspects {len(suspects):,} of the {counted(len(table), 'training label')}."]
    if "true_label" in table:
        changed = np.asarray(table["label"] != table["true_label"])
        found = np.count_nonzero(changed & table["suspect"])
        lines[0] += f" The demo had changed {changed.sum():,} in secret, and {found:,} of those are among them."
    for worst in suspects[:1].itertuples():
        lines.append(
            f"The most suspect is image {worst.sample_id}: it is labelled {worst.label_name}, and is likely "
            f"{worst.suggested_label_name}."
        )
    return "\n".join(lines), not suspects.empty
