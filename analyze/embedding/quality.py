"""How far to believe a picture."""

from typing import NamedTuple

import numpy as np

from ...store.arrays import sample_rows
from .cache import Arrays, cached
from .job import Frame
from .neighbours import as_queries, as_targets, nearest
from .rows import Rows
from .threads import parallel_map, single_threaded_blas, spans

NEIGHBOURS = 15
_MOST_SCORED, _FEWEST_SCORED = 1_000, 100
_DISTANCES_HELD = 1 << 26


class Quality(NamedTuple):
    recall: float  # the share of a row's nearest neighbours that are also its nearest in the picture
    trustworthiness: float  # 1, less a penalty for neighbours in the picture that rank far off in the data
    neighbours: int
    scored_rows: int  # a fixed sample, each compared exactly with all rows


def frame_quality(frame: Frame) -> Quality:
    def compute() -> Arrays:
        with single_threaded_blas():
            return {name: np.array(value) for name, value in score(frame.rows, frame.coords)._asdict().items()}

    return Quality(**{name: value.item() for name, value in cached("embedding-quality", frame.key, compute).items()})


def score(rows: Rows, coords: np.ndarray) -> Quality:
    total = len(rows)
    count = max(1, min(NEIGHBOURS, (total - 1) // 2))
    scored = sample_rows(total, min(_MOST_SCORED, max(_FEWEST_SCORED, _DISTANCES_HELD // total)))
    picture = coords - coords.mean(axis=0, dtype=float)
    picture /= np.abs(picture).max() or 1
    shown = nearest(picture[scored], picture, count, own=scored).indices

    origin = rows.origin.astype(float)
    sample = rows.take(scored) - origin
    unit = np.vecdot(sample, sample).mean() or 1.0
    queries = as_queries(sample) / unit
    squared = np.empty((len(scored), total), np.float32)

    def measure(span: slice, block: np.ndarray) -> None:
        for part in spans(len(block), 1_024):
            squared[:, span][:, part] = queries @ as_targets(block[part] - origin).T

    list(rows.map(measure))
    squared[np.arange(len(scored)), scored] = np.inf

    def ranks_in_data(span: slice) -> list[np.ndarray]:
        # Rows at the same distance, up to rounding, share the best of their ranks.
        limits = np.take_along_axis(squared[span], shown[span], 1) * (1 - 1e-6) - 1e-14 * queries[span, -1:]
        limits = (limits - 1e-14).astype(np.float32)
        return [row.searchsorted(limit) + 1 for row, limit in zip(np.sort(squared[span]), limits, strict=True)]

    ranks = np.concatenate(parallel_map(ranks_in_data, spans(len(scored), 1 + 2**20 // total)))
    penalty = 2 * (ranks - count).clip(min=0).mean() / max(1, 2 * total - 3 * count - 1)
    return Quality(float((ranks <= count).mean()), float(1 - penalty), count, len(scored))
