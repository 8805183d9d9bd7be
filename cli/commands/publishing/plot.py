import re
from pathlib import Path
from typing import Annotated

import typer

from ....common.errors import InputError
from ...options import LayerOption, MethodOption, OverwriteOption, StepOption, list_option, output_option, probe_option
from ...output import progress, say

_PANELS = (
    "loss, accuracy, embedding, map, suspects, confusion, classes, transfer, correlations, units, spectrum, cka or "
    "pairs"
)
_INCHES = {"in": 1, "cm": 1 / 2.54, "mm": 1 / 25.4}


def _in_inches(size: str) -> tuple[float, float]:
    if not (found := re.fullmatch(r"(\d+\.?\d*) ?x ?(\d+\.?\d*) ?(in|cm|mm)?", size.strip().lower())):
        raise InputError(f"{size!r} is not a size: write the width and the height as 3.3x2.2 (inches) or 85x60mm.")
    unit = _INCHES[found[3] or "in"]
    return float(found[1]) * unit, float(found[2]) * unit


def command(
    runs: Annotated[list[str], typer.Argument(metavar="RUN", help="One run, or several to overlay.")],
    output: Annotated[Path, output_option("FILE", "A .pdf, .svg or .png file.")],
    panel: Annotated[str | None, typer.Option(metavar="NAME", help=f"One of {_PANELS}. Default: loss.")] = None,
    curve: Annotated[list[str] | None, list_option("NAME", "Metrics or series to draw, in place of a panel.")] = None,
    probe: Annotated[
        str | None, probe_option("the training probe, or a held-out one for confusion and classes")
    ] = None,
    layer: LayerOption = None,
    step: StepOption = None,
    method: MethodOption = "pca",
    size: Annotated[str | None, typer.Option(metavar="WxH", help="As in 3.3x2.2 (inches), or 85x60mm.")] = None,
    title: Annotated[str | None, typer.Option(metavar="TEXT", help="The heading. Default: none.")] = None,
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
