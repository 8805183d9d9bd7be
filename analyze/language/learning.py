"""What a language model took from its training: the tokens that a step learned or forgot, and what it memorised."""

import numpy as np
import pandas as pd

from ...common.errors import InputError
from ...store import Address, Run, open_run
from ...store.tasks import LOSS, MARGIN, PREDICTION
from ..audit.columns import described
from ..audit.scores import held_out_probe, why_unscored
from .tokens import TokenProbe

_DIFFICULTY_GROUPS = 20


def token_changes(run: Run | Address, probe: str | None = None, *, step: int | None = None) -> pd.DataFrame:
    """A row for each token of the probe, from the one that a step learned most to the one that it forgot most.

    Args:
        run: A run, or its address.
        probe: By default a validation probe, else a test one, else the training probe.
        step: By default the last.

    Returns:
        A table of `token_id`, `token`, the `count` of places where it occurs, and its mean `loss_before` (at the step
        before) and `loss`. `change` is their difference, summed over those places. `example` is the place that changed
        most in that direction, `sample_id` its sequence, and `prediction` what the step says there.

    Example:
        >>> table = token_changes("lm.zarr", step=200)
        >>> table.attrs["earlier_step"], len(table)
        (100, 20)
        >>> table.tail(3)  # the most forgotten
    """
    run = open_run(run)
    tokens = TokenProbe(run, probe or held_out_probe(run))
    step = _later_step(tokens, step)
    earlier = tokens.steps[tokens.steps.index(step) - 1]
    before, scores = tokens.scores(earlier)[:, LOSS], tokens.scores(step)
    kinds, kind, counts = np.unique(tokens.labels, return_inverse=True, return_counts=True)
    moved = scores[:, LOSS] - before
    change = np.bincount(kind, moved)
    examples = np.lexsort((moved * np.sign(change)[kind], kind))[np.cumsum(counts) - 1]
    table = pd.DataFrame(
        {
            "token_id": kinds,
            "token": list(map(tokens.name_of, kinds.tolist())),
            "count": counts,
            "change": change,
            "loss_before": np.bincount(kind, before) / counts,
            "loss": np.bincount(kind, scores[:, LOSS]) / counts,
            "sample_id": tokens.sample_ids[examples],
            "example": list(map(tokens.in_context, examples.tolist())),
            "prediction": list(map(tokens.name_of, scores[examples, PREDICTION].astype(np.int64).tolist())),
        }
    )
    table = table.sort_values("change", kind="stable", ignore_index=True)
    return described(table, tokens.probe, step, tokens.notes, earlier_step=earlier)


def memorised_sequences(run: Run | Address, probe: str | None = None, *, step: int | None = None) -> pd.DataFrame:
    """A row for each training sequence, the most memorised first.

    Args:
        run: A run, or its address.
        probe: By default the training probe.
        step: By default the last.

    Returns:
        A table of `sample_id`, `tokens`, `loss`, `accuracy` and `text`. `memorisation` is how far the loss lies below
        `expected_loss`: that of held-out tokens which the first step found as hard as this sequence's. `recited` is the
        longest stretch of tokens that the model predicts without a miss.

    Example:
        >>> table = memorised_sequences("lm.zarr")
        >>> len(table), bool(table["memorisation"].is_monotonic_decreasing)
        (40, True)
    """
    tokens = TokenProbe(run, probe)
    step, first, notes = _later_step(tokens, step), tokens.steps[0], tokens.notes
    control, held_out = tokens, held_out_probe(tokens.run)
    if held_out != tokens.probe and not why_unscored(tokens.run, held_out):
        control = TokenProbe(tokens.run, held_out)
    if control is tokens or not {first, step} <= set(control.steps):
        control = tokens
        notes.append("There is no held-out probe to compare with, so the sequences are compared with each other.")
    start, end = control.scores(first)[:, LOSS], control.scores(step)[:, LOSS]
    groups = np.array_split(np.argsort(start), min(_DIFFICULTY_GROUPS, len(start)))
    at_first, at_step = ([losses[group].mean() for group in groups] for losses in (start, end))
    scores = tokens.scores(step)
    expected = tokens.by_sample(np.interp(tokens.scores(first)[:, LOSS], at_first, at_step))
    loss, right = tokens.by_sample(scores[:, LOSS]), scores[:, MARGIN] > 0
    sizes = np.bincount(tokens.sample_of_row)
    sequences = np.split(np.argsort(tokens.sample_of_row, kind="stable"), np.cumsum(sizes)[:-1])
    table = pd.DataFrame(
        {
            "sample_id": tokens.sample_ids[tokens.first_rows],
            "tokens": sizes,
            "memorisation": expected - loss,
            "loss": loss,
            "expected_loss": expected,
            "accuracy": tokens.by_sample(right.astype(np.float64)),
            "recited": [np.diff(np.flatnonzero(~np.pad(right[rows], 1))).max() - 1 for rows in sequences],
            "text": [tokens.text_of(rows).lstrip() for rows in sequences],
        }
    )
    table = table.sort_values("memorisation", ascending=False, kind="stable", ignore_index=True)
    return described(table, tokens.probe, step, notes, earlier_step=first)


def _later_step(tokens: TokenProbe, step: int | None) -> int:
    step = tokens.checked_step(tokens.steps[-1] if step is None else step)
    if step == tokens.steps[0]:
        raise InputError(f"Step {step} is the first of {tokens.run.name}, so there is no earlier one to compare with.")
    return step
