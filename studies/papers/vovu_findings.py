"""The VOVU paper's tables and figures, from our runs."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ...analyze import best_step, correlate, metrics, sample_size_table
from ...store import Run
from ..plots import BLUE, COLOURS, ORANGE, add_key, grid
from ..write_up import WriteUp
from .published import VOVU_TABLE_ONE

_SIGNALS = {"vovu": "VOVU", "validation_loss": "validation", "sdr": "SDR"}
# The paper's "well-trained" is a "small training cost", which it does not put in numbers.
_SMALL_LOSS = 0.1


def table_one(page: WriteUp, run: Run, sizes: Sequence[int]) -> None:
    settings, loss = run.provenance.settings, run.series("test_loss")
    found = sample_size_table(run, sizes, "test_loss")
    rows = [
        {"signal": title, "samples": size, **_beside_paper(found.loc[size, signal], VOVU_TABLE_ONE[signal].get(size))}
        for signal, title in _SIGNALS.items()
        for size in sizes
        if (size, signal) in found.index
    ]
    page.heading("Table 1: VOVU, validation loss and SDR against test loss")
    page.text(
        f"The {_widths(run)} MLP on {settings['train_samples']:,} images for {settings['epochs']} epochs. Test loss is "
        f"lowest at epoch {loss.idxmin()} ({loss.min():.3f}) and ends at {loss.iloc[-1]:.3f}. The bare epoch number "
        f"has r = {_tracking(run)['r of epoch']:.3f}. `p` is the paper's t-test, which takes epochs for independent, "
        "and `calibrated p` allows for trend and autocorrelation. `d` counts epochs from the lowest test loss to the "
        "signal's choice, and `regret %` is how much higher the test loss is there."
    )
    page.table("table-1", table := pd.DataFrame(rows))
    for note in found.attrs["notes"]:
        page.text(note)

    figure, (panels,) = grid(1, 3, width=4, height=3)
    _draw_run(panels[0], run)
    for axes, column in zip(panels[1:], "rd", strict=True):
        for (signal, part), colour in zip(table.groupby("signal", sort=False), (BLUE, *COLOURS[2:4]), strict=False):
            axes.plot(part["samples"], part[column].astype(float), "o-", color=colour, label=signal)
            axes.plot(
                part["samples"], part[f"paper's {column}"].astype(float), "--", color=colour, label=f"{signal}, paper"
            )
        axes.set(xlabel="samples", title=f"{column} by sample size (Figure 5)")
    add_key(figure)
    page.figure("table-1", figure)

    page.text("What `penult best` chooses on this run:")
    verdicts = {using: best_step(run, using=using) for using in ("validation", "train")}
    page.table(
        "best",
        pd.DataFrame(
            {
                "using": using,
                "epoch": each.step,
                "state": each.state,
                "regret %": 100 * (math.nan if each.regret is None else each.regret),
            }
            for using, each in verdicts.items()
        ),
    )


def _beside_paper(found: Any, published: tuple[float, float, int] | None) -> dict[str, Any]:
    r, p, d = published or (math.nan, math.nan, None)
    return {
        "r": found["pearson"],
        "paper's r": r,
        "p": found["p_naive"],
        "paper's p": p,
        "d": found["d"],
        "paper's d": d,
        "calibrated p": found["p_value"],
        "r of changes": found["r_changes"],
        "regret %": 100 * found["regret"],
    }


def layers(page: WriteUp, run: Run) -> None:
    page.heading("Other layers against the last")
    page.text("The network of Table 1. The paper says that the other layers support its choice, and gives no numbers.")
    page.table(
        "layers",
        pd.DataFrame(
            {"hidden layer": number, "units": layer.units, **_tracking(run, name)}
            for number, (name, layer) in enumerate(run.layers.items(), 1)
        ),
    )
    figure, (panels,) = grid(1, len(run.layers), width=4)
    for number, (axes, name) in enumerate(zip(panels, run.layers, strict=True), 1):
        _draw_run(axes, run, f"hidden layer {number}", name)
    add_key(figure)
    page.figure("layers", figure)


def sweep(page: WriteUp, name: str, title: str, runs: list[Run]) -> None:
    settings = runs[0].provenance.settings
    page.heading(title)
    page.text(
        f"{settings['train_samples']:,} training images and {settings['epochs']} epochs. The paper shows VOVU and test "
        "loss beginning to rise at nearly the same epoch, and gives no numbers. Dotted lines mark both epochs."
        + " The initial scale `std` is a standard deviation."
        * bool(settings["initial_std"])
    )
    page.table(name, pd.DataFrame({**_setting(run), **_tracking(run), **_ending(run)} for run in runs))
    columns = min(len(runs), 3 if len(runs) <= 15 else 5)
    figure, panels = grid(math.ceil(len(runs) / columns), columns, width=4)
    for axes, run in zip(panels.flat, runs, strict=False):
        _draw_run(
            axes, run, ", ".join(f"{key} {value}" for key, value in _setting(run).items()).removeprefix("widths ")
        )
    for axes in panels.flat[len(runs) :]:
        axes.remove()
    add_key(figure)
    page.figure(name, figure)


def pairs(page: WriteUp, runs: list[Run]) -> None:
    """Does the one of two trained networks with the lower VOVU generalise better?"""
    points = (
        pd.concat(
            _curves(run).assign(network=number, widths=_widths(run)).reset_index() for number, run in enumerate(runs)
        )
        .dropna()
        .reset_index(drop=True)
    )
    by_network = points.groupby("network")
    fitted = points[points["train_loss"] < _SMALL_LOSS]
    choices = {
        "last epochs": by_network.tail(1),
        "epochs of lowest test loss": points.loc[by_network["test_loss"].idxmin()],
        f"all epochs with training loss under {_SMALL_LOSS}": fitted,
    }
    page.heading("Of two trained networks, is the one with lower VOVU better?")
    page.text(
        'The paper says so, "with a large probability". Each figure is the share of pairs, from two different MLPs '
        "above, in which it holds; 50% is a coin. The last column is a baseline that needs no activations."
    )
    page.table(
        "pairs",
        pd.DataFrame(
            {"points": title, "widths": "same" if alike else "any", **agreement(chosen, alike)}
            for title, chosen in choices.items()
            for alike in (False, True)
        ),
    )
    figure, (panels,) = grid(1, 2, width=4.5, height=3.2)
    for axes, score in zip(panels, ("test_loss", "test_accuracy"), strict=True):
        for colour, (widths, part) in zip(COLOURS, points.groupby("widths", sort=False), strict=False):
            for _, network in part.groupby("network"):
                trained = network[network.index.isin(fitted.index)]
                axes.plot(trained["vovu"], trained[score], color=colour, linewidth=0.6, alpha=0.6)
                axes.plot(network["vovu"].iloc[-1], network[score].iloc[-1], "o", color=colour, label=widths)
        axes.set(xlabel="VOVU (dots: last epoch)", ylabel=score.replace("_", " "))
    add_key(figure)
    page.figure("pairs", figure)


def agreement(points: pd.DataFrame, same_widths: bool) -> dict[str, float]:
    """Over pairs of points from two networks. A tie counts as half."""
    first, second = np.triu_indices(len(points), 1)
    network, widths = points["network"].to_numpy(), pd.factorize(points["widths"])[0]
    kept = (network[first] != network[second]) & ((widths[first] == widths[second]) | (not same_widths))
    order = {
        name: np.sign(values[first[kept]] - values[second[kept]])
        for name in ("vovu", "test_loss", "test_accuracy", "train_loss")
        for values in [points[name].to_numpy()]
    }

    def share(signs: np.ndarray) -> float:
        return 50 * (1 + float(signs.mean())) if len(signs) else math.nan

    return {
        "pairs": int(kept.sum()),
        "lower VOVU, lower test loss %": share(order["vovu"] * order["test_loss"]),
        "lower VOVU, higher test accuracy %": share(-order["vovu"] * order["test_accuracy"]),
        "higher training loss, lower test loss %": share(-order["train_loss"] * order["test_loss"]),
    }


def dropout(page: WriteUp, networks: dict[str, tuple[Run, Run]]) -> None:
    """`networks` holds each network's run without dropout and with it."""
    rows = []
    figure, panels = grid(len(networks), 2, width=4.5)
    for (network, runs), (losses, vovus) in zip(networks.items(), panels, strict=True):
        plain = _curves(runs[0])["vovu"]
        for run, colour in zip(runs, (ORANGE, BLUE), strict=True):
            curves, share = _curves(run), run.provenance.settings["dropout"]
            lower = 100 * (curves["vovu"] < plain).mean() if share else math.nan
            rows.append(
                {
                    "network": network,
                    "dropout": share,
                    **_tracking(run),
                    **_ending(run),
                    "epochs with lower VOVU %": lower,
                }
            )
            losses.plot(curves["test_loss"], color=colour, label=f"dropout {share:g}")
            vovus.plot(curves["vovu"], color=colour)
        losses.set(title=f"{network}: test loss", xlabel="epoch")
        vovus.set(title=f"{network}: VOVU", xlabel="epoch", yscale="log")
    add_key(figure)
    page.heading("Dropout against none (Figure 6)")
    page.text("The paper finds VOVU lower with dropout at every epoch, and following the test loss in both cases.")
    page.table("dropout", pd.DataFrame(rows))
    page.figure("dropout", figure)


