"""From activations and a head to the model's outputs."""

from collections.abc import Iterator
from typing import Any

import numpy as np

_VALUES_AT_A_TIME = 2**22


def logit_blocks(
    activations: Any, weight: np.ndarray, bias: np.ndarray | float = 0.0, rows: np.ndarray | None = None
) -> Iterator[tuple[slice, np.ndarray]]:
    """The head's outputs, a block of rows at a time, so that no matrix of all rows by all classes is built.

    `activations` is rows by units, and may be lazy. `weight` is outputs by units. `rows` chooses some rows, and
    each slice then counts within it. Blocks are float32 or wider, and the caller may change them.

        for span, logits in logit_blocks(run.activations(step), *run.head(step)):
            losses[span] = task.losses(logits, labels[span])
    """
    precision = np.result_type(activations.dtype, weight.dtype, np.float32)
    matrix = weight.T.astype(precision, copy=False)
    count, size = activations.shape[0] if rows is None else len(rows), max(1, _VALUES_AT_A_TIME // max(weight.shape))
    # A lazy array is read in larger pieces than a vocabulary's blocks, or each chunk would be read many times.
    piece_size = size * max(1, _VALUES_AT_A_TIME // weight.shape[1] // size)
    for first in range(0, count, piece_size):
        wanted = slice(first, first + piece_size)
        piece = activations[wanted if rows is None else rows[wanted]].astype(precision, copy=False)
        for start in range(0, len(piece), size):
            with np.errstate(all="ignore"):  # a diverged step gives NaN
                logits = piece[start : start + size] @ matrix
                logits += bias
            yield slice(first + start, first + start + len(logits)), logits
