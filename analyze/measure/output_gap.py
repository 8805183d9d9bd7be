"""How far a layer's outputs are from those at a reference step."""

import numpy as np

from ..blocks import spans

_OUTPUTS_AT_A_TIME = 2_048


class OutputGap:
    """Works on `o - o* = (a - a*) w + a* (w - w*)`, in which nothing cancels as the two steps come together."""

    def __init__(self, weight: np.ndarray, reference_weight: np.ndarray) -> None:
        self._outputs, units = weight.shape
        pairs = ((weight[span], reference_weight[span]) for span in spans(len(weight), _OUTPUTS_AT_A_TIME))
        joined = (np.hstack([own, np.subtract(own, other, dtype=np.float64)]) for own, other in pairs)
        # With many outputs, only the weights' inner products are kept, and no output is ever formed.
        self._reduced = self._outputs > 2 * units
        self._matrix = sum(block.T @ block for block in joined) if self._reduced else np.concatenate([*joined]).T

    def sum_of_squares(self, rows: np.ndarray, reference_rows: np.ndarray) -> np.ndarray:
        """Summed over rows, and averaged over outputs."""
        joined = np.hstack([np.subtract(rows, reference_rows, dtype=np.float64), reference_rows])
        product = joined @ self._matrix
        return np.maximum(np.vdot(product, joined if self._reduced else product), 0) / self._outputs
