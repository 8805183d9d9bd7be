"""The compiled loop behind `Moments`, apart so that small jobs need not import numba."""

import numpy as np

from .compiled import kernel


@kernel
def shifted_sums(block: np.ndarray, shift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's sum and sum of squares of `block - shift`, in float64, with no copy of the block."""
    sums, squares = np.zeros(len(shift)), np.zeros(len(shift))
    for row in range(block.shape[0]):
        for unit in range(block.shape[1]):
            difference = block[row, unit] - shift[unit]
            sums[unit] += difference
            squares[unit] += difference * difference
    return sums, squares
