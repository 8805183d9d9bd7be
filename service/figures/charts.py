"""Curves and heat maps for print. They use no pyplot state, so any thread may draw them."""

import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ...analyze.verdict.api import Verdict
from .embeddings import distinct_colours
from .lettering import letter

# As in the viewer's style sheet.
_COLOURS = {"train": "#2f7fd0", "validation": "#2b3140", "test": "#d9541e", "signal": "#7440b8", "estimate": "#0b7d62"}
_DASHES = ("-", "--", ":", "-.")
_MOST_INSIDE = 5  # entries of a legend; more go beside the axes
_CROWD = 4  # steps that would share a dot of ink
_MOST_MARKED = 15  # points of a curve


class Curve(NamedTuple):
    name: str
    x: Any
    y: Any
    role: str | None = None  # a key of `_COLOURS`


def new_axes(x_title: str, y_title: str) -> tuple[Figure, Any]:
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel=x_title, ylabel=y_title)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _fit_steps(axes: Any, axis: str, steps: Sequence[int]) -> None:
    """Whole ticks or, for steps such as 0, 1, 2, 4, ..., which crowd at the start, a logarithmic axis that shows 0."""
    is_crowded = len(steps) > _CROWD and steps[0] >= 0 and steps[_CROWD] < steps[-1] / 500
    if is_crowded and steps[1] - steps[0] < (steps[-1] - steps[-2]) / 20:
        getattr(axes, f"set_{axis}scale")("symlog", linthresh=steps[0] or steps[1], linscale=0.4)
        axes.set(**{f"{axis}lim": (steps[0], steps[-1] * 1.1)})
    else:
        getattr(axes, f"{axis}axis").set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))


def curves_figure(curves: Sequence[Curve], x_title: str, y_title: str, verdict: Verdict | None = None) -> Figure:
    """Curves go by their roles' colours where those tell them apart, and by dashes too, for print in grey."""
    figure, axes = new_axes(x_title, y_title)
    by_role = [_COLOURS.get(curve.role or "") for curve in curves]
    colours: Any = by_role if all(by_role) and len({*by_role}) == len(curves) else distinct_colours(len(curves))
    lines = [
        axes.plot(x, y, _DASHES[place % len(_DASHES)], color=colours[place], marker="." * (len(x) <= _MOST_MARKED))[0]
        for place, (_, x, y, _) in enumerate(curves)
    ]
    names = [curve.name for curve in curves]
    if verdict and verdict.confidence != "none":
        axes.axvspan(*verdict.good_steps, color=_COLOURS["estimate"], alpha=0.12, linewidth=0)
        lines.append(axes.axvline(verdict.step, color=_COLOURS["estimate"], linewidth=0.8))
        names.append(f"keep {verdict.step_unit} {verdict.step}")
    _fit_steps(axes, "x", sorted({step for curve in curves for step in curve.x}))
    if len(names) > _MOST_INSIDE:
        figure.legend(lines, names, loc="outside right upper", frameon=False)
    elif names != [y_title]:
        axes.legend(lines, names, frameon=False)
    return figure


def heatmap_figure(x: Any, y: Any, values: Any, titles: tuple[str, str, str], **style: Any) -> Figure:
    """`titles` are those of the two axes and of the colours. A missing value is a gap."""
    figure, axes = new_axes(*titles[:2])
    cells = np.ma.masked_invalid(np.array(values, float))
    mesh = axes.pcolormesh(x, y, cells, shading="nearest", rasterized=True, **{"cmap": "viridis"} | style)
    _fit_steps(axes, "x", x)
    _fit_steps(axes, "y", y)
    figure.colorbar(mesh, ax=axes, label=titles[2])
    return figure


def encode_figure(figure: Figure, format: str, size: tuple[float, float] | None = None, dpi: int = 150) -> bytes:
    """`size` is in inches. No name is read as a formula, and a PDF embeds TrueType fonts, as publishers ask."""
    if size:
        figure.set_size_inches(size)
    letter(figure)
    with rc_context({"pdf.fonttype": 42}):
        figure.savefig(file := io.BytesIO(), format=format, dpi=dpi)
    return file.getvalue()
