"""The diversity paper's figures from our runs, and its statements as numbers."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ...analyze import correlate, metrics
from ...store import Run
from ..plots import BLUE, GREEN, ORANGE, SKY, add_key, grid
from ..write_up import WriteUp

_KINDS = ("diversity", "diversity_normalized", "diversity_signed", "diversity_ratio")
_PLOTTED = "diversity_normalized"  # as in the paper's Figure 1


def against_accuracy(page: WriteUp, runs: dict[str, list[Run]]) -> None:
    """`runs` holds the run of each seed, by data set."""
    rows = []
    for title, run, number, layer in _layers(runs):
        accuracy, diversity = run.series("test_accuracy"), metrics(run, [_PLOTTED], layer=layer)[_PLOTTED]
        found = correlate(run, "test_accuracy", [_PLOTTED], layer=layer)
        rows.append(
            {
                "data": title,
                "layer": number,
                "seed": run.provenance.settings["seed"],
                "best test accuracy %": 100 * accuracy.max(),
                "least at epoch": diversity.idxmin(),
                "r": found["pearson"][_PLOTTED],
                "r from epoch 1": accuracy.iloc[1:].corr(diversity.iloc[1:]) if accuracy.iloc[1:].std() else math.nan,
                "r of epoch": found["pearson"]["step"],
                "calibrated p": found["p_value"][_PLOTTED],
                "late gain of accuracy %": _late_gain(accuracy),
                "late gain of diversity %": _late_gain(diversity),
            }
        )
    figure, panels = grid(2, len(runs), width=4.5, sharex=True)
    for (title, seeds), (top, bottom) in zip(runs.items(), panels.T, strict=True):
        for run in seeds:
            top.plot(100 * run.series("train_accuracy"), color=GREEN, label="training")
            top.plot(100 * run.series("test_accuracy"), color=ORANGE, label="test")
            _draw_layers(bottom, run, _PLOTTED)
        top.set(title=title, ylabel="accuracy %")
        bottom.set(xlabel="epoch", ylabel=_PLOTTED)
    add_key(figure)
    page.heading("Diversity against accuracy (Figures 1 and 2)")
    page.text(
        "The paper gives curves and no numbers. It says that diversity, divided by the norm of the activations, is "
        "least at the start (`least at epoch` 0), rises with test accuracy (`r` near 1), and slows as accuracy "
        "settles. A late gain is the share of the whole rise that falls in the second half of training: 50% is a "
        "straight line, and 0% has settled."
    )
    page.table("accuracy", pd.DataFrame(rows))
    page.figure("accuracy", figure)


def _late_gain(curve: pd.Series) -> float:
    first, middle, last = curve.iloc[[0, len(curve) // 2, -1]]
    return 100 * (last - middle) / (last - first) if last != first else math.nan


def definitions(page: WriteUp, runs: dict[str, list[Run]]) -> None:
    rows = []
    for title, run, number, layer in _layers(runs):
        table = metrics(run, _KINDS, layer=layer)
        found = correlate(run, "test_accuracy", _KINDS, layer=layer)
        rows += [
            {
                "data": title,
                "layer": number,
                "metric": kind,
                "untrained": table[kind].iloc[0],
                "last": table[kind].iloc[-1],
                "r": found["pearson"][kind],
            }
            for kind in _KINDS
        ]
    figure, panels = grid(len(runs), len(_KINDS), sharex=True)
    for (title, seeds), row in zip(runs.items(), panels, strict=True):
        for kind, axes in zip(_KINDS, row, strict=True):
            for run in seeds:
                _draw_layers(axes, run, kind)
            axes.set(title=kind, xlabel="epoch")
        row[0].set_ylabel(title)
    add_key(figure)
    page.heading("The definition matters")
    page.text(
        "`diversity_signed` is the paper's Definition 2 to the letter, which is a spread only while the weights share "
        "a sign. The others move each weight's sign into its unit. `r` is with test accuracy. Means over seeds."
    )
    page.table("definitions", pd.DataFrame(rows).groupby(["data", "layer", "metric"], sort=False).mean().reset_index())
    page.figure("definitions", figure)


def decomposition(page: WriteUp, runs: dict[str, Run]) -> None:
    rows = []
    figure, panels = grid(len(runs), 2, width=4.5, sharex=True)
    for title, run, number, layer in _layers({title: [run] for title, run in runs.items()}):
        reference = run.steps[run.series("test_loss").argmin()]
        table = metrics(run, ["layer_error", "diversity", "estimation_error"], layer=layer, reference=reference)
        for step in sorted({run.steps[0], run.steps[1], reference, run.steps[-1]}):
            error, diversity = error_and_diversity(run, layer, step, reference)
            rows.append(
                {
                    "data": title,
                    "layer": number,
                    "epoch": step,
                    "reference": reference,
                    "error": error,
                    "diversity": diversity,
                    "error - diversity": _difference(error, diversity),
                    "estimation_error": table["estimation_error"][step],
                }
            )
        axes = panels[list(runs).index(title), number - 1]
        axes.plot(table["layer_error"], color=ORANGE, label="error")
        axes.plot(table["diversity"], "--", color=BLUE, label="diversity")
        axes.plot(
            table["estimation_error"].replace(0, math.nan), color=GREEN, label="error - diversity (0 at the reference)"
        )
        axes.set(title=f"{title}, hidden layer {number}", xlabel="epoch", yscale="log")
    add_key(figure)
    page.heading("Error minus diversity (Theorems 1 and 2)")
    page.text(
        "The ideal model is unknown, so the epoch of lowest test loss stands for it. `error` and `diversity` are "
        "summed here unit by unit, as Definitions 1 and 2 write them, with signs moved into the units. The theorems "
        "need their difference to equal `estimation_error`, which Penult computes from outputs. First seed."
    )
    page.table("decomposition", pd.DataFrame(rows))
    page.figure("decomposition", figure)


def error_and_diversity(run: Run, layer: str, step: int, reference: int) -> tuple[float, float]:
    """Definitions 1 and 2, term by term, so that they check the closed forms in `metrics`."""
    (rows, weight), (ideal_rows, ideal_weight) = (_rows_and_weight(run, layer, each) for each in (step, reference))
    sums = []
    for own, ideal_output in zip(weight, ideal_weight @ ideal_rows.T, strict=True):
        total = np.abs(own).sum()
        members, shares = rows * (total * np.sign(own)), np.abs(own) / total
        sums.append([(np.square(members - output[:, None]) @ shares).mean() for output in (ideal_output, rows @ own)])
    error, diversity = np.mean(sums, axis=0)
    return float(error), float(diversity)


def _difference(error: float, diversity: float) -> float:
    return 0.0 if math.isclose(error, diversity, rel_tol=1e-12) else error - diversity


def _rows_and_weight(run: Run, layer: str, step: int) -> tuple[np.ndarray, np.ndarray]:
    head = run.head(step, layer)
    assert head, "a linear layer reads each hidden layer of an MLP"
    return run.activations(step, layer=layer)[:].astype(np.float64), head.weight.astype(np.float64)


def _layers(runs: dict[str, list[Run]]) -> Iterator[tuple[str, Run, int, str]]:
    """Each data set's title and run, with the number and name of each hidden layer."""
    for title, seeds in runs.items():
        for number, layer in enumerate(seeds[0].layers, 1):
            yield from ((title, run, number, layer) for run in seeds)


def _draw_layers(axes: Any, run: Run, kind: str) -> None:
    for number, (layer, colour) in enumerate(zip(run.layers, (SKY, BLUE), strict=True), 1):
        axes.plot(metrics(run, [kind], layer=layer)[kind], color=colour, label=f"hidden layer {number}")
