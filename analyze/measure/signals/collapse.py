"""Neural collapse (Papyan, Han and Donoho, 2020), over the classes that occur and the rows that have a label."""

from itertools import combinations_with_replacement

import numpy as np

from ....store import Head
from ...blocks import spans, take
from ...nearest import as_queries, as_targets
from ..absent import Absent
from ..classifier import Classifier, rows_through_head
from ..metric import metric
from ..summary import StepSummary

_CLASSES_AT_A_TIME = 512
_CLOSE = 1e-3  # a squared distance, as a share of the squared lengths


def _class_offsets(step: StepSummary) -> np.ndarray:
    step.require_spread()
    means = step.class_moments.means
    return means - means.mean(axis=0)


def _require_classmates(step: StepSummary) -> None:
    if step.class_moments.counts.max() < 2:
        raise Absent("no class has two rows")


@metric("within_classes", better="lower")
def nc1(step: StepSummary) -> float:
    """Variability collapse: the covariance within classes, measured against that between them."""
    _require_classmates(step)
    return np.sum(step.within_class_variances / step.class_axes[0]) / len(step.class_numbers)


@metric("class_moments", better="lower", scale_free=True)
def nc2(step: StepSummary) -> float:
    """How far the class means are from equal lengths and equal angles (a regular simplex)."""
    # The simplex's Gram matrix has equal eigenvalues, and the eigenvectors of any centred Gram matrix.
    values, dimensions = step.class_axes[0], len(step.class_numbers) - 1
    scaled = np.pad(values / np.linalg.norm(values), (0, dimensions - len(values)))
    return float(np.linalg.norm(scaled - dimensions**-0.5))


@metric("class_moments", "classifier", better="lower", scale_free=True)
def nc3(step: StepSummary) -> float:
    """Self-duality: the squared distance between the head and the centred class means, both scaled to norm 1."""
    offsets, weight = _class_offsets(step), step.classifier.weight[step.class_numbers].astype(np.float64)
    if not weight.any():
        raise Absent("the head's weights are all zero")
    return np.sum((weight / np.linalg.norm(weight) - offsets / np.linalg.norm(offsets)) ** 2)


@metric("class_moments", "classifier", "rows", better="lower", most_rows=rows_through_head, scale_free=True)
def nc4(step: StepSummary) -> float:
    """The share of rows at which the head and the nearest class mean disagree."""
    offsets, (places, predicted) = _class_offsets(step), step.predicted
    labelled = step.labels[places] >= 0
    if not labelled.any():
        raise Absent("no row of the sample has a label")
    dtype, centre = step.rows.dtype, step.class_moments.means.mean(axis=0)
    nearest_mean = Classifier(Head(offsets.astype(dtype), (-np.vecdot(offsets, offsets) / 2).astype(dtype)))
    nearest = nearest_mean.predict(take(step.rows, places[labelled]) - centre.astype(dtype))
    return np.mean(step.class_numbers[nearest] != predicted[labelled])


@metric("class_moments", better="lower", scale_free=True)
def cdnv(step: StepSummary) -> float:
    """Class-distance normalised variance: two classes' mean variance over their squared distance, averaged."""
    _require_classmates(step)
    offsets, variances = _class_offsets(step), step.class_moments.variances
    size = np.vecdot(offsets, offsets).max() or 1
    offsets, variances = offsets / np.sqrt(size), variances / size
    norms, single = np.vecdot(offsets, offsets), offsets.astype(np.float32)
    queries, targets = as_queries(single), as_targets(single)

    def closeness(down: slice, across: slice) -> np.ndarray:
        """One over each pair's squared distance. Single precision serves where no pair is close."""
        if down != across:
            distances = queries[down] @ targets[across].T
            if distances.min() > _CLOSE * (norms[down].max() + norms[across].max()):
                return np.reciprocal(distances, out=distances)
        sizes = norms[down, None] + norms[across]
        distances = sizes - 2 * (offsets[down] @ offsets[across].T)
        if down == across:
            distances[np.tri(len(distances), dtype=bool)] = np.inf  # each pair is met once
        if (distances <= 1e-13 * sizes).any():
            raise Absent("two classes have the same mean")
        return np.reciprocal(distances, out=distances)

    total = 0.0
    for down, across in combinations_with_replacement(spans(len(offsets), _CLASSES_AT_A_TIME), 2):
        tile = closeness(down, across)
        ones = np.ones(_CLASSES_AT_A_TIME, tile.dtype)
        total += variances[down] @ (tile @ ones[: tile.shape[1]]) + (ones[: len(tile)] @ tile) @ variances[across]
    return total / (len(offsets) * (len(offsets) - 1))
