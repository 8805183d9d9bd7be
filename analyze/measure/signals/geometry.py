"""Metrics of where single rows lie."""

import numpy as np

from ....store import sample_rows
from ...blocks import centred, distinct_rows, spans, take
from ...nearest import find_neighbours
from ...wide_rows import is_wide, narrowed
from ..absent import Absent
from ..classifier import rows_through_head
from ..metric import metric
from ..summary import StepSummary

_NEIGHBOUR_ROWS = 5_000
_FEWEST_NEIGHBOUR_ROWS = 10
_FITTED_SHARE = 0.9


@metric("classifier", "classes", "rows", better="higher", most_rows=rows_through_head)
def margin(step: StepSummary) -> float:
    """The median distance to the nearest rival class's boundary, over the root of the total variance."""
    step.require_spread()
    margins = step.classifier.margins(*step.labelled_sample(rows_through_head(*step.head.weight.shape)))
    if not np.isfinite(median := np.median(margins)):
        raise Absent("the head gives its classes the same weights, so they have no boundary")
    return median / np.sqrt(step.moments.variance.sum())


@metric("rows", better="lower", most_rows=lambda outputs, units: _NEIGHBOUR_ROWS)
def intrinsic_dimension(step: StepSummary) -> float:
    """The dimension of the surface that the rows lie on, from each one's two nearest neighbours (TwoNN)."""
    step.require_spread()
    rows = take(step.rows, sample_rows(len(step.rows), _NEIGHBOUR_ROWS))
    if is_wide(rows.shape):
        searched = narrowed(rows)
    else:
        searched = rows = rows.compress(step.moments.variance > 0, axis=1)
    distinct = distinct_rows(searched)[0]
    if len(distinct) < _FEWEST_NEIGHBOUR_ROWS:
        raise Absent(f"fewer than {_FEWEST_NEIGHBOUR_ROWS} rows are distinct")
    rows, searched = take(rows, distinct), take(searched, distinct)
    nearest, second = _distances(rows, find_neighbours(centred(searched, searched.dtype), 2).indices).T
    # Facco et al. (2017): a line through the origin, without the largest ratios.
    log_ratios = np.sort(np.log(second / nearest))[: int(_FITTED_SHARE * len(rows))]
    if not log_ratios[-1] > 1e-9:
        raise Absent("the rows lie on a grid, where both neighbours are equally near")
    log_survival = -np.log1p(-np.arange(1, len(log_ratios) + 1) / len(rows))
    return (log_ratios @ log_survival) / (log_ratios @ log_ratios)


def _distances(rows: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """The nearer one first. Their ratio is close to 1, so they are measured again in double precision."""
    squares = np.empty(neighbours.shape)
    for span in spans(len(rows), 1 + 2**16 // rows.shape[1]):
        offsets = np.subtract(rows[neighbours[span]], rows[span, None], dtype=np.float64)
        squares[span] = np.vecdot(offsets, offsets)
    return np.sqrt(np.sort(squares, axis=1))
