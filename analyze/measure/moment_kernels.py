"""The compiled loops of the pass, apart so that small jobs need not import numba."""

import numpy as np

from ..compiled import kernel

_Five = tuple[float, float, float, float, float]
_ANY_ORDER = {"reassoc", "contract"}  # lets a sum use vector instructions, and keeps NaN and infinity


@kernel
def shifted_sums(block: np.ndarray, shift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's sum and sum of squares of `block - shift`, in float64, with no copy of the block."""
    sums, squares = np.zeros(len(shift)), np.zeros(len(shift))
    fours = len(block) - len(block) % 4
    for row in range(0, fours, 4):  # four rows at a time, since storing the sums takes longer than adding to them
        first, second, third, fourth = block[row], block[row + 1], block[row + 2], block[row + 3]
        for unit in range(len(shift)):
            origin = shift[unit]
            a, b, c, d = first[unit] - origin, second[unit] - origin, third[unit] - origin, fourth[unit] - origin
            sums[unit] += a + b + c + d
            squares[unit] += a * a + b * b + c * c + d * d
    for row in range(fours, len(block)):
        for unit in range(len(shift)):
            a = block[row, unit] - shift[unit]
            sums[unit] += a
            squares[unit] += a * a
    return sums, squares


@kernel(fastmath=_ANY_ORDER, inline="always")
def _add(sums: _Five, value: float, w: _Five) -> _Five:
    a, b, c, d, e = sums
    return a + value * w[0], b + value * w[1], c + value * w[2], d + value * w[3], e + value * w[4]


@kernel(fastmath=_ANY_ORDER)
def squared_outputs(block: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Each output's sum of squares over the rows, in float64, with no copy of the block.

    Four rows meet five outputs at a time, so that their twenty sums stay in registers.
    """
    padded = np.zeros((-(-len(weight) // 5) * 5, block.shape[1]))
    padded[: len(weight)] = weight
    squares, last = np.zeros(len(padded)), len(block) - 1
    for row in range(0, len(block), 4):
        first, second = block[row], block[min(row + 1, last)]
        third, fourth = block[min(row + 2, last)], block[min(row + 3, last)]
        for output in range(0, len(padded), 5):
            five = padded[output : output + 5]
            a = b = c = d = (0.0, 0.0, 0.0, 0.0, 0.0)
            for unit in range(block.shape[1]):
                w = five[0, unit], five[1, unit], five[2, unit], five[3, unit], five[4, unit]
                a, b = _add(a, first[unit], w), _add(b, second[unit], w)
                c, d = _add(c, third[unit], w), _add(d, fourth[unit], w)
            for i in range(5):
                beyond_first = b[i] ** 2 * (row + 1 <= last) + c[i] ** 2 * (row + 2 <= last)
                squares[output + i] += a[i] ** 2 + beyond_first + d[i] ** 2 * (row + 3 <= last)
    return squares[: len(weight)]
