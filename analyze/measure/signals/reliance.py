"""Single-direction reliance (Morcos et al., 2018)."""

from itertools import pairwise
from typing import Literal

import numpy as np

from ...blocks import spans
from ..classifier import Classifier
from ..metric import metric
from ..summary import StepSummary

ORDERS = 10
LEVELS = 20
_OUTPUTS_AT_A_TIME = 2**16
_MULTIPLICATIONS_AN_ORDER, _OUTPUTS_AN_ORDER = 2**33, 2**22


def _most_rows(outputs: int, units: int) -> int:
    return min(20_000, max(250, min(_MULTIPLICATIONS_AN_ORDER // units, _OUTPUTS_AN_ORDER) // max(outputs, 1)))


@metric("classifier", "classes", "rows", better="lower", most_rows=_most_rows)
def sdr(step: StepSummary) -> float:
    """Single-direction reliance: one minus the area under accuracy as units are zeroed in random order."""
    rows, labels = step.labelled_sample(_most_rows(*step.head.weight.shape))
    units = rows.shape[1]
    zeroed = np.unique(np.arange(LEVELS + 1) * units // LEVELS)
    generator = np.random.default_rng(0)  # every step gets the same orders, so that their noise is no trend
    orders = [generator.permutation(units) for _ in range(ORDERS)]
    groups = [[order[start:stop] for start, stop in pairwise(zeroed.tolist())] for order in orders]
    return 1 - np.trapezoid(
        _count_correct(step.classifier, rows, labels, groups) / (ORDERS * len(rows)), zeroed / units
    )


def _transposed(rows: np.ndarray) -> np.ndarray:
    """A few rows at a time, which stay in the cache."""
    columns = np.empty(rows.shape[::-1], rows.dtype)
    for span in spans(len(rows), 16 * (1 + 1_024 // rows.shape[1])):
        columns[:, span] = rows[span].T
    return columns


def _count_correct(
    classifier: Classifier, rows: np.ndarray, labels: np.ndarray, orders: list[list[np.ndarray]]
) -> np.ndarray:
    """The right answers, over all orders, with none of an order's groups of units zeroed, then one, and so on.

    Groups are put back one after another, so a whole curve costs one product with the head.
    """
    classes = len(classifier.weight)
    weights = np.ascontiguousarray(classifier.weight.T, np.result_type(rows, classifier.weight))
    correct = np.zeros(len(orders[0]) + 1)
    correct[-1] = len(orders) * np.count_nonzero(labels == classifier.bias.argmax())
    size = max(128 if classes < 2**16 else 16, _OUTPUTS_AT_A_TIME // classes)
    # NumPy reduces quickly only along a long axis, so that one lies together in memory.
    layout: Literal["F", "C"] = "F" if classes < size else "C"
    for start in range(0, len(rows), size):
        block, truth = _transposed(rows[start : start + size]), labels[start : start + size]
        rivals, added = (np.empty((len(truth), classes), weights.dtype, layout) for _ in range(2))
        places = np.ravel_multi_index((np.arange(len(truth)), truth), rivals.shape, order=layout)
        for groups in orders:
            # The label's own output is summed apart, so that one maximum says whether it wins.
            own, rivals[:] = classifier.bias[truth].astype(weights.dtype), classifier.bias
            rivals.ravel(layout)[places] = -np.inf
            for level, group in reversed(list(enumerate(groups))):
                rivals += np.matmul(block[group].T, weights[group], out=added)
                own += added.ravel(layout).take(places)
                best = rivals.max(axis=1)
                correct[level] += np.count_nonzero(own > best)
                if np.count_nonzero(tied := own == best):  # as with argmax, the first class wins
                    correct[level] += np.count_nonzero(truth[tied] < rivals[tied].argmax(axis=1))
    return correct
