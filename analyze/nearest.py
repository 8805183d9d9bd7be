"""Nearest neighbours by matrix products: exact on small input, within nearby cells on large."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from ..common.threads import on_threads
from .blocks import spans

EXACT_ROWS = 12_000
_CANDIDATES = 8_192  # the most rows that each is compared with, above EXACT_ROWS
_FOUND_SHARE, _SAMPLED_ROWS = 0.98, 200
_FEWEST_CELLS, _MOST_CELLS, _SAMPLED_A_CELL = 4, 128, 32
_TILE_ROWS = 320
_BLOCK_VALUES = 1 << 20  # distances held at once by a thread: about what its cache keeps
_FAR = 1e30
_BLURRED = 1e-3  # of a row's squared length: single precision cannot give a shorter squared distance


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
        blurred = found.distances[:, 0] ** 2 < _BLURRED * np.vecdot(queries, queries)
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
    """Split the rows into k-means cells, and compare each row with its nearest cells, up to about `candidates` rows."""
    centres, sizes = _cells(data)
    closest = nearest(data, centres, _cells_needed(data, centres, sizes, count, candidates)).indices
    members = _rows_by_cell(closest[:, 0], len(centres))
    # A squared distance's bits, and below them its row. They sort as the distances do, and need no argsort.
    best = np.full((len(data), count), _keys(np.array(_FAR, np.float32), 0))

    def compare(askers: list[np.ndarray], cells: slice) -> None:
        for rows, others, centre in zip(askers[cells], members[cells], centres[cells], strict=True):
            for span in spans(len(rows) if len(others) else 0, 1 + _BLOCK_VALUES // (1 + len(others))):
                keys = np.hstack([best[rows[span]], _keys(_squared_apart(data, rows[span], others, centre), others)])
                keys.partition(count - 1)
                best[rows[span]] = keys[:, :count]

    for rank in closest.T:  # in one round, no two cells share a row
        on_threads(partial(compare, _rows_by_cell(rank, len(centres))), spans(len(centres), 16))
    best.sort()
    found = Neighbours(best.astype(np.int32), np.empty(best.shape, np.float32))
    for span in spans(len(data), 4_096):
        found.distances[span] = np.sqrt((best[span] >> 32).astype(np.int32).view(np.float32))
    if len(short := np.flatnonzero(found.distances[:, -1] ** 2 > _FAR / 2)):  # their cells were too small
        found.indices[short], found.distances[short] = nearest(data[short], data, count, own=short)
    return found


def _keys(squared: np.ndarray, rows: np.ndarray | int) -> np.ndarray:
    return np.left_shift(squared.astype(np.float32, copy=False).view(np.int32), 32, dtype=np.int64) | rows


def _squared_apart(data: np.ndarray, rows: np.ndarray, others: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """From some rows to others near `centre`, both in rising order. A row is far from itself."""
    queries, targets = data[rows] - centre, data[others] - centre
    sizes = np.vecdot(queries, queries)
    squared = queries @ targets.T
    squared *= -2
    squared += np.vecdot(targets, targets)
    squared += sizes[:, None]
    places = others.searchsorted(rows).clip(max=len(others) - 1)
    own = np.flatnonzero(others[places] == rows)
    squared[own, places[own]] = _FAR
    if squared.dtype == np.float32 and (blurred := squared.min(axis=1) <= _BLURRED * sizes).any():
        squared[blurred] = _squared_apart(data, rows[blurred], others, centre.astype(float))
    return squared if squared.dtype == np.float32 else squared.clip(min=1e-30)


def _rows_by_cell(cell_of: np.ndarray, cells: int) -> list[np.ndarray]:
    order = cell_of.astype(np.uint16).argsort(kind="stable")
    return np.split(order, np.bincount(cell_of, minlength=cells).cumsum()[:-1])


def _cells_needed(data: np.ndarray, centres: np.ndarray, sizes: np.ndarray, count: int, candidates: int) -> int:
    """How many cells hold enough of the true neighbours, for a sample of rows that is searched exactly."""
    sample = np.random.default_rng(1).permutation(len(data))[:_SAMPLED_ROWS]
    queries = -2 * data[sample]

    def closest_in(span: slice) -> np.ndarray:
        squared = queries @ data[span].T + np.vecdot(data[span], data[span]) + np.vecdot(queries, queries)[:, None] / 4
        keys = _keys(squared.clip(min=0), np.arange(span.start, span.stop))
        return np.partition(keys, min(count, keys.shape[1] - 1))[:, : count + 1].copy()

    true = np.sort(np.hstack(on_threads(closest_in, spans(len(data), 4_096))))[:, 1 : count + 1].astype(np.int32)
    cell_of = nearest(data[true.ravel()], centres, 1).indices.reshape(*true.shape, 1)
    asked = nearest(data[sample], centres, min(len(centres), _MOST_CELLS)).indices
    enough = 1 + np.searchsorted((cell_of == asked[:, None]).mean(axis=(0, 1)).cumsum(), _FOUND_SHARE)
    affordable = np.searchsorted(sizes[asked].mean(axis=0).cumsum(), candidates)
    return min(asked.shape[1], max(_FEWEST_CELLS, int(min(enough, affordable))))


def _cells(data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Their centres, and about how many rows each holds."""
    # With more cells, finding each row's would cost more than the search that follows.
    cells = 2 * math.isqrt(len(data))
    sample = data[np.random.default_rng(0).permutation(len(data))[: _SAMPLED_A_CELL * cells]]
    centres = sample[:cells]
    for _ in range(4):
        members = _rows_by_cell(nearest(sample, centres, 1).indices[:, 0], len(centres))
        # In many dimensions, a centre near the mean would take most rows. Its parts' centres share them out.
        parts = [part for rows in members for part in np.array_split(rows, 1 + len(rows) // (3 * _SAMPLED_A_CELL))]
        parts = [rows for rows in parts if len(rows)]
        centres = np.array([sample[rows].mean(axis=0) for rows in parts])
    return centres, np.array([len(rows) for rows in parts]) * len(data) / len(sample)
