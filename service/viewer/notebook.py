"""How runs and results look in a notebook."""

import base64
from collections.abc import Iterable
from dataclasses import dataclass
from functools import singledispatch
from html import escape
from typing import Any

from ...analyze.embedding import Result, Samples
from ...analyze.ranking.comparison import Comparison
from ...analyze.verdict.api import Verdict
from ..figures.charts import Curve, curves_figure, encode_figure
from ..figures.files import encode_embedding
from .naming import Runs
from .report import report_html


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
    """The whole viewer, as a notebook cell's output. It is saved with the notebook, so it holds what a report would.

    Args:
        runs: Runs or their addresses. A mapping gives them names of your own.
        height: In pixels.
        options: Those of `report_html`.

    Example:
        >>> show("encoder.zarr", methods="pca", keep_ids=True)
    """
    return Viewer(report_html(runs, **options), height)


@singledispatch
def as_html(shown: object) -> str | None:
    """None leaves the notebook to show the object's `repr`."""
    return None


@as_html.register
def _verdict(verdict: Verdict) -> str:
    if verdict.confidence == "none":
        return _card("No checkpoint stands out", _lines(verdict.summary), verdict.notes)
    return _card(
        f"Keep {verdict.step_unit} {verdict.step}", _lines(verdict.summary) + _evidence(verdict), verdict.notes
    )


@as_html.register
def _comparison(comparison: Comparison) -> str:
    title = f"{comparison.best} ranks first" if comparison.best else "These runs cannot be ranked"
    title = f"{len(comparison.tied):,} runs tie for first" if comparison.tied else title
    tables = "".join(table.to_html(border=0) for table in (comparison.ranking, comparison.agreement) if len(table))
    return _card(title, _lines(comparison.summary) + tables, comparison.notes)


@as_html.register(Samples)
def _embedding(result: Result) -> str:
    return _card("", _image(encode_embedding(result, "png"), repr(result), 720), result.notes)


def _lines(text: str) -> str:
    return f'<p style="white-space:pre-line">{escape(text)}</p>'


def _card(title: str, markup: str, notes: Iterable[str]) -> str:
    heading = f"<h3>{escape(title)}</h3>" if title else ""
    small = "".join(f'<div style="opacity:0.7;font-size:0.9em">{escape(note)}</div>' for note in notes)
    # The classes keep MathJax from reading a name with dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{heading}{markup}{small}</div>'


def _image(png: bytes, description: str, width: int) -> str:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return f'<img alt="{escape(description)}" width="{width}" src="{source}">'


def _evidence(verdict: Verdict) -> str:
    measure = (verdict.measure or "evidence").replace("_", " ")
    curve = Curve(measure, [*verdict.curve], [*verdict.curve.values()], "estimate" if verdict.estimated else "signal")
    figure = curves_figure([curve], verdict.step_unit, measure, verdict)
    return _image(encode_figure(figure, "png", (5.6, 2.4)), f"{measure} by {verdict.step_unit}", 560)
