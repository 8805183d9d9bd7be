"""Metrics of the change since the run's previous step."""

import numpy as np

from ...blocks import take
from ...similarity.hsic import UNDEFINED, cka_of, representation
from ..absent import Absent
from ..classifier import Classifier, rows_through_head
from ..metric import metric
from ..summary import StepSummary


@metric("previous", scale_free=True)
def cka(step: StepSummary) -> float:
    """Debiased linear CKA with the previous step: 1 where the representation only turned or was rescaled."""
    own, previous_rows = representation(step.rows, narrow=True), step.previous_rows
    try:
        previous = representation(previous_rows, narrow=True)
    except Absent as reason:
        raise Absent(f"at the previous step, {reason}") from None
    if np.isnan(value := cka_of([own], [previous])[0, 0]):
        raise Absent(UNDEFINED)
    return value


@metric("previous", "classifier", better="lower", most_rows=rows_through_head, scale_free=True)
def prediction_changes(step: StepSummary) -> float:
    """The share of rows whose predicted class changed since the previous step."""
    (places, predicted), previous_head = step.predicted, step.previous_head
    try:
        previous = Classifier(previous_head)
    except Absent as reason:
        raise Absent(f"at the previous step, {reason}") from None
    return np.mean(predicted != previous.predict(take(step.previous_rows, places)))
