"""Pictures of embeddings. They use no pyplot state, so any thread may draw them."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import cycle
from typing import Any, BinaryIO

import numpy as np
from matplotlib import colormaps
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgba, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image

from ...analyze.embedding import ClassPairs, Embedding, Result, Samples, Trajectory
from ...common.text import printable
from .lettering import letter

# Paul Tol's "muted" colours, which readers with any colour vision can tell apart, and a dark grey.
_PALETTE = [
    "#332288",
    "#88CCEE",
    "#44AA99",
    "#117733",
    "#999933",
    "#DDCC77",
    "#CC6677",
    "#882255",
    "#AA4499",
    "#333333",
]
_UNLABELLED = "#CCCCCC"
_SHAPES = "o^sDvP"  # of the probes in one picture
_MOST_IN_LEGEND = 20
_MOST_VECTOR_POINTS = 20_000  # more would make an SVG or PDF slow to open
_MOST_PANELS = 12
_GIF_STEP_MILLISECONDS, _GIF_FRAMES = 360, 120


class _Colours:
    """A colour for each row, by class or by regression target, and the key to them."""

    def __init__(self, samples: Samples) -> None:
        self._samples, self._scale = samples, None
        self._key: dict[int, Any] = {}
        if samples.labels is None:
            self.of_row = np.tile(to_rgba(_PALETTE[0]), (len(samples.rows), 1))
        elif samples.classes is None:
            self._scale = ScalarMappable(Normalize(), colormaps["viridis"].with_extremes(bad=_UNLABELLED))
            self.of_row = self._scale.to_rgba(np.ma.masked_invalid(samples.labels))
        else:
            numbers, number_of_row = np.unique(samples.classes, return_inverse=True)
            coloured = numbers >= 0
            table = np.tile(to_rgba(_UNLABELLED), (len(numbers), 1))
            table[coloured] = distinct_colours(int(coloured.sum()))
            self.of_row = table[number_of_row]
            if coloured.sum() <= _MOST_IN_LEGEND:
                self._key = dict(zip(numbers.tolist(), table, strict=True))

    def add_key(self, figure: Figure) -> None:
        if shapes := _shapes(self._samples.probes):
            markers = [Line2D([], [], marker=shape, linestyle="", color=_PALETTE[-1]) for shape in shapes.values()]
            figure.legend(markers, map(short_label, shapes), loc="outside lower center", ncols=4, frameon=False)
        if self._scale:
            figure.colorbar(self._scale, ax=figure.axes, label="target", shrink=0.6)
        elif self._key:
            markers = [Line2D([], [], marker="o", linestyle="", color=colour) for colour in self._key.values()]
            names = [short_label(self._samples.class_name(number)) for number in self._key]
            figure.legend(markers, names, loc="outside right center", frameon=False)


def _shapes(probes: np.ndarray | None) -> dict[str, str]:
    return {} if probes is None else dict(zip(dict.fromkeys(probes.tolist()), cycle(_SHAPES)))


def distinct_colours(count: int) -> np.ndarray:
    if count <= len(_PALETTE):
        return to_rgba_array(_PALETTE)[:count]
    # Steps of the golden ratio keep neighbouring class numbers far apart in colour.
    return colormaps["tab20"](np.arange(count)) if count <= 20 else colormaps["turbo"](np.arange(count) * 0.618034 % 1)


def short_label(text: str, longest: int = 28) -> str:
    text = printable(text).replace("\n", " ")
    return text if len(text) <= longest else text[: longest - 1] + "…"


def _heading(result: Result, what: str) -> str:
    return (
        f"{what} of {short_label(result.layer, 40)}, {short_label(result.probe)} probe"
        if result.layer and result.probe
        else what
    )


def _caption(frame: Embedding, brief: bool = False) -> str:
    parts = [] if frame.step is None else [f"step {frame.step}"]
    if frame.quality:
        parts.append(f"recall {frame.quality.recall:.2f}")
        parts += [] if brief else [f"trustworthiness {frame.quality.trustworthiness:.2f}"]
    return " · ".join(parts)


def _new_figure(width: float, height: float, heading: str, layout: Any = "constrained") -> Figure:
    figure = Figure((width, height), layout=layout)
    figure.suptitle(heading)
    return figure


def _add_axes(figure: Figure, grid: tuple[int, int, int], dims: int) -> Any:
    axes = figure.add_subplot(*grid, projection="3d" if dims == 3 else None)
    axes.set(**{f"{axis}ticks": [] for axis in "xyz"[:dims]})
    for spine in axes.spines.values():
        spine.set_color(_UNLABELLED)
    return axes


def _scatter(
    axes: Any, coords: np.ndarray, colours: np.ndarray, inches: float, rasterized: bool, probes: np.ndarray | None
) -> list[Any]:
    """Points in a fixed random order, so that no class is painted over the others."""
    order = np.random.default_rng(0).permutation(len(coords))
    size = float(np.clip(700 * inches**2 / len(coords), 0.6, 30))
    if probes is None:
        return [axes.scatter(*coords[order].T, c=colours[order], s=size, linewidths=0, rasterized=rasterized)]
    # The first probe is the pale ground, on which the others are outlined.
    drawn = []
    for place, (probe, shape) in enumerate(_shapes(probes).items()):
        rows = order[probes[order] == probe]
        style = {"edgecolors": "black", "linewidths": size / 60} if place else {"alpha": 0.4, "linewidths": 0}
        drawn.append(
            axes.scatter(*coords[rows].T, c=colours[rows], s=size, marker=shape, rasterized=rasterized, **style)
        )
    return drawn


def _panel(
    figure: Figure,
    grid: tuple[int, int, int],
    coords: np.ndarray,
    colours: np.ndarray,
    total: int,
    probes: np.ndarray | None,
) -> Any:
    axes = _add_axes(figure, grid, coords.shape[1])
    coords = coords / (np.abs(coords).max() or 1)
    _scatter(axes, coords, colours, figure.get_figheight() / grid[0], total > _MOST_VECTOR_POINTS, probes)
    axes.set_aspect("equal", adjustable="datalim")
    return axes


def embedding_figure(embedding: Embedding) -> Figure:
    figure, colours = _new_figure(8, 6.5, _heading(embedding, embedding.title)), _Colours(embedding)
    axes = _panel(figure, (1, 1, 1), embedding.coords, colours.of_row, len(embedding.coords), embedding.probes)
    axes.set_title(_caption(embedding), fontsize="medium")
    colours.add_key(figure)
    return figure


def trajectory_figure(trajectory: Trajectory) -> Figure:
    """Up to twelve evenly spaced frames, side by side."""
    count = min(len(trajectory.frames), _MOST_PANELS)
    columns = min(count, 4)
    rows = math.ceil(count / columns)
    figure = _new_figure(3 * columns + 1.5, 3 * rows + 0.5, _heading(trajectory, trajectory.title))
    colours = _Colours(trajectory)
    for place, index in enumerate(np.linspace(0, len(trajectory.frames) - 1, count).round().astype(int), 1):
        frame = trajectory.frames[index]
        axes = _panel(
            figure, (rows, columns, place), frame.coords, colours.of_row, count * len(frame.coords), frame.probes
        )
        axes.set_title(_caption(frame, brief=True), fontsize="medium")
    colours.add_key(figure)
    return figure


def class_pairs_figure(pairs: ClassPairs) -> Figure:
    """Each pair of classes under the diagonal, and each class alone on it."""
    shown, classes = pairs.shown_classes, pairs.required_classes("The class-pair grid")
    # The same two colours in every panel differ more than any two of ten, and the axis labels are their key.
    column_colour, row_colour = _PALETTE[0], _PALETTE[6]
    side = max(5, 1.3 * len(shown))
    heading = _heading(pairs, "Class-pair PCA") + ("" if pairs.step is None else f", step {pairs.step}")
    # The grid is regular, and the constrained layout would take most of the time.
    figure = _new_figure(side, side, heading, layout="none")
    figure.subplots_adjust(0.5 / side, 0.5 / side, 1 - 0.1 / side, 1 - 0.6 / side, 0.05, 0.05)
    total = sum(len(panel.members) for panel in pairs.panels.values())
    for (first, second), panel in pairs.panels.items():
        row, column = shown.index(second), shown.index(first)
        grid = len(shown), len(shown), row * len(shown) + column + 1
        colours = to_rgba_array([row_colour, column_colour])[(classes[panel.members] == first).astype(int)]
        probes = None if pairs.probes is None else pairs.probes[panel.members]
        axes = _panel(figure, grid, panel.coords, colours, total, probes)
        if column == 0:
            axes.set_ylabel(short_label(pairs.class_name(second), 15), color=row_colour)
        if row == len(shown) - 1:
            axes.set_xlabel(short_label(pairs.class_name(first), 15), color=column_colour)
    return figure


def write_picture(result: Result, file: BinaryIO, format: str) -> None:
    """`format` is png, svg or pdf."""
    if isinstance(result, Embedding):
        figure = embedding_figure(result)
    else:
        figure = trajectory_figure(result) if isinstance(result, Trajectory) else class_pairs_figure(result)
    letter(figure)
    figure.savefig(file, format=format, dpi=150)


def write_animation(trajectory: Trajectory, file: BinaryIO, progress: Callable[[int, int], None] | None = None) -> None:
    """A looping GIF. Frames are brought to one size, and points glide between them if the steps are few."""
    coords = trajectory.coords - trajectory.coords.mean(axis=1, keepdims=True, dtype=float)
    coords /= coords.std(axis=(1, 2), keepdims=True).clip(min=1e-300)
    low, high = np.quantile(coords, [0.0005, 0.9995], axis=(0, 1))  # a few strays must not shrink the rest
    coords -= (low + high) / 2
    reach = 0.54 * (high - low).max()
    steps, dims = len(coords), coords.shape[2]
    glide = int(np.clip(_GIF_FRAMES // steps, 1, 6))

    figure, colours = _new_figure(7, 5.6, _heading(trajectory, trajectory.title)), _Colours(trajectory)
    canvas, axes = FigureCanvasAgg(figure), _add_axes(figure, (1, 1, 1), dims)
    axes.set(**{f"{axis}lim": (-reach, reach) for axis in "xyz"[:dims]}, aspect="equal")
    colours.add_key(figure)
    caption = axes.set_title(" ", fontsize="medium")
    letter(figure)
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)

    images: list[Image.Image] = []
    moments = np.arange((steps - 1) * glide + 1) / glide
    for moment in moments:
        before, share = int(moment), moment % 1
        between = (1 - share) * coords[before] + share * coords[min(before + 1, steps - 1)]
        drawn = _scatter(axes, between, colours.of_row, 5, False, trajectory.probes)
        caption.set_text(_caption(trajectory.frames[round(moment)]))
        canvas.restore_region(background)
        for points in drawn:
            if dims == 3:
                points.do_3d_projection()
            axes.draw_artist(points)
            points.remove()
        axes.draw_artist(caption)
        image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        # One palette throughout, or the colours would flicker.
        images.append(
            image.quantize(palette=images[0], dither=Image.Dither.NONE)
            if images
            else image.quantize(method=Image.Quantize.MAXCOVERAGE)
        )
        if progress:
            progress(len(images), len(moments))
    durations = [max(60, _GIF_STEP_MILLISECONDS // glide if glide > 1 else 120)] * (len(images) - 1) + [1_500]
    images[0].save(file, "GIF", save_all=True, append_images=images[1:], duration=durations, loop=0, optimize=False)
