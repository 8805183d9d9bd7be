"""Keeps the tree and the buffers that t-SNE's kernels need, and shares their work among threads."""

import numpy as np

from ....common.threads import Spread, thread_count
from . import tsne_forces
from .edges import Edges
from .lanes import WIDTH
from .tree import Shape, split

_BRANCH_LEAVES, _ITERATIONS_PER_TREE = 12, 8
_POINTS_PER_THREAD = 1_500  # with fewer, waking a thread costs more than it saves


class Gradient:
    """A quarter of the gradient of t-SNE's loss at `points`, which the caller moves in place."""

    def __init__(self, affinities: Edges, points: np.ndarray, angle: float) -> None:
        self._affinities, self._points, self._angle, self._calls = affinities, points, angle, 0
        count, (axes, padded) = len(affinities.numbers), points.shape
        self._shape = shape = Shape.for_points(count)
        self._order = np.arange(count, dtype=np.uint32)
        nodes = len(shape.leaves)
        node_masses = np.minimum(WIDTH * shape.leaves, count - WIDTH * shape.first_leaf)
        self._bodies = tsne_forces.Bodies(
            tuple(np.zeros((axes, nodes + padded), np.float32)),
            np.append(node_masses, np.arange(padded) < count).astype(np.float32),
            tuple(np.zeros((axes, nodes), np.float32)),
            tuple(np.zeros((axes, nodes), np.float32)),
            np.zeros(nodes, np.float32),
        )
        self._gradient, self._totals = np.zeros_like(points), np.zeros(padded, np.float32)
        self._axes, self._forces, self._repulsion = tuple(points), tuple(self._gradient), tuple(np.zeros_like(points))
        threads, branches = min(thread_count(), max(1, count // _POINTS_PER_THREAD)), shape.branches(_BRANCH_LEAVES)
        self._shares = [
            (blocks, own, np.empty((2, nodes + padded), np.uint32))
            for blocks, own in zip(affinities.shares(threads), np.array_split(branches, threads), strict=True)
        ]

    def __call__(self, exaggeration: float, spread: Spread) -> np.ndarray:
        if self._calls % _ITERATIONS_PER_TREE == 0:  # an older tree is as accurate, only slower to walk
            split(self._points, self._order, self._shape)
        self._calls += 1
        tsne_forces.summarise(self._axes, self._order, self._shape, self._bodies)
        spread(self._add_forces, self._shares)
        tsne_forces.combine(self._forces, exaggeration, self._repulsion, self._totals, self._order)
        return self._gradient

    def _add_forces(self, share: tuple[tuple[int, int], np.ndarray, np.ndarray]) -> None:
        blocks, branches, scratch = share
        tsne_forces.attract(self._axes, self._affinities, *blocks, self._forces)
        tsne_forces.repel(self._bodies, self._shape, branches, self._angle, scratch, self._repulsion, self._totals)
