"""The compiled loops of the pass, apart so that small jobs need not import numba."""

import numpy as np

from ..compiled import kernel

_Five = tuple[float, float, float, float, float]
_VECTOR = 8  # values in the widest register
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


def squared_outputs(block: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Each output's sum of squares over the rows, in float64, with no copy of the block."""
    outputs, units = weight.shape
    # Zero weights fill the last vector of units, which reads on into the next row. So the last rows go apart.
    padded = np.zeros((outputs + -outputs % 5, units + -units % _VECTOR))
    padded[:outputs, :units] = weight
    rows = max(0, block.size - -units % _VECTOR) // units // 4 * 4
    rest = block[rows:] @ weight.T
    return _squared_products(block.ravel(), rows, units, padded)[:outputs] + np.vecdot(rest.T, rest.T)


@kernel(fastmath=_ANY_ORDER)
def _squared_products(values: np.ndarray, rows: int, units: int, weight: np.ndarray) -> np.ndarray:
    """Four rows meet five outputs at a time, so that their twenty sums stay in registers."""
    squares = np.zeros(len(weight))
    for start in range(0, rows * units, 4 * units):
        first, second = values[start:], values[start + units :]
        third, fourth = values[start + 2 * units :], values[start + 3 * units :]
        for output in range(0, len(weight), 5):
            five = weight[output : output + 5]
            a = b = c = d = (0.0, 0.0, 0.0, 0.0, 0.0)
            for unit in range(weight.shape[1]):
                w = five[0, unit], five[1, unit], five[2, unit], five[3, unit], five[4, unit]
                a, b = _add(a, first[unit], w), _add(b, second[unit], w)
                c, d = _add(c, third[unit], w), _add(d, fourth[unit], w)
            for i in range(5):
                squares[output + i] += a[i] ** 2 + b[i] ** 2 + c[i] ** 2 + d[i] ** 2
    return squares
