"""penult plot"""

import re
from pathlib import Path
from typing import Annotated

import typer

from ....common.errors import InputError
from ...options import LayerOption, OverwriteOption, ProbeOption
from ...output import progress, say

_PANELS = "loss, accuracy, embedding, map, confusion, classes, transfer, correlations, units, spectrum, cka or pairs"
_INCHES = {"in": 1, "cm": 1 / 2.54, "mm": 1 / 25.4}


def _in_inches(size: str) -> tuple[float, float]:
    if not (found := re.fullmatch(r"(\d+\.?\d*) ?x ?(\d+\.?\d*) ?(in|cm|mm)?", size.strip().lower())):
        raise InputError(f"{size!r} is not a size: write the width and the height as 3.3x2.2 (inches) or 85x60mm.")
    unit = _INCHES[found[3] or "in"]
    return float(found[1]) * unit, float(found[2]) * unit


def command(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="One run, or several to overlay.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A .pdf, .svg or .png file.")],
    panel: Annotated[str | None, typer.Option(help=f"One of {_PANELS}. Default: loss.")] = None,
    curve: Annotated[
        list[str] | None, typer.Option(help="A metric or series, in place of a panel. Repeatable.")
    ] = None,
    probe: ProbeOption = None,
    layer: LayerOption = None,
    step: Annotated[int | None, typer.Option(help="For a panel that shows one. Default: the step to keep.")] = None,
    method: Annotated[str, typer.Option("--method", "-m", help="The embedding method.")] = "pca",
    size: Annotated[str | None, typer.Option(metavar="WxH", help="As in 3.3x2.2 (inches), or 85x60mm.")] = None,
    title: Annotated[str | None, typer.Option(help="Default: none.")] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Write a curve or a panel of the viewer as PDF, SVG or PNG."""
    from ....service.figures.plotting import plot

    with progress("Plotting") as advance:
        path = plot(
            runs,
            output,
            panel=panel,
            curves=curve,
            probe=probe,
            layer=layer,
            step=step,
            method=method,
            size=_in_inches(size) if size else None,
            title=title,
            overwrite=overwrite,
            progress=advance,
        )
    say(f"Wrote {path}.")
