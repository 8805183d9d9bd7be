"""The samples whose labels are most suspect, each as its picture or its text."""

import textwrap
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from ...common.errors import InputError
from ...common.thumbnails import open_thumbnail
from ...store import Run
from .embeddings import short_label

_MOST_SHOWN = 12
_LINE_LETTERS, _TEXT_LINES = 26, 4


def suspects_figure(run: Run, table: pd.DataFrame) -> Figure:
    """`table` is that of `analyze.samples`."""
    probe = table.attrs["probe"]
    shown = table[table["suspect"]].nlargest(_MOST_SHOWN, "suspicion")
    if shown.empty:
        raise InputError(f"No label of probe {probe!r} is suspect, so there is nothing to draw.")
    if not run.has_previews(probe):
        raise InputError(
            f"Probe {probe!r} holds no pictures or texts of its samples: add them with `penult attach`, or list the "
            "suspects with `penult samples --suspect`."
        )
    previews = run.previews(probe, shown["sample_id"].tolist())
    columns = min(len(shown), 4 if any(isinstance(preview, bytes) for preview in previews) else 3)
    figure = Figure(layout="constrained")
    for place, (sample, preview) in enumerate(zip(shown.to_dict("records"), previews, strict=True), 1):
        axes = figure.add_subplot(-(-len(shown) // columns), columns, place, xticks=[], yticks=[])
        axes.spines[:].set_color("#c5cbd6")
        axes.set_ylabel(short_label(str(sample["sample_id"]), 12), fontsize="xx-small", color="#5b6475", labelpad=2)
        axes.set_xlabel(_caption(sample), fontsize="x-small", labelpad=2)
        _draw(axes, preview)
    return figure


def _caption(sample: dict[Any, Any]) -> str:
    lines = []
    for words, column in ("labelled", "label"), ("likely", "suggested_label"):
        if not pd.isna(value := sample.get(f"{column}_name", sample.get(column))):
            lines.append(f"{words} {short_label(f'{value:.3g}' if isinstance(value, float) else str(value), 14)}")
    return (", " if sum(map(len, lines)) < _LINE_LETTERS - 4 else "\n").join(lines)


def _draw(axes: Any, preview: str | bytes | None) -> None:
    if isinstance(preview, bytes):
        if picture := open_thumbnail(preview):
            axes.imshow(picture, interpolation="nearest")
            return
        preview = "(the picture cannot be read)"
    text = textwrap.fill(preview or "(no preview)", _LINE_LETTERS, max_lines=_TEXT_LINES, placeholder="…")
    axes.text(0.5, 0.5, text, ha="center", va="center", fontsize="x-small", transform=axes.transAxes, clip_on=True)
