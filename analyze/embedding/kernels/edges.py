"""The symmetric neighbour graph, laid out so that sixteen points follow their edges at once."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ....common.threads import on_threads
from ...blocks import spans
from ...compiled import kernel
from .lanes import WIDTH, Axes, gather, load, prefetch
from .tree import nearby_together

_WINDOW = 2_048  # points that stay together for the cache's sake, while they are sorted by their number of edges
_ROWS_A_CALL = 50_000
_EDGES_AHEAD = 1_024


class Edges(NamedTuple):
    """Block b's edges are `starts[b] : starts[b + 1]`: its sixteen points' first edges, then their second, and so on.

    A point with fewer edges than another of its block has some of weight zero.
    """

    starts: np.ndarray
    others: np.ndarray
    weights: np.ndarray
    numbers: np.ndarray  # of each row's point. Neighbours get close numbers, so that they share the cache

    def points(self, coords: np.ndarray) -> np.ndarray:
        """From rows x axes to axes x points, in whole blocks."""
        points = np.zeros((coords.shape[1], WIDTH * (len(self.starts) - 1)), np.float32)
        points[:, self.numbers] = coords.T
        return points

    def coords(self, points: np.ndarray) -> np.ndarray:
        """The reverse of `points`, centred."""
        coords = points.T[self.numbers]
        return coords - coords.mean(axis=0, dtype=float).astype(np.float32)

    def shares(self, count: int) -> list[tuple[int, int]]:
        """Ranges of blocks with about equally many edges."""
        return list(pairwise(self.starts.searchsorted(np.linspace(0, self.starts[-1], count + 1)).tolist()))


@kernel(inline="always")
def follow(edges: Edges, edge: int, points: Axes) -> tuple[Any, Any]:
    """The far ends and the weights of the sixteen edges from `edge` on."""
    # While it gathers points, the processor no longer reads ahead by itself, and would spend half its time waiting.
    prefetch(edges.others, edge + _EDGES_AHEAD)
    prefetch(edges.weights, edge + _EDGES_AHEAD)
    return gather(points, edges.others, edge), load(edges.weights, edge)


def symmetric_edges(indices: np.ndarray, weights: np.ndarray, overlap: float, coords: np.ndarray) -> Edges:
    """Two rows that give each other the weights a and b get an edge of a + b - `overlap` a b.

    `coords` say roughly which rows are near each other.
    """
    count, indices = len(indices), np.ascontiguousarray(indices)
    order = nearby_together(np.ascontiguousarray(coords.T, np.float32))
    mutual = np.empty(indices.shape, np.bool_)
    on_threads(lambda span: _find_mutual(indices, order[span], mutual), spans(count, _WINDOW))
    degrees = np.full(count, indices.shape[1])
    for span in spans(count, _ROWS_A_CALL):
        degrees += np.bincount(indices[span][~mutual[span]], minlength=count)
    order = order[np.lexsort((-degrees[order], np.arange(count) // _WINDOW))]
    numbers = np.empty(count, np.uint32)
    numbers[order] = np.arange(count)
    starts = np.append(0, WIDTH * degrees[order[::WIDTH]].cumsum())
    edges = Edges(starts, np.zeros(starts[-1], np.uint32), np.zeros(starts[-1], np.float32), numbers)
    firsts = starts[numbers // WIDTH] + numbers % WIDTH
    free = firsts + WIDTH * indices.shape[1]
    for span in spans(count, _ROWS_A_CALL):
        _fill(indices, weights, mutual, overlap, order[span], firsts, free, edges)
    return edges


@kernel
def _rank(indices: np.ndarray, row: int, other: int) -> int:
    """The place of `other` among the neighbours of `row`, or -1. With no early exit, this is vectorised."""
    found = np.int32(0)
    for rank in range(indices.shape[1]):
        found = np.int32(found + (indices[row, rank] == np.int32(other)) * np.int32(rank + 1))
    return int(found) - 1


@kernel
def _find_mutual(indices: np.ndarray, rows: np.ndarray, mutual: np.ndarray) -> None:
    for row in rows:
        for rank in range(indices.shape[1]):
            mutual[row, rank] = _rank(indices, indices[row, rank], row) >= 0


@kernel
def _fill(
    indices: np.ndarray,
    weights: np.ndarray,
    mutual: np.ndarray,
    overlap: float,
    rows: np.ndarray,
    firsts: np.ndarray,
    free: np.ndarray,
    edges: Edges,
) -> None:
    """A row's own neighbours take its first places. Rows that it does not count as neighbours take its `free` ones."""
    for row in rows:
        for rank in range(indices.shape[1]):
            other, weight = indices[row, rank], weights[row, rank]
            if mutual[row, rank]:
                back = weights[other, _rank(indices, other, row)]
                weight += back - overlap * weight * back
            else:
                edges.others[free[other]], edges.weights[free[other]] = edges.numbers[row], weight
                free[other] += WIDTH
            edge = firsts[row] + WIDTH * rank
            edges.others[edge], edges.weights[edge] = edges.numbers[other], weight