def _widths(run: Run) -> str:
    widths: Any = run.provenance.settings["widths"]
    return "-".join(map(str, widths))


def _setting(run: Run) -> dict[str, Any]:
    settings = run.provenance.settings
    own = {"widths": _widths(run), "std": settings["initial_std"]} if settings["network"] == "mlp" else {}
    return {**own, "rate": settings["learning_rate"], "seed": settings["seed"]}


def _curves(run: Run, layer: str | None = None) -> pd.DataFrame:
    return metrics(run, ["vovu"], layer=layer).join(run.scalars()[["train_loss", "test_loss", "test_accuracy"]])


def _tracking(run: Run, layer: str | None = None) -> dict[str, Any]:
    table = correlate(run, "test_loss", ["vovu"], layer=layer)
    vovu = table.loc["vovu"]
    return {
        "r": vovu["pearson"],
        "r of epoch": table["pearson"]["step"],
        "lowest test loss at": run.series("test_loss").idxmin(),
        "VOVU rises from": vovu["chosen"],
        "regret %": 100 * vovu["regret"],
    }


def _ending(run: Run) -> dict[str, float]:
    last = _curves(run).iloc[-1]
    return {
        "last VOVU": last["vovu"],
        "last test loss": last["test_loss"],
        "last test accuracy %": 100 * last["test_accuracy"],
    }


def _draw_run(axes: Any, run: Run, title: str = "the run", layer: str | None = None) -> None:
    """Test loss and VOVU on axes of their own, with the turning point of each."""
    curves, turns = _curves(run, layer), _tracking(run, layer)
    for own, name, label, colour, turn in (
        (axes, "test_loss", "test loss", ORANGE, turns["lowest test loss at"]),
        (axes.twinx(), "vovu", "VOVU", BLUE, turns["VOVU rises from"]),
    ):
        own.plot(curves[name], color=colour, label=label)
        own.tick_params(axis="y", labelcolor=colour)
        own.spines["top"].set_visible(False)
        if not pd.isna(turn):
            own.axvline(turn, color=colour, linestyle=":")
    axes.set_xlabel("epoch")
    axes.set_title(title, fontsize="medium")
