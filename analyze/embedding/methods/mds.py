"""Metric multidimensional scaling by SMACOF (de Leeuw, 1977) on landmarks."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ....common.threads import kept_threads
from ...blocks import spans
from ...nearest import as_queries, as_targets
from ..checks import whole_number
from ..geometry.principal import principal_scores
from ..job import MAX_ITERATIONS, Job, Layout
from ..registry import method

_BLOCK_VALUES = 1 << 17
_TOLERANCE = 1e-3  # of a step, relative to the picture's size
_PLACING_ITERATIONS = 30


@method("mds", "MDS")
def mds(job: Job, *, landmarks: int | None = None, iterations: int = 300) -> Layout:
    """Keeps all distances as well as it can, large ones above all."""
    iterations = whole_number("iterations", iterations, 1, MAX_ITERATIONS)
    chosen = job.subsample("landmarks", landmarks, default=1_000, most=10_000)
    data, start = job.points.data, job.start()
    start = principal_scores(data, job.dims) if start is None else start / job.points.scale
    coords = start.astype(np.float32)
    targets = as_targets(data[chosen].astype(float))
    rows_at_once = 1 + _BLOCK_VALUES // len(chosen)

    def distances_to_landmarks(rows: np.ndarray) -> np.ndarray:
        return np.sqrt((as_queries(data[rows].astype(float)) @ targets.T).clip(min=0), dtype=np.float32)

    def improve(anchors: np.ndarray, block: tuple[slice, np.ndarray]) -> np.ndarray:
        return guttman_step(anchors[block[0]], anchors, block[1])

    def place(rows: np.ndarray) -> None:
        wanted = distances_to_landmarks(rows)
        # Beside its nearest landmark, a row starts in the right one of the stress's many basins.
        coords[rows] = _iterate(
            lambda at: guttman_step(at, anchors, wanted), anchors[wanted.argmin(axis=1)], _PLACING_ITERATIONS
        )

    with kept_threads() as spread:
        blocks = spread(lambda span: (span, distances_to_landmarks(chosen[span])), spans(len(chosen), rows_at_once))
        anchors = coords[chosen] = _iterate(
            lambda at: np.concatenate(spread(partial(improve, at), blocks)), coords[chosen], iterations
        )
        rest = np.setdiff1d(np.arange(len(data)), chosen)
        for batch in spans(len(rest), 64 * rows_at_once):
            job.progress((len(chosen) + batch.start) / len(data))
            spread(place, [rest[batch][span] for span in spans(len(rest[batch]), rows_at_once)])
    return Layout(job.points.scale * (coords - coords.mean(axis=0, dtype=float)))


def guttman_step(points: np.ndarray, anchors: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Move each point to the mean of the places, one for each anchor, that lie at the wanted distance from it."""
    offsets = points.T[:, :, None] - np.ascontiguousarray(anchors.T)[:, None, :]
    lengths = np.einsum("aij,aij->ij", offsets, offsets)
    lengths += 1e-30
    stretch = np.divide(wanted, np.sqrt(lengths, out=lengths), out=lengths)
    return anchors.mean(axis=0) + np.vecdot(offsets, stretch).T / len(anchors)


def _iterate(step: Callable[[np.ndarray], np.ndarray], points: np.ndarray, iterations: int) -> np.ndarray:
    """Repeat `step` until it settles, with momentum that is dropped whenever it points uphill."""
    ahead, run = points, 0
    for _ in range(iterations):
        improved = step(ahead)
        moved, downhill = improved - points, improved - ahead
        run = run + 1 if np.vdot(moved, downhill) > 0 else 0
        points, ahead = improved, improved + run / (run + 3) * moved
        if np.linalg.norm(moved) <= _TOLERANCE * np.linalg.norm(points - points.mean(axis=0)):
            break
    return points
