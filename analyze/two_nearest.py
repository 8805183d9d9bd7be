"""The exact distances from each row to its two nearest neighbours."""

import numpy as np

from .hsic import centred

_DISTANCES_AT_A_TIME = 2**19


def distinct_rows(rows: np.ndarray) -> np.ndarray:
    """The place of each row's first copy."""
    first: dict[bytes, int] = {}
    for place, row in enumerate(rows + 0.0):  # adding zero makes -0.0 and 0.0 the same bytes
        first.setdefault(row.tobytes(), place)
    return np.fromiter(first.values(), np.int64)


def two_nearest_distances(rows: np.ndarray) -> np.ndarray:
    """For distinct rows, the nearer one first. Single precision finds the neighbours, and double measures them."""
    everyone = np.arange(len(rows))
    neighbours, blurred = _search(centred(rows, np.float32), everyone)
    if len(blurred):
        neighbours[blurred] = _search(centred(rows, np.float64), blurred)[0]
    squares = np.empty(neighbours.shape)
    for places in np.array_split(everyone, -(-rows.size // 2**16)):
        offsets = np.subtract(rows[neighbours[places]], rows[places, None], dtype=np.float64)
        squares[places] = np.vecdot(offsets, offsets)
    return np.sqrt(np.sort(squares, axis=1))


def _search(rows: np.ndarray, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two nearest rows to each of `queries`, and the queries whose neighbours are too near for this precision."""
    half_norms = np.vecdot(rows, rows) / 2
    # With a column for the norms, one product ranks the rows: the largest `q.r - |r|^2 / 2` is the nearest.
    targets = np.column_stack([rows, -half_norms])
    neighbours, closeness = np.empty((len(queries), 2), np.int64), np.empty(len(queries))
    size = max(min(512, rows.shape[1]), _DISTANCES_AT_A_TIME // len(rows))
    for start in range(0, len(queries), size):
        span = slice(start, start + size)
        block = targets[queries[span]]
        block[:, -1] = 1
        scores, lines = block @ targets.T, np.arange(len(block))
        scores[lines, queries[span]] = -np.inf
        neighbours[span, 0] = scores.argmax(axis=1)
        scores[lines, neighbours[span, 0]] = -np.inf
        neighbours[span, 1] = scores.argmax(axis=1)
        closeness[span] = scores[lines, neighbours[span, 1]]
    return neighbours, queries[closeness > (1 - 1e-3) * half_norms[queries]]
