"""How far to believe a picture."""

import math
from typing import NamedTuple

import numpy as np

from ...common.threads import on_threads, one_blas_thread
from ...store import sample_rows
from ..blocks import spans
from ..cache import cached
from ..nearest import nearest
from .job import Frame
from .rows import Rows

NEIGHBOURS = 15
_MOST_SCORED, _FEWEST_SCORED = 1_000, 200
_DISTANCES_HELD, _QUICK_PRODUCTS = 1 << 26, 1 << 30


class Quality(NamedTuple):
    recall: float  # the share of a row's nearest neighbours that are also its nearest in the picture
    trustworthiness: float  # 1, less a penalty for neighbours in the picture that rank far off in the data
    neighbours: int
    scored_rows: int  # a fixed sample, each compared exactly with all rows


def frame_quality(frame: Frame, quick: bool) -> Quality:
    parts = "embedding quality", frame.rows.digest, frame.coords, quick
    return Quality(*cached(parts, lambda: score(frame.rows, frame.coords, quick)))


@one_blas_thread()
def score(rows: Rows, coords: np.ndarray, quick: bool = False) -> Quality:
    """`quick` scores fewer rows of a large matrix, for a method that would otherwise spend most of its time here."""
    if not quick and rows.narrowed is not None:
        rows = Rows(rows.narrowed)
    total = len(rows)
    count = max(1, min(NEIGHBOURS, (total - 1) // 2))
    affordable = min(_DISTANCES_HELD // total, _QUICK_PRODUCTS // math.prod(rows.shape) if quick else total)
    scored = sample_rows(total, min(_MOST_SCORED, max(_FEWEST_SCORED, affordable)))
    picture = coords - np.median(coords, axis=0).astype(float)
    picture /= np.abs(picture).max() or 1
    shown = nearest(picture[scored], picture, count, own=scored).indices

    sample = rows.take(scored) - rows.origin.astype(float)
    for precision in np.float32, np.float64:
        squared, sizes = _squared_distances(rows, sample, precision)
        squared[np.arange(len(scored)), scored] = np.inf
        limits = np.take_along_axis(squared, shown, 1)
        if (limits > 1e-3 * sizes).all():  # otherwise single precision has blurred the shortest distances
            break
    # Rows at the same distance, up to rounding, share the best of their ranks.
    limits = (limits * (1 - 1e-6) - 1e-14 * (1 + sizes)).astype(np.float32)

    def ranks_in_data(span: slice) -> list[np.ndarray]:
        return [row.searchsorted(limit) + 1 for row, limit in zip(np.sort(squared[span]), limits[span], strict=True)]

    ranks = np.concatenate(on_threads(ranks_in_data, spans(len(scored), 1 + 2**20 // total)))
    penalty = 2 * (ranks - count).clip(min=0).mean() / max(1, 2 * total - 3 * count - 1)
    return Quality(float((ranks <= count).mean()), float(1 - penalty), count, len(scored))


def _squared_distances(rows: Rows, sample: np.ndarray, precision: type) -> tuple[np.ndarray, np.ndarray]:
    """From `sample`, given about the origin, to all rows and to the origin, in a unit that float32 can hold."""
    origin = rows.origin.astype(np.promote_types(rows.origin.dtype, precision))
    sizes = np.vecdot(sample, sample)[:, None]
    unit = max(float(np.median(sizes)), 1e-24 * float(sizes.max())) or 1.0
    queries, sizes = (-2 / unit * sample).astype(origin.dtype), (sizes / unit).astype(origin.dtype)
    squared = np.empty((len(sample), len(rows)), np.float32)

    def measure(span: slice, block: np.ndarray) -> None:
        for part in spans(len(block), 512):
            shifted = block[part] - origin
            products = queries @ shifted.T
            products += np.vecdot(shifted, shifted) / unit
            np.add(products, sizes, out=squared[:, span][:, part], casting="same_kind")

    list(rows.map(measure))
    return squared, sizes
