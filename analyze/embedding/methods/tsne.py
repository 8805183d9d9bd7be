"""t-SNE (van der Maaten and Hinton, 2008)."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from ....common.threads import Spread, kept_threads, thread_count
from ...blocks import spans
from ...nearest import Neighbours
from ..checks import number, whole_number
from ..geometry.graph import calibrated_weights, sparse_rows
from ..geometry.principal import principal_scores
from ..job import MAX_ITERATIONS, MAX_NEIGHBOURS, Job, Layout
from ..registry import method

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_EARLY_EXAGGERATION, _EARLY_ITERATIONS = 12.0, 250
_MOMENTUM, _LONGEST_STEP = 0.8, 5.0
_LEAF_POINTS, _OPENING_ANGLE, _ITERATIONS_PER_TREE = 20, 0.7, 5
_POINTS_FOR_FULL_ANGLE = 2_000


@method("tsne", "t-SNE")
def tsne(job: Job, *, perplexity: float | None = None, iterations: int = 500) -> Layout:
    """Keeps each row's neighbours close; cluster sizes and gaps mean little."""
    others = len(job.points) - 1
    perplexity = min(30.0, max(1.0, others / 3)) if perplexity is None else perplexity
    most = min(others, MAX_NEIGHBOURS // 3)
    perplexity = number("perplexity", perplexity, 1, most, f" for {others + 1:,} distinct rows")
    job.parameters["perplexity"] = perplexity
    iterations = whole_number("iterations", iterations, 1, MAX_ITERATIONS)
    affinities = joint_probabilities(job.points.neighbours(min(others, int(3 * perplexity))), perplexity)

    start = job.start()
    if start is None:
        start = principal_scores(job.points.data, job.dims)
        # The noise lets data of low rank unfold into the remaining axes.
        start = 1e-4 * start / start[:, 0].std() + job.random().normal(0, 1e-6, start.shape)
        schedule = [_EARLY_EXAGGERATION] * _EARLY_ITERATIONS + [1.0] * iterations
    else:
        # Fading exaggeration lets points cross to their new neighbours. A small change needs little, and little time.
        length = math.ceil(0.4 * iterations * math.sqrt(min(1, 2 * job.change)))
        schedule = [*np.geomspace(1 + 4 * job.change, 1, length).tolist(), *[1.0] * length]
    return Layout(_descend(job, affinities, start, schedule))


def joint_probabilities(neighbours: Neighbours, perplexity: float) -> csr_array:
    def entropy(weights: np.ndarray, exponents: np.ndarray) -> np.ndarray:
        totals = weights.sum(axis=1)
        return np.log(totals) + np.vecdot(weights, exponents) / totals

    squared = neighbours.distances**2
    weights = calibrated_weights(squared - squared[:, :1], entropy, math.log(perplexity))
    conditional = sparse_rows(neighbours.indices, weights / (2 * len(weights) * weights.sum(axis=1, keepdims=True)))
    return conditional + conditional.T


class Gradient:
    """A quarter of the gradient of t-SNE's loss at `points`, n x 3, which the caller moves in place."""

    def __init__(self, affinities: csr_array, points: np.ndarray, angle: float) -> None:
        from ..kernels import tsne_forces

        self._kernels, self._points, self._angle, self._calls = tsne_forces, points, angle, 0
        count = len(points)
        self._edges = affinities.indptr.astype(np.uint64), affinities.indices.astype(np.uint32), affinities.data
        self._leaves = 2 ** max(0, round(math.log2(count / _LEAF_POINTS)))
        self._order = np.arange(count, dtype=np.uint32)
        self._nodes = np.zeros((2 * self._leaves, tsne_forces.NODE_COLUMNS), np.float32)
        self._attraction, self._repulsion = np.empty((count, 3), np.float32), np.empty((count, 4), np.float32)
        row_spans = spans(count, -(-count // min(thread_count(), max(1, count // 1_000))))
        self._shares = [
            (rows, rows.start * self._leaves // count, rows.stop * self._leaves // count, np.empty((4, count), "f4"))
            for rows in row_spans
        ]

    def __call__(self, exaggeration: float, spread: Spread) -> np.ndarray:
        if self._calls % _ITERATIONS_PER_TREE == 0:  # an older tree is as accurate, only slower to walk
            self._kernels.split(self._points, self._order, np.empty(len(self._order), np.float32), self._leaves)
        self._calls += 1
        self._kernels.summarise(self._points, self._order, self._nodes)
        spread(self._add_forces, self._shares)
        normaliser = np.float32(max(self._repulsion[:, 3].sum(dtype=float), 1e-12))
        return exaggeration * self._attraction - self._repulsion[:, :3] / normaliser

    def _add_forces(self, share: tuple[slice, int, int, np.ndarray]) -> None:
        rows, first_leaf, last_leaf, scratch = share
        self._kernels.attract(self._points, *self._edges, rows.start, rows.stop, self._attraction)
        self._kernels.repel(
            self._points, self._order, self._nodes, first_leaf, last_leaf, self._angle, scratch, self._repulsion
        )


def _descend(job: Job, affinities: csr_array, start: np.ndarray, schedule: list[float]) -> np.ndarray:
    """Gradient descent with momentum and a gain for each coordinate: one iteration for each exaggeration."""
    points = np.zeros((len(start), 3), np.float32)
    points[:, : job.dims] = start
    # Among few points the tree saves little time, and its errors would push whole clusters along from frame to frame.
    gradient_at = Gradient(affinities, points, _OPENING_ANGLE * min(1, len(points) / _POINTS_FOR_FULL_ANGLE))
    velocity, gains = np.zeros_like(points), np.ones_like(points)
    with kept_threads() as spread:
        for iteration, exaggeration in enumerate(schedule):
            gradient = gradient_at(exaggeration, spread)
            gains = np.where(velocity * gradient < 0, gains + 0.2, 0.8 * gains + 0.01)
            velocity = _MOMENTUM * velocity - len(points) / exaggeration * gains * gradient
            np.clip(velocity, -_LONGEST_STEP, _LONGEST_STEP, out=velocity)
            points += velocity
            job.progress(iteration / len(schedule))
    coords = points[:, : job.dims]
    return coords - coords.mean(axis=0)
