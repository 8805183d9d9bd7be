"""One curve or panel of the viewer, as a file for a paper."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib import rc_context

from ...common.errors import InputError
from ...common.files import StrPath
from ...common.outputs import check_output, write_output
from ...common.wording import listed
from ...store import named_view
from ..viewer.naming import Runs, open_by_name
from ..views.plain import Progress, part_of
from .charts import encode_figure
from .panels import PANELS, PlotRequest, signals

_FORMATS = ("pdf", "svg", "png")
_SIZE = 5.0, 3.4
_SMALLEST_INCHES, _LARGEST_INCHES = 1, 40
_DPI = 300
_FONT_POINTS = 9


def plot(
    runs: Runs,
    path: StrPath,
    *,
    panel: str | None = None,
    curves: str | Sequence[str] | None = None,
    probe: str | None = None,
    layer: str | None = None,
    step: int | None = None,
    method: str = "pca",
    size: tuple[float, float] | None = None,
    title: str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Path:
    """Write a figure, and return its path.

    Args:
        runs: A run or its address. Several are overlaid, and a mapping gives them names of your own.
        path: Its suffix chooses the format: .pdf, .svg or .png.
        panel: One of loss (the default), accuracy, embedding, map, suspects, confusion, classes, transfer,
            correlations, units, spectrum, cka and pairs. Suspects shows the 12 most suspect labels with their previews.
        curves: Metrics or series to draw by step, in place of a panel.
        probe: By default the training probe, or a held-out one for confusion and classes.
        layer: By default the last hidden layer.
        step: For a panel that shows one. By default the step to keep.
        method: The embedding method.
        size: The width and height in inches. Text is 9 points at any size.
        title: By default there is none, as a paper has a caption.
        overwrite: Replace a file that Penult did not write.
        progress: Called with the work done and its total.

    Example:
        >>> plot("run.zarr", "vovu.pdf", curves="vovu", size=(3.3, 2.2))
    """
    names, format = [curves] if isinstance(curves, str) else curves, Path(path).suffix.lower().removeprefix(".")
    if format not in _FORMATS:
        raise InputError(f"Cannot tell what to write to {path}: end its name in .{', .'.join(_FORMATS)}.")
    if names and panel:
        raise InputError("A figure shows curves or one panel: drop --curve or --panel.")
    if (panel := panel or "loss") not in PANELS:
        raise InputError(f"There is no panel {panel!r}: choose from {listed(PANELS, len(PANELS))}, or name a --curve.")
    if size and not all(_SMALLEST_INCHES <= inches <= _LARGEST_INCHES for inches in size):
        raise InputError(f"A figure's sides are {_SMALLEST_INCHES} to {_LARGEST_INCHES} inches long, not {size}.")
    check_output(path, overwrite).parent.mkdir(parents=True, exist_ok=True)
    named = [named_view(run, name) for name, run in open_by_name(runs).items()]
    asked = PlotRequest(named, probe, layer, step, method, part_of(progress, 0, 1))
    with rc_context({"font.size": _FONT_POINTS}):
        figure = signals(asked, names) if names else PANELS[panel](asked)
        if title or figure.get_suptitle():
            figure.suptitle(title or "")
        # A grid of pairs grows with its classes.
        content = encode_figure(figure, format, size or (None if panel == "pairs" else _SIZE), _DPI)
    return write_output(path, content, overwrite)
