"""Scores by class: over the steps, at one step, and against each other."""

import numpy as np
import pandas as pd

from ...common.errors import InputError
from ...common.threads import one_blas_thread
from ...store import Address, Run, open_run
from ...store.tasks import LOSS, PREDICTION
from .columns import class_columns, described
from .scores import Progress, ScoredProbe, held_out_probe

MOST_CONFUSION_CLASSES = 5_000
_WEAK_ERROR_RATIO = 1.5


def classes(run: Run | Address, probe: str | None = None, *, progress: Progress = None) -> pd.DataFrame:
    """A row for each step and class that has samples, with its `rows`, `loss`, `recall` and `precision`.

    Args:
        run: A run, or its address.
        probe: By default a validation probe, else a test one, else the training probe.
        progress: Called with the number of steps done, and their total.

    Example:
        >>> classes("run.zarr").pivot(index="step", columns="label", values="loss").shape
        (12, 10)
    """
    labelled = _Labelled(run, probe)
    return described(labelled.history(progress), labelled.scored.probe, None, labelled.scored.notes)


def class_summary(
    run: Run | Address,
    probe: str | None = None,
    *,
    step: int | None = None,
    progress: Progress = None,
) -> pd.DataFrame:
    """A row for each class at one step, with the weak classes first and then by recall.

    Args:
        run: A run, or its address.
        probe: By default a validation probe, else a test one, else the training probe.
        step: By default the step to keep.
        progress: Called with the number of steps done, and their total.

    Returns:
        A table of `label`, `rows`, `loss`, `recall` and `precision`, and:

        - `best_step`: the step of the class's lowest loss. The classes with the earliest overfit first.
        - `confused_with`, `confused_share`: its most common wrong prediction, and the share of its rows that get it.
        - `weak`: its error rate is over 1.5 times that of the other classes, by more than chance explains.

    Example:
        >>> class_summary("run.zarr")[["label", "rows", "recall", "confused_with"]].head(1).round(2)
           label  rows  recall  confused_with
        0      8    17    0.65              1
    """
    from scipy.special import bdtrc

    labelled = _Labelled(run, probe)
    scored, history = labelled.scored, labelled.history(progress)
    step = scored.checked_step(step)
    pairs = labelled.pairs(step)
    table = history[history["step"] == step].drop(columns="step").reset_index(drop=True)
    losses = history["loss"].to_numpy().reshape(-1, len(table))
    table["best_step"] = history["step"].unique()[np.nan_to_num(losses, nan=np.inf).argmin(axis=0)]
    mistakes = pairs[pairs["label"] != pairs["prediction"]].sort_values("rows", ascending=False, kind="stable")
    worst = mistakes.drop_duplicates("label").set_index("label").reindex(labelled.numbers)
    table = table.assign(**class_columns(scored.run, scored.probe, "confused_with", worst["prediction"].to_numpy()))
    table["confused_share"] = worst["rows"].fillna(0).to_numpy() / labelled.sizes
    errors = np.rint((1 - table["recall"].to_numpy()) * labelled.sizes).astype(np.int64)
    others = (errors.sum() - errors + 0.5) / (labelled.sizes.sum() - labelled.sizes + 1)
    is_beyond_chance = (errors > 0) & (bdtrc(np.maximum(errors - 1, 0), labelled.sizes, others) < 0.05 / len(table))
    table["weak"] = is_beyond_chance & (errors > _WEAK_ERROR_RATIO * others * labelled.sizes)
    table = table.sort_values(["weak", "recall", "loss"], ascending=[False, True, False], ignore_index=True)
    return described(table, scored.probe, step, scored.notes)


def confusion(run: Run | Address, step: int | None = None, *, probe: str | None = None) -> pd.DataFrame:
    """How many rows of each label (the index) got each prediction (the columns), over the classes that occur.

    At most 5,000 classes may occur. `attrs["class_names"]` has their names, if the run does.

    Args:
        run: A run, or its address.
        step: By default the step to keep.
        probe: By default a validation probe, else a test one, else the training probe.

    Example:
        >>> matrix = confusion("run.zarr", 12)
        >>> matrix.shape, int(matrix.to_numpy().sum())
        ((10, 10), 150)
        >>> matrix.loc[3, 5]  # threes that were taken for fives
    """
    labelled = _Labelled(run, probe)
    scored = labelled.scored
    step = scored.checked_step(step)
    pairs = labelled.pairs(step)
    numbers = np.union1d(pairs["label"], pairs["prediction"])
    if len(numbers) > MOST_CONFUSION_CLASSES:
        raise InputError(
            f"{len(numbers):,} classes occur, and the limit for a confusion matrix is {MOST_CONFUSION_CLASSES:,}: "
            "`penult classes` (class_summary in Python) names what each is most confused with."
        )
    counts = np.zeros((len(numbers),) * 2, np.int64)
    counts[np.searchsorted(numbers, pairs["label"]), np.searchsorted(numbers, pairs["prediction"])] = pairs["rows"]
    table = pd.DataFrame(counts, pd.Index(numbers, name="label"), pd.Index(numbers, name="prediction"))
    names = class_columns(scored.run, scored.probe, "label", numbers).get("label_name")
    return described(table, scored.probe, step, scored.notes, class_names=None if names is None else list(names))


class _Labelled:
    """The rows of a probe that have a class."""

    def __init__(self, run: Run | Address, probe: str | None) -> None:
        run = open_run(run)
        self.scored = scored = ScoredProbe(run, probe or held_out_probe(run))
        if scored.classes is None or not len(rows := np.flatnonzero(scored.classes >= 0)):
            raise InputError(
                f"The rows of probe {scored.probe!r} do not each belong to a class, as its task is {scored.task.name}: "
                "`penult samples` and `penult slices` show where it does badly."
            )
        self._rows, self._labels = rows, scored.classes[rows]
        self.numbers, self._places, self.sizes = np.unique(self._labels, return_inverse=True, return_counts=True)

    def _predicted(self, scores: np.ndarray) -> np.ndarray:
        return np.nan_to_num(scores[self._rows, PREDICTION], nan=-1).astype(np.int64)

    @one_blas_thread()
    def history(self, progress: Progress) -> pd.DataFrame:
        labels, parts = class_columns(self.scored.run, self.scored.probe, "label", self.numbers), []
        for step, scores in self.scored.by_step(progress):
            predicted = self._predicted(scores)
            hits = np.bincount(self._places, predicted == self._labels)
            claimed = np.bincount(predicted + 1, minlength=self.numbers[-1] + 2)[self.numbers + 1]
            columns = {
                "rows": self.sizes,
                "loss": np.bincount(self._places, scores[self._rows, LOSS]) / self.sizes,
                "recall": hits / self.sizes,
                "precision": np.divide(hits, claimed, out=np.full(len(hits), np.nan), where=claimed > 0),
            }
            parts.append(pd.DataFrame({"step": step, **labels, **columns}))
        return pd.concat(parts, ignore_index=True)

    def pairs(self, step: int) -> pd.DataFrame:
        """The confusion matrix's cells that are not empty."""
        both = pd.DataFrame({"label": self._labels, "prediction": self._predicted(self.scored.scores(step))})
        return both.groupby(["label", "prediction"]).size().reset_index(name="rows")
