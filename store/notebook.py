"""How a run looks in a notebook. It comes from the manifest alone, so that looking at a run computes nothing."""

import math
from collections.abc import Mapping
from html import escape

from ..common.wording import counted
from .format.contents import Contents
from .series import SeriesInfo

_COLOURS = {"train": "#2f7fd0", "validation": "currentColor", "test": "#d9541e"}
_LEFT, _TOP, _WIDTH, _HEIGHT = 60, 10, 380, 150


def run_card(name: str, contents: Contents, series: Mapping[str, SeriesInfo]) -> str:
    steps, unit = sorted(contents.steps), contents.header.step_unit
    facts = {
        "Model": contents.provenance.model,
        "Steps": f"{len(steps):,}" + (f": {unit} {steps[0]} to {steps[-1]}" if steps else ""),
        "Probes": ", ".join(f"{probe.name} ({counted(probe.rows, 'row')})" for probe in contents.probes.values()),
        "Layers": ", ".join(f"{layer.name} ({counted(layer.units, 'unit')})" for layer in contents.layers.values()),
        "Series": ", ".join(series),
    }
    cells = (f'<th>{fact}</th><td style="text-align:left">{escape(text)}</td>' for fact, text in facts.items() if text)
    curves = {}
    for role, colour in _COLOURS.items():
        losses = [each for each, info in series.items() if (info.role, info.kind) == (role, "loss")]
        for loss in sorted(losses, key=lambda each: (not series[each].monitored, not series[each].is_whole))[:1]:
            values = contents.series[loss][series[loss].origin]
            curves[loss, colour] = sorted((step, value) for step, value in values.items() if math.isfinite(value))
    # The classes keep MathJax from reading a name with dollar signs as a formula.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><h3>{escape(name)}</h3>'
        f"<table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>{_chart(curves, unit)}"
        '<div style="opacity:0.7;font-size:0.9em">penult.service.show(run) opens the whole viewer here.</div></div>'
    )


def _chart(curves: Mapping[tuple[str, str], list[tuple[int, float]]], unit: str) -> str:
    """The curves are by name and colour."""
    if not (points := [point for curve in curves.values() for point in curve]):
        return ""
    (first, last), (low, high) = ((min(axis), max(axis)) for axis in zip(*points, strict=True))
    right, bottom = _LEFT + _WIDTH, _TOP + _HEIGHT

    def place(step: float, value: float) -> str:
        across, up = (step - first) / (last - first or 1), (value - low) / (high - low or 1)
        return f"{_LEFT + _WIDTH * across:.1f},{bottom - _HEIGHT * up:.1f}"

    def label(x: float, y: float, text: str, anchor: str, colour: str = "currentColor") -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{escape(text)}</text>'

    parts = [
        f'<path d="M{_LEFT},{_TOP}V{bottom}H{right}" fill="none" stroke="currentColor" opacity="0.4"/>',
        label(_LEFT - 6, _TOP + 4, f"{high:.3g}", "end"),
        label(_LEFT - 6, bottom + 4, f"{low:.3g}", "end"),
        label(_LEFT, bottom + 18, str(first), "middle"),
        label(_LEFT + _WIDTH / 2, bottom + 18, unit, "middle"),
        label(right, bottom + 18, str(last), "middle"),
    ]
    for number, ((name, colour), curve) in enumerate(curves.items()):
        # The first point comes twice, so that a single value shows as a dot.
        line = " ".join(place(*point) for point in curve[:1] + curve)
        parts.append(
            f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2" stroke-linecap="round"/>'
        )
        parts.append(label(right + 12, _TOP + 10 + 18 * number, name, "start", colour))
    size = f'width="{right + 180}" height="{bottom + 26}"'
    return f'<svg role="img" aria-label="Losses by {escape(unit)}" {size} font-size="12">{"".join(parts)}</svg>'
