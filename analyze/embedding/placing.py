"""Puts new rows into a finished picture, which does not move."""

import numpy as np

from ...common.threads import one_blas_thread
from ..nearest import nearest
from .geometry.graph import calibrate
from .geometry.principal import project
from .rows import Rows

_NEIGHBOURS, _ITERATIONS = 15, 50
_WORTH = 3  # of all the neighbours together, in units of the nearest


@one_blas_thread()
def place_rows(new: Rows, rows: Rows, coords: np.ndarray, projection: np.ndarray | None) -> np.ndarray:
    """Beside `rows` at `coords`: by the `projection` of a linear method, and else among their nearest neighbours."""
    if projection is not None:
        first = rows.take(np.arange(1))[0].astype(float)
        return (project(new, projection, first) + coords[0]).astype(np.float32)
    points, origin = rows.points, rows.origin
    queries = ((new.take(np.arange(len(new))) - origin) / points.scale).astype(np.float32)
    indices, distances = nearest(queries, points.data, min(_NEIGHBOURS, len(points)))
    around = coords[points.first_rows[indices]].astype(float)
    # In many dimensions all neighbours are about equally far, so weights fall with the gap to the nearest too.
    by_gap = calibrate(distances - distances[:, :1], lambda weights, _: weights.sum(axis=1), _WORTH)
    weights = by_gap * distances.astype(float) ** -2
    # Their weighted geometric median, by Weiszfeld's iteration. A mean would fall into the gap between two clusters.
    pulls, least = weights, 1e-9 * (np.ptp(coords) or 1)
    for _ in range(_ITERATIONS):
        placed = np.einsum("ij,ijk->ik", pulls / pulls.sum(axis=1, keepdims=True), around)
        pulls = weights / np.linalg.norm(around - placed[:, None], axis=2).clip(min=least)
    return placed.astype(np.float32)
