"""A stored head read as a classifier. Outputs are formed a block of rows at a time, however many classes there are."""

import numpy as np

from ...store import Head
from ...store.tasks import logit_blocks
from .absent import Absent

_MULTIPLICATIONS_A_STEP, _OUTPUTS_A_STEP = 2**36, 2**25


def rows_through_head(outputs: int, units: int) -> int:
    """How many rows are classified by a head of this shape."""
    return max(1_000, min(_MULTIPLICATIONS_A_STEP // units, _OUTPUTS_A_STEP) // max(outputs, 1))


def require_finite(head: Head) -> Head:
    if not (np.isfinite(head.weight).all() and np.isfinite(head.bias).all()):
        raise Absent("the head holds NaN or infinity, so training diverged")
    return head


class Classifier:
    def __init__(self, head: Head) -> None:
        weight, bias = require_finite(head)
        weight = weight.astype(np.result_type(weight, np.float32), copy=False)
        if len(weight) == 1:  # one logit decides between two classes
            weight, bias = np.concatenate([-weight, weight]) / 2, np.concatenate([-bias, bias]) / 2
        self.weight, self.bias = weight, bias

    def predict(self, rows: np.ndarray) -> np.ndarray:
        return np.concatenate([outputs.argmax(axis=1) for _, outputs in logit_blocks(rows, self.weight, self.bias)])

    def margins(self, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Each row's distance to the nearest boundary of its class: negative on the wrong side."""
        order = np.argsort(labels, kind="stable")  # so that a block meets few classes
        weight = self.weight - self.weight.mean(axis=0)  # a part that all classes share would only cancel
        norms = np.vecdot(weight, weight)
        margins = np.empty(len(rows))
        for span, outputs in logit_blocks(rows, self.weight, self.bias, order):
            own = np.arange(len(outputs)), labels[order[span]]
            classes, places = np.unique(own[1], return_inverse=True)
            apart = np.sqrt(np.maximum(norms[classes, None] + norms - 2 * (weight[classes] @ weight.T), 0))
            distances = np.subtract(outputs[own][:, None], outputs, out=outputs)
            distances /= apart[places]
            distances[own] = np.inf
            margins[order[span]] = np.fmin.reduce(distances, axis=1)  # identical classes have no boundary: 0 / 0
        return margins
