"""The demo: train a network until it overfits, record it, and say what the record shows."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Literal

from ..analyze import best_step, correlate, metrics
from ..analyze.curves.turning import best_of
from ..capture import Recorder
from ..common.errors import InputError
from ..store import ConflictError, Run, RunNotFoundError, open_run
from .data import datasets
from .demo_picture import save_curves
from .training import VOVU_PAPER, Setting, Training

Dataset = Literal["digits", "fashion-mnist"]

# A few hundred images are soon fitted, after which the network only grows surer of its mistakes.
DIGITS = Setting(
    widths=(256, 128, 64),
    epochs=100,
    optimiser="rmsprop",
    learning_rate=0.0005,
    batch_size=16,
    initial_std=0.1,
    train_samples=300,
)


def record_demo(
    address: Path, dataset: Dataset, data: Path | None = None, progress: Callable[[int, int], None] | None = None
) -> Run:
    """Train and record. An earlier demo at `address` is replaced, and any other run is refused."""
    if dataset == "digits" and data:
        raise InputError("The digits come with scikit-learn: a data folder is for fashion-mnist.")
    _require_free(address)
    setting = DIGITS if dataset == "digits" else VOVU_PAPER
    images = datasets.digits(setting.train_samples) if dataset == "digits" else datasets.fashion_mnist(data)
    training = Training(setting, images)
    with Recorder(
        training.model,
        address,
        probes={"train": training.train_set, "test": training.test_set},
        class_names=images.class_names,
        settings={"demo": dataset, **asdict(setting)},
        previews=True,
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


def findings(run: Run, picture: Path, overwrite: bool = False) -> list[str]:
    """What the run shows, in plain words. Also draws its curves to `picture`."""
    scores, settings = run.scalars(), run.provenance.settings
    best, last = best_of(scores["test_loss"], lower_is_better=True), run.steps[-1]
    lowest, final = scores["test_loss"][best], scores["test_loss"][last]
    verdict = best_step(run, using="train")
    signals = metrics(run, ["vovu", "diversity"])
    table = correlate(run, "test_loss", ["vovu", "diversity"])
    save_curves(run, signals, picture, verdict.step, overwrite)
    evidence = "does follow test loss" if table["p_value"]["vovu"] < 0.05 else "is not shown to follow test loss"
    return [
        f"Trained for {last} epochs on {settings['train_samples']:,} {settings['demo']} images.",
        f"Test loss was lowest at epoch {best} ({lowest:.3f}) and ended {final / lowest - 1:.0%} higher ({final:.3f}), "
        f"while training loss went from {scores['train_loss'][best]:.3f} to {scores['train_loss'][last]:.3f}.",
        f"From training data alone: {verdict.summary}",
        f"VOVU's correlation with test loss is r = {table['pearson']['vovu']:.2f} over the whole run, and "
        f"{signals['vovu'].loc[best:].corr(scores['test_loss']):.2f} from epoch {best} on. Diversity's is "
        f"{table['pearson']['diversity']:.2f}, and the bare epoch number's {table['pearson']['step']:.2f}. Allowing "
        f"for such trends, VOVU {evidence} (p = {table['p_value']['vovu']:.2g}).",
    ]
