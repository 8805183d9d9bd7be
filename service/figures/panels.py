"""The viewer's panels as figures. A new one is a function here, and its entry in `PANELS`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ... import analyze
from ...analyze.curves.signals import signal_curves, signal_name
from ...common.errors import InputError
from ...common.wording import listed
from ...store import Run
from ..views.checkpoints.info import main_series_first
from ..views.plain import Data, Progress
from ..views.representation import structure
from .charts import Curve, curves_figure, heatmap_figure, new_axes
from .embeddings import class_pairs_figure, embedding_figure, short_label
from .suspects import suspects_figure

_MOST_CLASSES = 20
_MOST_CLASS_CURVES = 5
_MOST_SIGNALS = 12


@dataclass(frozen=True)
class PlotRequest:
    runs: Sequence[Run]
    probe: str | None
    layer: str | None
    step: int | None
    method: str
    progress: Progress

    @property
    def run(self) -> Run:
        if len(self.runs) > 1:
            raise InputError("This panel shows one run: name one, or overlay several with --curve or --panel loss.")
        return self.runs[0]

    @property
    def rows(self) -> Data:
        return {"probe": self.probe, "layer": self.layer}

    def kept_step(self) -> int:
        return analyze.best_step(self.run).step if self.step is None else self.step

    def step_unit(self) -> str:
        if len(units := {run.step_unit for run in self.runs}) > 1:
            raise InputError(f"These runs count steps differently ({listed(sorted(units))}): plot them apart.")
        return units.pop()


def signals(asked: PlotRequest, names: Sequence[str]) -> Figure:
    """Metrics or series by step."""
    curves = []
    for run in asked.runs:
        for name in names:
            if (signal := signal_name(run, name)) in run.series_info and signal not in analyze.known_metrics():
                values, role = run.series(signal), str(run.series_info[signal].role)  # at every logged step
            else:
                values, role = signal_curves(run, [signal], progress=asked.progress, **asked.rows)[signal], "signal"
            parts = [run.name] * (len(asked.runs) > 1) + [name] * (len(names) > 1 or len(asked.runs) == 1)
            curves.append(Curve(", ".join(parts), values.index, values, role))
    return curves_figure(curves, asked.step_unit(), names[0] if len(names) == 1 else "")


def _scores(kind: str) -> Callable[[PlotRequest], Figure]:
    """The main series of each role, with the step to keep. Of several runs, each one's most telling."""

    def draw(asked: PlotRequest) -> Figure:
        curves = []
        for run in asked.runs:
            held = [name for name in main_series_first(run) if run.series_info[name].kind == kind]
            main = {run.series_info[name].role: name for name in reversed(held)}
            if not (roles := [role for role in ("train", "test", "validation") if role in main]):
                raise InputError(f"{run.name} has no {kind}: attach its log with penult log, or name a --curve.")
            for role in roles if len(asked.runs) == 1 else roles[-1:]:
                values = run.series(main[role])
                curves.append(
                    Curve(role if len(asked.runs) == 1 else f"{run.name}, {role}", values.index, values, role)
                )
        verdict = analyze.best_step(asked.run) if len(asked.runs) == 1 and asked.run.steps else None
        if verdict and verdict.measure == f"estimated_{kind}":
            curves.append(Curve("held-out, estimated", [*verdict.curve], [*verdict.curve.values()], "estimate"))
        return curves_figure(curves, asked.step_unit(), kind, verdict)

    return draw


def _embedding(asked: PlotRequest) -> Figure:
    found = analyze.embed(asked.run, asked.method, asked.kept_step(), progress=asked.progress, **asked.rows)
    return embedding_figure(found)


def _pairs(asked: PlotRequest) -> Figure:
    return class_pairs_figure(analyze.class_pairs(asked.run, asked.kept_step(), **asked.rows))


def _map(asked: PlotRequest) -> Figure:
    table = analyze.samples(asked.run, asked.probe, progress=asked.progress)
    if "confidence" not in table:
        raise InputError("The map needs the probability of each label, which a regression does not have.")
    figure, axes = new_axes("variability", "confidence")
    size = float(np.clip(8_000 / len(table), 1, 16))
    for name, rows, colour in (
        ("others", ~table["suspect"], "#2f7fd0"),
        ("suspect labels", table["suspect"], "#d9541e"),
    ):
        shown = table[rows]
        axes.scatter(shown["variability"], shown["confidence"], size, colour, label=name, linewidths=0, rasterized=True)
    axes.legend(frameon=False, markerscale=max(1, 4 / size**0.5))
    return figure


def _suspects(asked: PlotRequest) -> Figure:
    return suspects_figure(asked.run, analyze.samples(asked.run, asked.probe, progress=asked.progress))


