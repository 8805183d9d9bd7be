"""How runs and results look in a notebook."""

import base64
import io
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import singledispatch
from html import escape
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from ...analyze.curves.series import series_named
from ...analyze.embedding import Result, Samples
from ...analyze.ranking.comparison import Comparison
from ...analyze.verdict.api import Verdict
from ...store import Role, Run
from ..figures.files import encode_embedding
from .report import Runs, report_html

# The style sheet's colours for these.
_COLOURS = {"train": "#2f7fd0", "validation": "#2b3140", "test": "#d9541e", "signal": "#7440b8", "keep": "#0b7d62"}


@dataclass(frozen=True, repr=False)
class Viewer:
    html: str
    height: int

    def _repr_html_(self) -> str:
        # In a frame of its own the viewer can reach neither the notebook's page nor its styles.
        return (
            f'<iframe title="Penult" sandbox="allow-scripts allow-downloads" srcdoc="{escape(self.html)}" '
            f'style="width:100%;height:{int(self.height)}px;border:0"></iframe>'
        )


def show(runs: Runs, *, height: int = 900, **options: Any) -> Viewer:
    """The whole viewer, as a notebook cell's output. `options` are those of `write_report`."""
    return Viewer(report_html(runs, **options), height)


@singledispatch
def as_html(shown: object) -> str | None:
    """None leaves the notebook to show the object's `repr`."""
    return None


@as_html.register
def _run(run: Run) -> str:
    """From the manifest alone, so that looking at a run computes nothing."""
    span = f": {run.step_unit} {run.steps[0]} to {run.steps[-1]}" if run.steps else ""
    facts = {
        "Model": run.provenance.model,
        "Steps": f"{len(run.steps):,}{span}",
        "Probes": ", ".join(f"{name} ({probe.rows:,} rows)" for name, probe in run.probes.items()),
        "Layers": ", ".join(f"{name} ({layer.units:,} units)" for name, layer in run.layers.items()),
        "Series": ", ".join(run.series_info),
    }
    rows = "".join(
        f'<tr><th>{name}</th><td style="text-align:left">{escape(value)}</td></tr>'
        for name, value in facts.items()
        if value
    )
    roles: tuple[Role, ...] = ("train", "validation", "test")
    losses = {role: run.series(name) for role in roles for name in series_named(run, role, "loss")[:1]}
    picture = _curves(losses, run.step_unit) if losses else ""
    return _card(run.name, f"<table>{rows}</table>{picture}", ["penult.service.show(run) opens the whole viewer here."])


@as_html.register
def _verdict(verdict: Verdict) -> str:
    if verdict.confidence == "none":
        return _card("No checkpoint stands out", f"<p>{escape(verdict.summary)}</p>", verdict.notes)
    picture = _curves({"signal": pd.Series(verdict.curve, name="evidence")}, verdict.step_unit, verdict)
    return _card(
        f"Keep {verdict.step_unit} {verdict.step}", f"<p>{escape(verdict.summary)}</p>{picture}", verdict.notes
    )


@as_html.register
def _comparison(comparison: Comparison) -> str:
    title = f"{comparison.best} ranks first" if comparison.best else "These runs cannot be ranked"
    tables = "".join(table.to_html(border=0) for table in (comparison.ranking, comparison.agreement) if len(table))
    return _card(title, f"<p>{escape(comparison.summary)}</p>{tables}", comparison.notes)


@as_html.register(Samples)
def _embedding(result: Result) -> str:
    return _card("", _image(encode_embedding(result, "png"), repr(result), 720), result.notes)


def _card(title: str, markup: str, notes: Iterable[str]) -> str:
    heading = f"<h3>{escape(title)}</h3>" if title else ""
    small = "".join(f'<div style="opacity:0.7;font-size:0.9em">{escape(note)}</div>' for note in notes)
    # The classes keep MathJax from reading a name with dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{heading}{markup}{small}</div>'


def _image(png: bytes, description: str, width: int) -> str:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return f'<img alt="{escape(description)}" width="{width}" src="{source}">'


def _curves(curves: Mapping[Any, pd.Series], step_unit: str, verdict: Verdict | None = None) -> str:
    figure = Figure((5.6, 2.4), layout="constrained")
    axes = figure.subplots()
    lines = [
        axes.plot(curve, color=_COLOURS[role], marker="." * (len(curve) < 16))[0] for role, curve in curves.items()
    ]
    if verdict:
        axes.axvspan(*verdict.good_steps, color=_COLOURS["keep"], alpha=0.12, linewidth=0)
        axes.axvline(verdict.step, color=_COLOURS["keep"], linestyle=":")
    names = [str(curve.name) for curve in curves.values()]
    for text in (axes.set_xlabel(step_unit), *axes.legend(lines, names, frameon=False).get_texts()):
        text.set_parse_math(False)
    axes.spines[["top", "right"]].set_visible(False)
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=150)
    return _image(file.getvalue(), f"{', '.join(names)} by {step_unit}", 560)
