"""Keeps the tree and the buffers that t-SNE's kernels need, and shares their work among threads."""

import math

import numpy as np

from ....common.threads import Spread, thread_count
from . import tsne_forces
from .edges import Edges
from .lanes import WIDTH
from .tree import Shape, split

_BRANCH_LEAVES = 12
_WORK_FOR_A_TREE = 1_000  # about what building one costs, in bodies that act on each leaf
_POINTS_PER_THREAD = 1_500  # with fewer, waking a thread costs more than it saves


class Gradient:
    """A quarter of the gradient of t-SNE's loss at `points`, which the caller moves in place."""

    def __init__(self, affinities: Edges, points: np.ndarray, angle: float) -> None:
        self._affinities, self._points, self._angle = affinities, points, angle
        self._fresh_work, self._waste = 0.0, math.inf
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
        self._tried = branches[:: max(8, math.isqrt(2 * len(branches)))].copy()
        self._tried_leaves = int(shape.leaves[self._tried].sum())
        self._shares = [
            (blocks, own, np.empty((2, nodes + padded), np.uint32))
            for blocks, own in zip(affinities.shares(threads), np.array_split(branches, threads), strict=True)
        ]

    def __call__(self, exaggeration: float, spread: Spread) -> np.ndarray:
        # An old tree is as accurate as a new one, but can be thousands of times slower to walk.
        self._waste += max(0, self._summarise_and_try() - self._fresh_work)
        if self._waste > _WORK_FOR_A_TREE:
            split(self._points, self._order, self._shape)
            self._fresh_work, self._waste = self._summarise_and_try(), 0
        spread(self._add_forces, self._shares)
        tsne_forces.combine(self._forces, exaggeration, self._repulsion, self._totals, self._order)
        return self._gradient

    def _summarise_and_try(self) -> float:
        """Brings the nodes up to date, and finds the work for a leaf on a few branches."""
        tsne_forces.summarise(self._axes, self._order, self._shape, self._bodies)
        return self._repel(self._tried, self._shares[0][2]) / self._tried_leaves

    def _repel(self, branches: np.ndarray, scratch: np.ndarray) -> int:
        arguments = self._bodies, self._shape, branches, self._angle, scratch, self._repulsion, self._totals
        return tsne_forces.repel(*arguments)

    def _add_forces(self, share: tuple[tuple[int, int], np.ndarray, np.ndarray]) -> None:
        blocks, branches, scratch = share
        tsne_forces.attract(self._axes, self._affinities, *blocks, self._forces)
        self._repel(branches, scratch)
