"""The memorisation paper's table and curves from our runs, and what their last hidden layers add."""

import math
from collections.abc import Iterable
from typing import Any

import pandas as pd

from ...analyze import best_step, metrics
from ...store import Run
from ..plots import COLOURS, add_key, grid
from ..write_up import WriteUp
from .published import MEMORIZATION_NETWORKS, MEMORIZATION_TABLE_ONE

_TITLES = {"vgg": "VGG", "small-net": "small net", "tnet": "tNet", "convnet": "convNet"}
_SIGNALS = ("vovu", "rankme", "sdr", "selectivity", "cdnv")
# The paper's "near-perfect train accuracy with low test accuracy", in numbers.
_FITTED, _WIDE_GAP = 0.9, 0.3


def best_accuracy(page: WriteUp, runs: dict[tuple[int, str, str], Run]) -> None:
    """`runs` is by number of classes, variant and network."""
    rows = []
    for (classes, variant, network), run in runs.items():
        published = MEMORIZATION_TABLE_ONE.get((classes, variant))
        train, test = published[MEMORIZATION_NETWORKS.index(network)] if published else (math.nan, math.nan)
        rows.append(
            {
                "classes": classes,
                "variant": variant,
                "network": _TITLES[network],
                "train %": 100 * run.series("train_accuracy").max(),
                "paper's train %": train,
                "test %": 100 * run.series("test_accuracy").max(),
                "paper's test %": test,
                "chance %": 100 / classes,
            }
        )
    page.heading("Table 1: best training and test accuracy")
    page.text(
        "CIFAR-n is the first n classes. `shuffled` has each image's bytes in an order of its own, and `permuted` has "
        "one order for all, which the paper calls ordered and finds the same as `shuffled`. Training accuracy is that "
        "of the training probe, without dropout. The best of many test scores lies a little above chance even on noise."
    )
    page.table("table-1", pd.DataFrame(rows))


def curves(page: WriteUp, runs: dict[tuple[int, str, str], Run]) -> None:
    page.heading("Training curves (Figures 11 to 14)")
    page.text("Solid lines are test data, and dashed ones training data.")
    for classes in _distinct(key[0] for key in runs):
        own = {key[1:]: run for key, run in runs.items() if key[0] == classes}
        networks = _distinct(network for _, network in own)
        figure, panels = grid(2, len(networks), width=3.8 if len(networks) > 1 else 6, sharex="col")
        for (variant, network), run in own.items():
            for axes, score in zip(panels[:, networks.index(network)], ("accuracy", "loss"), strict=True):
                axes.plot(run.series(f"test_{score}"), color=_colour(own, variant), label=variant)
                axes.plot(run.series(f"train_{score}"), "--", color=_colour(own, variant))
                axes.set(title=f"{_TITLES[network]}, {classes} classes: {score}", xlabel="epoch")
        add_key(figure)
        page.figure(f"curves-{classes}", figure)


def last_layer(page: WriteUp, runs: dict[tuple[str, str], Run]) -> None:
    """`runs` is by variant and network."""
    networks, rows = _distinct(network for _, network in runs), []
    figure, panels = grid(len(networks), len(_SIGNALS) + 1, width=2.8, height=2.3, sharex="row")
    for (variant, network), run in sorted(runs.items(), key=lambda item: networks.index(item[0][1])):
        table = metrics(run, _SIGNALS).assign(**{"cdnv on test": metrics(run, ["cdnv"], probe="test")["cdnv"]})
        rows.append({**_ending(variant, network, run), **{name: table[name].iloc[-1] for name in table.columns}})
        for axes, name in zip(row := panels[networks.index(network)], table.columns, strict=True):
            axes.plot(table[name], color=_colour(runs, variant), label=variant)
            if name.startswith(("vovu", "cdnv")) and (table[name] > 0).any():
                axes.set_yscale("log")
            axes.set_title(name)
        row[0].set_ylabel(_TITLES[network])
    for axes in panels[-1]:
        axes.set_xlabel("epoch")
    add_key(figure)
    page.heading("Beyond the paper: the last hidden layer under memorisation")
    page.text(
        "At the last epoch, on the training probe. `rankme` counts the directions in use, `sdr` is reliance on single "
        "units, and `cdnv` is the spread within classes over the distance between them: low means tight clusters."
    )
    page.table("last-layer", pd.DataFrame(rows))
    page.figure("last-layer", figure)


def verdicts(page: WriteUp, runs: dict[tuple[str, str], Run]) -> None:
    rows = []
    for (variant, network), run in runs.items():
        row = _ending(variant, network, run)
        train, test = row["last train %"] / 100, row["last test %"] / 100
        row["memorised"] = "yes" if train >= _FITTED and train - test >= _WIDE_GAP else "no"
        for using in ("test", "train"):
            verdict = best_step(run, using=using)
            row[using] = verdict.state
            if using == "train":
                row |= {
                    "keeps": verdict.step,
                    "confidence": verdict.confidence,
                    "regret %": 100 * (math.nan if verdict.regret is None else verdict.regret),
                }
        rows.append(row)
    table = pd.DataFrame(rows)
    page.heading("Does `penult best` recognise it?")
    page.text(
        f"A run has `memorised` if it ends with {_FITTED:.0%} training accuracy or more, and {100 * _WIDE_GAP:.0f} "
        "points less on test data. The states are those of `penult best --using test` and `train`. "
        "The epoch kept and its regret are for `train`."
    )
    page.table("verdicts", table)
    counts = [
        {
            "using": using,
            "memorised": answer,
            "runs": len(part),
            **{f"called {state}": int((part[using] == state).sum()) for state in ("memorising", "overfitting")},
        }
        for using in ("test", "train")
        for answer, part in table.groupby("memorised")
    ]
    page.table("verdict-counts", pd.DataFrame(counts))


def _ending(variant: str, network: str, run: Run) -> dict[str, Any]:
    scores = {f"last {probe} %": 100 * run.series(f"{probe}_accuracy").iloc[-1] for probe in ("train", "test")}
    return {"network": _TITLES[network], "variant": variant, **scores}


def _distinct(values: Iterable[Any]) -> list[Any]:
    return list(dict.fromkeys(values))


def _colour(runs: dict[tuple[str, str], Run], variant: str) -> str:
    return COLOURS[_distinct(each for each, _ in runs).index(variant)]
