"""Totally random trees (Geurts, Ernst and Wehenkel, 2006), then the principal axes of their leaves."""

import numpy as np

from ....common.threads import on_threads
from ...blocks import spans
from ..checks import whole_number
from ..geometry.eigen import largest_of_operator
from ..geometry.graph import sparse_rows
from ..job import Job, Layout
from ..registry import method

_DRAWS = 4  # columns that a node tries before it gives up on finding one that varies


@method("random-trees", "Random trees")
def random_trees(job: Job, *, trees: int = 200, depth: int = 5, fit_rows: int | None = None) -> Layout:
    """Brings together rows that random cuts seldom separate."""
    trees, depth = whole_number("trees", trees, 1, 2_000), whole_number("depth", depth, 1, 10)
    fitted = job.subsample("fit_rows", fit_rows, default=5_000, most=50_000)
    data = job.points.data
    sample = data[fitted]
    # Every draw belongs to a node, whatever the data, so a trajectory grows nearly the same forest at each step.
    random = job.random()
    draws = random.integers(data.shape[1], size=(trees, 2**depth, _DRAWS))
    cuts = random.random((trees, 2**depth), np.float32)
    varying = np.flatnonzero(np.ptp(sample, axis=0))
    draws = varying[np.searchsorted(varying, draws) % len(varying)]
    grown = on_threads(lambda span: _grow(sample, draws[span], cuts[span]), spans(trees, 10))
    columns, thresholds, leaves = map(np.concatenate, zip(*grown, strict=True))
    job.progress(0.5)

    first_leaves = 2**depth * np.arange(trees, dtype=np.int32)
    membership = sparse_rows(leaves.T + first_leaves, np.float32(1), trees * 2**depth)

    def times_scatter(vectors: np.ndarray) -> np.ndarray:
        scores = membership @ vectors.astype(np.float32)
        return membership.T @ (scores - scores.mean(axis=0))

    values, vectors = largest_of_operator(times_scatter, membership.shape[1], job.axes)

    def place(rows: slice) -> np.ndarray:
        found = leaves if len(sample) == len(data) else _descend(data[rows], columns, thresholds)
        return sparse_rows(found.T + first_leaves, 1.0, len(vectors)) @ vectors

    coords = np.concatenate(on_threads(place, spans(len(data), len(data) if len(sample) == len(data) else 500)))
    return Layout(coords - coords.mean(axis=0), values)


def _grow(sample: np.ndarray, draws: np.ndarray, cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each node's column and threshold, and each row's leaf. Node 1 is a root; i has children 2i and 2i + 1."""
    trees, width = cuts.shape
    roots = width * np.arange(trees)[:, None]
    row_starts = np.broadcast_to(sample.shape[1] * np.arange(len(sample)), (trees, len(sample))).ravel()
    columns, thresholds = np.zeros(cuts.size, int), np.zeros(cuts.size, np.float32)
    nodes = np.ones((trees, len(sample)), np.int32)
    for level in range(width.bit_length() - 1):
        slots = (roots + nodes).ravel()
        values = np.empty(nodes.size, np.float32)
        pending: slice | np.ndarray = slice(None)
        open_nodes = np.tile(np.arange(width) >> level == 1, trees)
        for draw in draws.reshape(-1, _DRAWS).T:
            columns[open_nodes] = draw[open_nodes]
            values[pending] = sample.ravel().take(row_starts[pending] + columns[slots[pending]])
            low, high = np.full((2, cuts.size), [[1e30], [-1e30]], np.float32)
            np.minimum.at(low, slots[pending], values[pending])
            np.maximum.at(high, slots[pending], values[pending])
            thresholds[open_nodes] = (low + cuts.ravel() * (high - low))[open_nodes]
            open_nodes &= low == high
            pending = np.flatnonzero(open_nodes[slots])
        nodes = 2 * nodes + (values > thresholds[slots]).reshape(nodes.shape)
    return columns.reshape(cuts.shape), thresholds.reshape(cuts.shape), nodes - width


def _descend(rows: np.ndarray, columns: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    trees, width = columns.shape
    roots, row_starts = width * np.arange(trees)[:, None], rows.shape[1] * np.arange(len(rows))
    nodes = np.ones((trees, len(rows)), np.int32)
    for _ in range(width.bit_length() - 1):
        slots = roots + nodes
        nodes = 2 * nodes + (rows.take(row_starts + columns.take(slots)) > thresholds.take(slots))
    return nodes - width
