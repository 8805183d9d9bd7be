"""t-SNE (van der Maaten and Hinton, 2008)."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from ....common.threads import kept_threads
from ...nearest import Neighbours
from ..checks import number, whole_number
from ..geometry.graph import calibrate
from ..geometry.principal import principal_scores
from ..job import MAX_ITERATIONS, MAX_NEIGHBOURS, Job, Layout
from ..registry import method

if TYPE_CHECKING:
    from ..kernels.edges import Edges

_EARLY_EXAGGERATION, _EARLY_ITERATIONS = 12.0, 250
_OPENING_ANGLE, _POINTS_FOR_FULL_ANGLE = 0.7, 2_000


@method("tsne", "t-SNE")
def tsne(job: Job, *, perplexity: float | None = None, iterations: int = 500) -> Layout:
    """Keeps each row's neighbours close; cluster sizes and gaps mean little."""
    others = len(job.points) - 1
    perplexity = min(30.0, max(1.0, others / 3)) if perplexity is None else perplexity
    most = min(others, MAX_NEIGHBOURS // 3)
    perplexity = number("perplexity", perplexity, 1, most, f" for {others + 1:,} distinct rows")
    job.parameters["perplexity"] = perplexity
    iterations = whole_number("iterations", iterations, 1, MAX_ITERATIONS)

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
    affinities = joint_probabilities(job.points.neighbours(min(others, int(3 * perplexity))), perplexity, start)
    return Layout(_descend(job, affinities, start, schedule))


def joint_probabilities(neighbours: Neighbours, perplexity: float, coords: np.ndarray) -> Edges:
    from ..kernels.edges import symmetric_edges

    def entropy(weights: np.ndarray, exponents: np.ndarray) -> np.ndarray:
        totals = weights.sum(axis=1)
        return np.log(totals) + np.vecdot(weights, exponents) / totals

    gaps = neighbours.distances**2
    gaps -= gaps[:, :1].copy()
    weights = calibrate(gaps, entropy, math.log(perplexity))
    weights /= 2 * len(weights) * weights.sum(axis=1, keepdims=True)
    return symmetric_edges(neighbours.indices, weights, 0.0, coords)


def _descend(job: Job, affinities: Edges, start: np.ndarray, schedule: list[float]) -> np.ndarray:
    """One iteration for each exaggeration."""
    from ..kernels.tsne_forces import advance
    from ..kernels.tsne_gradient import Gradient

    points = affinities.points(start)
    # Among few points the tree saves little time, and its errors would push whole clusters along from frame to frame.
    gradient_at = Gradient(affinities, points, _OPENING_ANGLE * min(1, len(start) / _POINTS_FOR_FULL_ANGLE))
    velocity, gains = np.zeros(points.size, np.float32), np.ones(points.size, np.float32)
    with kept_threads() as spread:
        for iteration, exaggeration in enumerate(schedule):
            gradient = gradient_at(exaggeration, spread)
            advance(points.ravel(), gradient.ravel(), velocity, gains, len(start) / exaggeration)
            job.progress(iteration / len(schedule))
    return affinities.coords(points)
