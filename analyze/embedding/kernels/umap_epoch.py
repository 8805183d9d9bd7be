"""One epoch of UMAP's stochastic gradient descent."""

import numpy as np

from ...compiled import kernel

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
    points: np.ndarray,
    starts: np.ndarray,
    others: np.ndarray,
    weights: np.ndarray,
    attraction: np.ndarray,
    repulsion: np.ndarray,
    epoch: int,
    rate: float,
    seed: int,
) -> None:
    """Move `points` in place. Each has three coordinates; a flat picture keeps one at zero.

    Every force acts equally and oppositely on both its ends, which is why this runs on one thread. With one-sided
    forces, clusters propel themselves, and over a trajectory they wander although the data stands still.
    """
    zero, limit, step, half_step = np.float32(0), np.float32(4), np.float32(rate), np.float32(rate / 2)
    state = np.uint64(seed + epoch) * np.uint64(0x9E3779B97F4A7C15)
    state ^= state >> np.uint64(29)
    for point in range(len(points)):
        x, y, z = points[point, 0], points[point, 1], points[point, 2]
        for edge in range(starts[point], starts[point + 1]):
            # An edge of weight w comes up in a share w of the epochs.
            if int(weights[edge] * (epoch + 1)) == int(weights[edge] * epoch):
                continue
            other = others[edge]
            dx, dy, dz = x - points[other, 0], y - points[other, 1], z - points[other, 2]
            pull = step * attraction[np.float32(dx * dx + dy * dy + dz * dz).view(np.uint32) >> _DROPPED_BITS]
            x, y, z = x + pull * dx, y + pull * dy, z + pull * dz
            points[other, 0] -= pull * dx
            points[other, 1] -= pull * dy
            points[other, 2] -= pull * dz
            push_x = push_y = push_z = zero
            for _ in range(NEGATIVE_SAMPLES):
                state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
                stranger = ((state >> np.uint64(32)) * np.uint64(len(points))) >> np.uint64(32)
                if stranger == np.uint64(point):
                    continue
                dx, dy, dz = x - points[stranger, 0], y - points[stranger, 1], z - points[stranger, 2]
                push = repulsion[np.float32(dx * dx + dy * dy + dz * dz).view(np.uint32) >> _DROPPED_BITS]
                dx = half_step * min(max(push * dx, -limit), limit)
                dy = half_step * min(max(push * dy, -limit), limit)
                dz = half_step * min(max(push * dz, -limit), limit)
                push_x, push_y, push_z = push_x + dx, push_y + dy, push_z + dz
                points[stranger, 0] -= dx
                points[stranger, 1] -= dy
                points[stranger, 2] -= dz
            x, y, z = x + push_x, y + push_y, z + push_z
        points[point, 0], points[point, 1], points[point, 2] = x, y, z
