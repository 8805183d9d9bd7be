"""The demo's picture of its losses and signals over training."""

from __future__ import annotations

import io
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..common.outputs import write_output
from ..store import Run
from .plots import BLUE, ORANGE, grid

if TYPE_CHECKING:
    import pandas as pd

_LOSS_COLOURS = {"train": BLUE, "test": ORANGE}


def save_curves(
    run: Run, signals: pd.DataFrame, path: Path, chosen: int | None = None, overwrite: bool = False
) -> None:
    """One panel for the losses and one for each column of `signals`, with the `chosen` step marked."""
    figure, ((losses, *others),) = grid(1, 1 + len(signals.columns), width=4.2, height=3, sharex=True)
    for name, series in run.series_info.items():
        if name.endswith("loss") and series.role in _LOSS_COLOURS:
            losses.plot(run.series(name), color=_LOSS_COLOURS[series.role], label=name)
    curves = losses.get_lines()
    for axes, name in zip(others, signals.columns, strict=True):
        axes.plot(signals[name], color="#333333")
    for axes, title in zip([losses, *others], ["loss", *signals.columns], strict=True):
        axes.set(title=title, xlabel=run.step_unit)
        if chosen is not None:
            axes.axvline(chosen, color="#777777", linestyle="--", label=f"chosen: {run.step_unit} {chosen}")
    # The first steps' losses would flatten the later rise.
    losses.set_ylim(0, 2 * max(np.median(line.get_ydata()) for line in curves))
    losses.legend(frameon=False)
    figure.savefig(picture := io.BytesIO(), format="png", dpi=130)
    write_output(path, picture.getvalue(), overwrite)