def _confusion(asked: PlotRequest) -> Figure:
    matrix = analyze.confusion(asked.run, asked.step, probe=asked.probe)
    names = np.array([short_label(str(name), 18) for name in matrix.attrs["class_names"] or matrix.index])
    mistakes = matrix.to_numpy() * (1 - np.eye(len(matrix), dtype=int))
    shown = np.sort(np.argsort(-mistakes.sum(axis=0) - mistakes.sum(axis=1), kind="stable")[:_MOST_CLASSES])
    counts, places = matrix.to_numpy()[np.ix_(shown, shown)], range(len(shown))
    among = f" (the {len(shown)} most confused of {len(matrix):,})" if len(shown) < len(matrix) else ""
    figure = heatmap_figure(places, places, counts, (f"prediction{among}", "label", "samples"), cmap="Blues")
    axes = figure.axes[0]
    axes.set_xticks(places, names[shown], rotation=90)
    axes.set_yticks(places, names[shown])
    axes.invert_yaxis()
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if count > counts.max() / 2 else "black"
        axes.text(column, row, count or "", ha="center", va="center", fontsize="x-small", color=colour)
    return figure


def _classes(asked: PlotRequest) -> Figure:
    table = analyze.classes(asked.run, asked.probe, progress=asked.progress)
    worst = analyze.class_summary(asked.run, asked.probe, step=asked.step)[:_MOST_CLASS_CURVES]
    names = worst.get("label_name", worst["label"])
    own = (table[table["label"] == label] for label in worst["label"])
    curves = [Curve(short_label(str(name)), rows["step"], rows["loss"]) for name, rows in zip(names, own, strict=True)]
    return curves_figure(curves, asked.step_unit(), f"loss on {table.attrs['probe']}")


def _transfer(asked: PlotRequest) -> Figure:
    layers = [asked.layer] if asked.layer else None
    table = analyze.transfer(asked.run, probe=asked.probe, layers=layers, progress=asked.progress)
    curves = [
        Curve(f"{layer}, {words}", rows.index.get_level_values("step"), rows[column])
        for layer, rows in table.groupby("layer", sort=False)
        for column, words in (("linear_accuracy", "linear probe"), ("knn_accuracy", "nearest neighbours"))
    ]
    return curves_figure(curves, asked.step_unit(), "accuracy")


def _correlations(asked: PlotRequest) -> Figure:
    table = analyze.correlate(asked.run, progress=asked.progress, **asked.rows)
    strongest = table["pearson"].abs().dropna().sort_values(ascending=False).index[:_MOST_SIGNALS]
    shown = table.loc[[*dict.fromkeys([*strongest, "step"])][::-1]]
    figure, axes = new_axes(f"correlation with {table.attrs['against']}, and its 95% interval", "")
    axes.axvline(0, color="#c5cbd6", linewidth=0.8)
    axes.hlines(range(len(shown)), shown["low"], shown["high"], color="#2b3140", linewidth=1)
    axes.plot(shown["pearson"], range(len(shown)), "o", color="#2b3140", markersize=4)
    axes.set_yticks(range(len(shown)), shown.index)
    axes.set_xticks([-1, -0.5, 0, 0.5, 1])
    return figure


def _structure(view: Callable[..., Data], asked: PlotRequest) -> Any:
    found = view(asked.run, asked.progress, **asked.rows)
    if not found["steps"]:
        raise InputError(" ".join(found["notes"]) or "No step has a value.")
    return found


def _units(asked: PlotRequest) -> Figure:
    found = _structure(structure.units, asked)
    values = np.array(found["values"], float)
    shares = values / np.where((means := values.mean(axis=1, keepdims=True)) > 0, means, 1)
    titles = asked.step_unit(), "units, by last importance", f"{found['measure']}, times the mean"
    figure = heatmap_figure(found["steps"], np.arange(values.shape[1]) + 1, shares.T, titles)
    figure.axes[0].invert_yaxis()
    return figure


def _cka(asked: PlotRequest) -> Figure:
    found, unit = _structure(structure.cka, asked), asked.step_unit()
    return heatmap_figure(found["steps"], found["steps"], found["values"], (unit, unit, "CKA"), vmax=1)


def _spectrum(asked: PlotRequest) -> Figure:
    held, curves = asked.run.steps_with(**asked.rows), []
    finite = [step for step in held if asked.run.is_finite(step, **asked.rows)]
    for step in sorted({*finite[:1], asked.kept_step(), *finite[-1:]}):
        values = analyze.spectrum(asked.run, step, **asked.rows)["eigenvalue"].to_numpy()
        values = values[values > 1e-6 * values[0]]
        curves.append(Curve(f"{asked.step_unit()} {step}", np.arange(len(values)) + 1, values))
    figure = curves_figure(curves, "principal direction", "variance")
    figure.axes[0].set(xscale="log", yscale="log")
    return figure


PANELS: dict[str, Callable[[PlotRequest], Figure]] = {
    "loss": _scores("loss"),
    "accuracy": _scores("accuracy"),
    "embedding": _embedding,
    "map": _map,
    "suspects": _suspects,
    "confusion": _confusion,
    "classes": _classes,
    "transfer": _transfer,
    "correlations": _correlations,
    "units": _units,
    "spectrum": _spectrum,
    "cka": _cka,
    "pairs": _pairs,
}
