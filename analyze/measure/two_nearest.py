"""The exact distances from each row to its two nearest neighbours."""

from itertools import combinations_with_replacement

import numpy as np

from ..similarity.hsic import centred

_TILE_ROWS = 320  # a tile of distances stays in the CPU's cache
# Single precision cannot rank neighbours whose squared distance is less than this share of the row's squared norm.
_BLURRED = 1e-3


def distinct_rows(rows: np.ndarray) -> np.ndarray:
    """The place of each row's first copy."""
    first: dict[bytes, int] = {}
    for place, row in enumerate(rows + 0.0):  # adding zero makes -0.0 and 0.0 the same bytes
        first.setdefault(row.tobytes(), place)
    return np.fromiter(first.values(), np.int64)


def two_nearest_distances(rows: np.ndarray) -> np.ndarray:
    """For distinct rows, the nearer one first. Single precision finds the neighbours, and double measures them."""
    search = _Search(centred(rows, np.float32))
    neighbours, squares = search.within(search.likely_tiles())
    blurred = squares[:, 1] < _BLURRED * search.norms
    if blurred.any():
        everywhere = np.broadcast_to(blurred, (len(search.tiles), len(rows)))
        neighbours[blurred] = _Search(centred(rows, np.float64)).within(everywhere)[0][blurred]
    squares = np.empty(neighbours.shape)
    for places in np.array_split(np.arange(len(rows)), -(-rows.size // 2**16)):
        offsets = np.subtract(rows[neighbours[places]], rows[places, None], dtype=np.float64)
        squares[places] = np.vecdot(offsets, offsets)
    return np.sqrt(np.sort(squares, axis=1))


class _Search:
    def __init__(self, rows: np.ndarray) -> None:
        self.norms = np.vecdot(rows, rows)
        self.tiles = [slice(start, start + _TILE_ROWS) for start in range(0, len(rows), _TILE_ROWS)]
        # With columns for the norms, one product gives `|q|^2 + |r|^2 - 2 q.r`.
        self._queries = np.column_stack([rows, self.norms, np.ones_like(self.norms)])
        self._targets = np.column_stack([-2 * rows, np.ones_like(self.norms), self.norms])

    def likely_tiles(self) -> np.ndarray:
        """Tiles by rows: whether the tile is one of the row's two nearest, which hold its two nearest neighbours.

        A pair of tiles is multiplied once, and read along both axes.
        """
        nearest = np.empty((len(self.tiles), len(self.norms)), self.norms.dtype)
        for (i, down), (j, across) in combinations_with_replacement(enumerate(self.tiles), 2):
            squares = self._queries[down] @ self._targets[across].T
            if i == j:
                np.fill_diagonal(squares, np.inf)
            nearest[j, down], nearest[i, across] = squares.min(axis=1), squares.min(axis=0)
        return nearest <= np.sort(nearest, axis=0)[:2][-1]

    def within(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's two nearest neighbours in the tiles that are `wanted` for it, and their squared distances."""
        found = np.zeros((len(self.norms), 2 * len(self.tiles)), np.int64)
        distances = np.full(found.shape, np.inf, self.norms.dtype)
        for number, (tile, queries) in enumerate(zip(self.tiles, map(np.flatnonzero, wanted), strict=True)):
            squares, lines = self._queries[queries] @ self._targets[tile].T, np.arange(len(queries))
            own = (tile.start <= queries) & (queries < tile.stop)
            squares[own, queries[own] - tile.start] = np.inf
            for column in (2 * number, 2 * number + 1):
                best = squares.argmin(axis=1)
                found[queries, column], distances[queries, column] = tile.start + best, squares[lines, best]
                squares[lines, best] = np.inf
        two = np.argpartition(distances, 1, axis=1)[:, :2]
        return np.take_along_axis(found, two, 1), np.take_along_axis(distances, two, 1)
