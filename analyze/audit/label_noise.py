"""Which labels to flag. A hard sample also has a low margin, so the count comes from the easy ones."""

import numpy as np

from ...store import DamagedRunError, sample_rows
from ...store.tasks import task_of
from ..blocks import centred
from ..cache import cached
from ..nearest import nearest
from .scores import ScoredProbe

_MOST_ROWS, _MOST_VALUES, _MOST_UNITS = 10_000, 2**25, 2_048
_RIDGE = 0.1  # of the mean eigenvalue
_EASY_SHARE = 0.3
_NEIGHBOURS = 5
_FEWEST_ROWS = 20
# Of the labels that the network disputes: the share that noise explains, and the share that is then flagged. A weak
# network makes clean labels look a little noisy, and any network hides some of the noise that there is.
_EXPLAINED, _FLAGGED = (0, 0.15, 0.35, 1), (0, 0.05, 0.7, 1)
_MOST_HIDDEN = 1.6  # flags, as a multiple of the estimated number of wrong labels
# Errors that are normal, or even exponential, pass this multiple of their median in under 1% of rows.
_FAR_OFF = 7


def flag_suspects(scored: ScoredProbe, margins: np.ndarray) -> np.ndarray:
    """Whether each row's label is probably wrong, from its mean margin over the early steps."""
    known = margins[~np.isnan(margins)]
    if scored.task.predicts_tokens or not len(known):  # a text is its own label
        return np.zeros(len(margins), bool)
    if not scored.task.has_accuracy:
        return margins < min(_FAR_OFF * np.median(known), scored.least_margin)
    if (share := _wrong_share(scored)) is None:
        return margins < -abs(np.median(known)) / 2
    disputed = int(np.count_nonzero(known < 0))
    wrong = share * len(known)
    count = min(disputed * np.interp(wrong / max(disputed, 1), _EXPLAINED, _FLAGGED), _MOST_HIDDEN * wrong)
    flags = np.zeros(len(margins), bool)
    flags[np.argsort(margins, kind="stable")[: round(count)]] = True
    return flags


def _wrong_share(scored: ScoredProbe) -> float | None:
    """None where the probe has no classes, or no activations to judge them by."""
    run, probe = scored.run, scored.probe
    held = [step for step in run.steps_with(probe) if step <= scored.early_steps[-1] and run.is_finite(step, probe)]
    labels = run.labels(probe)
    classes = None if labels is None else task_of(run.probes[probe]).classes(labels)
    if classes is None or not held or len(labelled := np.flatnonzero(classes >= 0)) < _FEWEST_ROWS:
        return None
    # A network begins to move wrong rows towards their labels while it still improves, so this step is earlier yet.
    step = held[(len(held) - 1) // 2]
    activations = run.activations(step, probe)
    widest = max(activations.shape[1], len(np.unique(classes[labelled])))
    rows = labelled[sample_rows(len(labelled), min(_MOST_ROWS, max(_FEWEST_ROWS, _MOST_VALUES // widest)))]
    units = sample_rows(activations.shape[1], _MOST_UNITS)
    try:
        return cached(
            ("wrong share", activations.digest, run.labels_digest(probe)),
            lambda: wrong_share(activations[rows][:, units], classes[rows]),
        )
    except DamagedRunError:
        return None


def wrong_share(activations: np.ndarray, classes: np.ndarray) -> float:
    """The share of wrong labels among the rows whose class is plainest, judged without their own labels.

    A weak network is wrong about whole regions, whereas a wrong label stands alone. So a row does not count as wrong
    if several of its neighbours share its label.
    """
    numbers, classes = np.unique(classes, return_inverse=True)
    values = centred(activations)
    if len(numbers) < 2 or not values.any():
        return 0.0
    estimates = _left_out_estimates(values, classes)
    predicted = estimates.argmax(axis=1)
    lead = np.diff(np.partition(estimates, -2, axis=1)[:, -2:]).ravel()
    order = np.lexsort((-lead, predicted))
    place_in_class = np.arange(len(order)) - np.searchsorted(predicted[order], predicted[order])
    sizes = np.minimum(np.bincount(predicted, minlength=len(numbers)), np.bincount(classes))
    easy = order[place_in_class < _EASY_SHARE * sizes[predicted[order]]]
    if not len(wrong := easy[predicted[easy] != classes[easy]]):
        return 0.0
    values /= np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-30)
    around = classes[nearest(values[wrong], values, _NEIGHBOURS, own=wrong).indices]
    return np.count_nonzero((around == classes[wrong, None]).sum(axis=1) <= 1) / len(easy)


def _left_out_estimates(values: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Rows by classes: a ridge regression's output for each row, had it been fitted to all the others."""
    targets = np.zeros((len(classes), classes.max() + 1), np.float32)
    targets[np.arange(len(classes)), classes] = 1
    is_wide = values.shape[1] > len(values)  # the smaller of the two products gives the same fit
    products = (values @ values.T if is_wide else values.T @ values).astype(np.float64)
    products[np.diag_indices_from(products)] += _RIDGE * products.trace() / min(values.shape)
    inverse = np.linalg.inv(products).astype(np.float32)
    solved = inverse @ values if is_wide else values @ inverse
    leverage = (np.vecdot(solved, values) + 1 / len(values))[:, None]
    fitted = solved @ (values.T @ targets) + targets.mean(axis=0)
    return (fitted - leverage * targets) / np.maximum(1 - leverage, 1e-6)
