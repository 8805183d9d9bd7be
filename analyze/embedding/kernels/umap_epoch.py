"""One epoch of UMAP's descent: every edge pulls, a random sample of points pushes, and Adam takes the step."""

import math

import numpy as np

from ....common.threads import Spread, thread_count
from ...compiled import kernel
from .edges import Edges, follow
from .lanes import WIDTH, Axes, load, repeat, rough_power, squared_length, store

_NEGATIVE_SAMPLES = 5  # for each unit of an edge's weight in UMAP, which sets the repulsion's strength
_DRAWS = 64  # points from which that repulsion is estimated
_MEAN_DECAY, _SQUARE_DECAY = 0.5, 0.98
_POINTS_PER_THREAD = 4_000  # with fewer, waking a thread costs more than it saves


class Descent:
    """Moves `points` under the similarity 1 / (1 + a d^2b)."""

    def __init__(self, edges: Edges, points: np.ndarray, a: float, b: float) -> None:
        self.points, self._spare, self._epochs = points, np.empty_like(points), 0
        degrees = np.add.reduceat(edges.weights.reshape(-1, WIDTH), edges.starts[:-1] // WIDTH).ravel()
        # One mean square for all of a point's axes, so that a step does not depend on how the picture is turned.
        self._fixed = edges, degrees, a, b, tuple(np.zeros_like(points)), np.zeros_like(degrees)
        self._shares = edges.shares(min(thread_count(), max(1, len(degrees) // _POINTS_PER_THREAD)))

    def epoch(self, rate: float, seed: int, spread: Spread) -> None:
        self._epochs += 1
        rate *= math.sqrt(1 - _SQUARE_DECAY**self._epochs) / (1 - _MEAN_DECAY**self._epochs)
        points, moved = tuple(self.points), tuple(self._spare)
        spread(lambda blocks: _move(points, moved, *blocks, rate, seed, *self._fixed), self._shares)
        self.points, self._spare = self._spare, self.points


@kernel(error_model="numpy", fastmath=True)
def _move(
    points: Axes,
    moved: Axes,
    first_block: int,
    last_block: int,
    rate: float,
    seed: int,
    edges: Edges,
    degrees: np.ndarray,
    a: float,
    b: float,
    means: Axes,
    squares: np.ndarray,
) -> None:
    """No block reads what another writes, so the result is the same on any number of threads."""
    count = np.uint64(len(edges.numbers))
    for block in range(first_block, last_block):
        start = WIDTH * block
        here, own_degree = load(points, start), load(degrees, start)
        pull = push = 0 * here
        for edge in range(edges.starts[block], edges.starts[block + 1], WIDTH):
            there, weight = follow(edges, edge, points)
            offset = there - here
            squared = squared_length(offset) + 1e-12
            raised = a * rough_power(squared, b)
            pull += weight * raised / (squared * (1 + raised)) * offset
        state = np.uint64(seed + block) * np.uint64(0x9E3779B97F4A7C15)
        state ^= state >> np.uint64(29)
        for _ in range(_DRAWS):
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            stranger = ((state >> np.uint64(32)) * count) >> np.uint64(32)
            offset = here - repeat(points, stranger)
            squared = squared_length(offset) + 1e-12
            # Both ends' degrees count. With one's alone, clusters would propel themselves along a trajectory.
            degree = own_degree + repeat(degrees, stranger)
            push += degree / ((0.001 + squared) * (1 + a * rough_power(squared, b))) * offset
        force = 4 * pull + _NEGATIVE_SAMPLES / _DRAWS * push  # over b, which Adam would cancel
        mean = _MEAN_DECAY * load(means, start) + (1 - _MEAN_DECAY) * force
        square = _SQUARE_DECAY * load(squares, start) + (1 - _SQUARE_DECAY) * squared_length(force)
        store(means, start, mean)
        store(squares, start, square)
        store(moved, start, here + rate * rough_power(square + 1e-8, -0.5) * mean)
