"""Nearest neighbours by matrix products: exact on small input, within nearby cells on large."""

from typing import NamedTuple

import numpy as np

from ..common.threads import on_threads
from .blocks import spans

EXACT_ROWS = 12_000
_CANDIDATES = 8_192  # rows that each cell is compared with, above EXACT_ROWS
_CELL_ROWS, _TILE_ROWS = 192, 320
_BLOCK_VALUES = 1 << 20  # distances held at once by a thread: about what its cache keeps
_FAR = 1e30


class Neighbours(NamedTuple):
    """Each row's nearest other rows, nearest first."""

    indices: np.ndarray
    distances: np.ndarray


def as_queries(rows: np.ndarray) -> np.ndarray:
    """`as_queries(a) @ as_targets(b).T` is the matrix of squared distances, in one pass over it."""
    norms = np.vecdot(rows, rows)
    return np.column_stack([rows, np.ones_like(norms), norms])


def as_targets(rows: np.ndarray) -> np.ndarray:
    norms = np.vecdot(rows, rows)
    return np.column_stack([-2 * rows, norms, np.ones_like(norms)])


def nearest(queries: np.ndarray, targets: np.ndarray, count: int, own: np.ndarray | None = None) -> Neighbours:
    """The `count` rows of `targets` nearest to each query. `own` is each query's place among them, to skip."""
    # The smallest values of a row lie in the groups with the smallest minima, and minima are cheap to take.
    group = max(1, int((len(targets) / (2 * count)) ** 0.5))
    padding = np.zeros((-len(targets) % group, targets.shape[1] + 2), targets.dtype)
    padding[:, -2] = _FAR
    lifted = np.concatenate([as_targets(targets), padding])
    groups = len(lifted) // group

    def search(span: slice) -> Neighbours:
        block = as_queries(queries[span])
        squared = block @ lifted.T
        rows = np.arange(len(block))
        if own is not None:
            squared[rows, own[span]] = _FAR
        best_groups = _smallest(squared.reshape(len(block), group, groups).min(axis=1), count)
        columns = (best_groups[:, None, :] + groups * np.arange(group)[:, None]).reshape(len(block), -1)
        return _closest(columns, squared.ravel().take(columns + len(lifted) * rows[:, None]), count)

    # Wide rows need tall blocks to keep the product efficient.
    block_rows = max(min(128, lifted.shape[1]), _BLOCK_VALUES // max(lifted.shape))
    parts = on_threads(search, spans(len(queries), block_rows))
    return _sharpened(Neighbours(*map(np.concatenate, zip(*parts, strict=True))), queries, targets, own)


def _sharpened(found: Neighbours, queries: np.ndarray, targets: np.ndarray, own: np.ndarray | None) -> Neighbours:
    """Far from the origin, the distances inside a tight cluster cancel to noise in single precision."""
    if queries.dtype == np.float32:
        count = found.indices.shape[1]
        blurred = found.distances[:, 0] ** 2 < 1e-3 * np.vecdot(queries, queries)
        if blurred.any():
            found.indices[blurred], found.distances[blurred] = nearest(
                queries[blurred].astype(float), targets.astype(float), count, None if own is None else own[blurred]
            )
    return found


def _closest(candidates: np.ndarray, squared: np.ndarray, count: int) -> Neighbours:
    chosen = _smallest(squared, count)
    chosen = np.take_along_axis(chosen, np.take_along_axis(squared, chosen, 1).argsort(axis=1), 1)
    distances = np.sqrt(np.take_along_axis(squared, chosen, 1).clip(min=1e-30))
    return Neighbours(np.take_along_axis(candidates, chosen, 1).astype(np.int32), distances.astype(np.float32))


def _smallest(values: np.ndarray, count: int) -> np.ndarray:
    return np.argpartition(values, count - 1, axis=1)[:, :count]


def find_neighbours(data: np.ndarray, count: int) -> Neighbours:
    """The `count` nearest other rows of each row. It takes no seed, so every method can share the result."""
    if 4 * count * _TILE_ROWS <= len(data) <= EXACT_ROWS:
        return _search_tiles(data, count)
    if len(data) <= EXACT_ROWS:
        return nearest(data, data, count, own=np.arange(len(data)))
    return search_cells(data, count, max(_CANDIDATES, 8 * count))


def _search_tiles(data: np.ndarray, count: int) -> Neighbours:
    """Few neighbours in half the products: they lie in a row's nearest tiles, and each pair of tiles meets once."""
    queries, targets, every = as_queries(data), as_targets(data), np.arange(len(data))
    tiles = spans(len(data), _TILE_ROWS)
    least = np.empty((len(tiles), len(data)), data.dtype)

    def compare(first: int) -> None:
        for second in range(first, len(tiles)):
            squared = queries[tiles[first]] @ targets[tiles[second]].T
            if first == second:
                np.fill_diagonal(squared, _FAR)
            least[second, tiles[first]], least[first, tiles[second]] = squared.min(axis=1), squared.min(axis=0)

    on_threads(compare, range(len(tiles)))
    nearest_tiles = _smallest(least.T, count)
    indices, values = np.empty((len(data), count, count), np.int32), np.empty((len(data), count, count))
    for number, tile in enumerate(tiles):
        rows, slots = np.nonzero(nearest_tiles == number)
        squared = np.where(rows[:, None] == every[tile], _FAR, queries[rows] @ targets[tile].T)
        for rank in range(count):
            best = np.arange(len(rows)), squared.argmin(axis=1)
            indices[rows, slots, rank], values[rows, slots, rank] = tile.start + best[1], squared[best]
            squared[best] = _FAR
    return _sharpened(_closest(indices.reshape(len(data), -1), values.reshape(len(data), -1), count), data, data, every)


def search_cells(data: np.ndarray, count: int, candidates: int) -> Neighbours:
    """Split the rows into k-means cells, and compare each cell with the `candidates` rows most likely near it."""
    centres = _cell_centres(data)
    closest = nearest(data, centres, min(16, len(centres))).indices
    sizes = np.bincount(closest[:, 0], minlength=len(centres))
    members = np.split(np.argsort(closest[:, 0], kind="stable"), np.cumsum(sizes)[:-1])
    found = Neighbours(np.empty((len(data), count), np.int32), np.empty((len(data), count), np.float32))

    def search(cell: int) -> None:
        rows = members[cell]
        # Each row votes for the cells nearest to it. Distance between centres orders the cells with no vote.
        weights = np.resize(1 / np.arange(1, closest.shape[1] + 1), closest[rows].size)
        votes = np.bincount(closest[rows].ravel(), weights, len(centres))
        votes[cell] = np.inf
        offsets = centres - centres[cell]
        order = np.lexsort((np.vecdot(offsets, offsets), -votes))
        enough = np.searchsorted(np.cumsum(sizes[order]), candidates) + 1
        pool = np.concatenate([members[other] for other in order[:enough]])
        near = data[pool]
        near -= centres[cell]
        indices, found.distances[rows] = nearest(near[: len(rows)], near, count, own=np.arange(len(rows)))
        found.indices[rows] = pool[indices]

    on_threads(search, np.flatnonzero(sizes).tolist())
    return found


def _cell_centres(data: np.ndarray) -> np.ndarray:
    from scipy.sparse import csr_array

    # Past 2,048 cells, finding each row's cell would cost more than the search that follows.
    cells = min(max(2, len(data) // _CELL_ROWS), 2_048)
    sample = data[np.random.default_rng(0).permutation(len(data))[: 48 * cells]]
    centres = sample[:cells]
    for _ in range(5):
        cell_of = nearest(sample, centres, 1).indices[:, 0]
        membership = csr_array((np.ones(len(sample), data.dtype), (cell_of, np.arange(len(sample)))))
        sizes = membership.sum(axis=1)
        centres = (membership @ sample)[sizes > 0] / sizes[sizes > 0, None]
    return centres
