"""One epoch of UMAP's stochastic gradient descent."""

import numpy as np

from ..compiled import kernel

NEGATIVE_SAMPLES = 5
_DROPPED_BITS = 17  # a squared distance's other bits, its exponent and six of its mantissa, index the tables


def force_tables(a: float, b: float) -> tuple[np.ndarray, np.ndarray]:
    """Attraction and repulsion by squared distance, which spare the kernel a power for every pair."""
    bits = (np.arange(0x7F800000 >> _DROPPED_BITS, dtype=np.int32) << _DROPPED_BITS) + (1 << _DROPPED_BITS - 1)
    squared = bits.view(np.float32).astype(float).clip(1e-12, 1e12)
    similarity = 1 / (1 + a * squared**b)
    attraction, repulsion = -2 * a * b * squared ** (b - 1) * similarity, 2 * b * similarity / (0.001 + squared)
    return attraction.astype(np.float32), repulsion.astype(np.float32)


@kernel(error_model="numpy", fastmath=True)
def move(
    before: np.ndarray,
    after: np.ndarray,
    starts: np.ndarray,
    others: np.ndarray,
    weights: np.ndarray,
    attraction: np.ndarray,
    repulsion: np.ndarray,
    epoch: int,
    rate: float,
    seed: int,
    first: int,
    last: int,
) -> None:
    """Move these points from `before` to `after`. Each has three coordinates; a flat picture keeps one at zero.

    A point moves itself only, against the others' old positions and with random numbers of its own, so the result
    does not depend on how the points are shared between threads.
    """
    zero, limit, step = np.float32(0), np.float32(4), np.float32(rate)
    for point in range(first, last):
        x, y, z = before[point, 0], before[point, 1], before[point, 2]
        state = np.uint64(seed + epoch * len(before) + point) * np.uint64(0x9E3779B97F4A7C15)
        state ^= state >> np.uint64(29)
        for edge in range(starts[point], starts[point + 1]):
            # An edge of weight w comes up in a share w of the epochs.
            if int(weights[edge] * (epoch + 1)) == int(weights[edge] * epoch):
                continue
            other = others[edge]
            # Twice, for the edge's two directions: the original moves both ends each time.
            for _ in range(2):
                dx, dy, dz = x - before[other, 0], y - before[other, 1], z - before[other, 2]
                pull = step * attraction[np.float32(dx * dx + dy * dy + dz * dz).view(np.uint32) >> _DROPPED_BITS]
                x, y, z = x + pull * dx, y + pull * dy, z + pull * dz
            push_x = push_y = push_z = zero
            for _ in range(NEGATIVE_SAMPLES):
                state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
                stranger = ((state >> np.uint64(32)) * np.uint64(len(before))) >> np.uint64(32)
                if stranger == np.uint64(point):
                    continue
                dx, dy, dz = x - before[stranger, 0], y - before[stranger, 1], z - before[stranger, 2]
                push = repulsion[np.float32(dx * dx + dy * dy + dz * dz).view(np.uint32) >> _DROPPED_BITS]
                push_x += min(max(push * dx, -limit), limit)
                push_y += min(max(push * dy, -limit), limit)
                push_z += min(max(push * dz, -limit), limit)
            x, y, z = x + step * push_x, y + step * push_y, z + step * push_z
        after[point, 0], after[point, 1], after[point, 2] = x, y, z
