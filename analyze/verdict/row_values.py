"""A probe's loss or accuracy, sample by sample, from which ranges and ties are worked out."""

from __future__ import annotations

import numpy as np

from ...store import Run
from ...store.tasks import LOSS, PREDICTION, has_own_loss, logit_blocks, task_of
from ..curves.row_scores import has_scores, row_scores
from ..curves.series import Kind

_GROUPS = 100
# Scoring every token against a whole vocabulary would take minutes a step.
_MOST_MULTIPLICATIONS = 2**35


def row_values(
    run: Run, step: int, probe: str, kind: Kind, temperature: float = 1.0
) -> tuple[np.ndarray, np.ndarray] | None:
    """Each sample's total loss, or number of right answers, and its number of targets, in the order of sample ids.

    The tokens or pixels of one sample are summed, since they are not independent. None if the step cannot give them,
    or if they would not add up to the probe's own score.
    """
    record = run.probes[probe]
    task = task_of(record)
    if not record.labels or not (has_own_loss(record) if kind == "loss" else task.has_accuracy):
        return None
    if step not in run.steps or not has_scores(run, step, probe):
        return None
    labels = run.labels(probe)
    assert labels is not None
    weights, classes = task.known(labels), task.classes(labels)
    if run.row_scores(step, probe) is not None and temperature == 1 and (kind == "loss" or classes is not None):
        scores = row_scores(run, step, probe)
        assert scores is not None
        values = scores[:, LOSS] * weights if kind == "loss" else scores[:, PREDICTION] == classes
    elif (head := run.head(step)) and head.weight.size * len(labels) <= _MOST_MULTIPLICATIONS:
        score = task.losses if kind == "loss" else task.errors
        blocks = logit_blocks(run.activations(step, probe), *head)
        values = np.concatenate([score(logits / temperature, labels[span]) for span, logits in blocks])
        values = values * weights if kind == "loss" else weights - values
    else:
        return None
    samples = sample_numbers(run, probe)
    return np.bincount(samples, np.where(weights > 0, values, 0)), np.bincount(samples, weights)


def sample_numbers(run: Run, probe: str) -> np.ndarray:
    """Each row's sample, counted from 0 in the order of their ids."""
    return np.unique(run.sample_ids(probe), return_inverse=True)[1]


def in_groups(totals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Samples' totals and weights, summed in up to 100 groups that are the same at every step.

    That keeps the steps paired, and is small enough to cache.
    """
    groups = np.random.default_rng(0).permutation(len(totals)) % _GROUPS
    return np.array([np.bincount(groups, totals), np.bincount(groups, weights)])
