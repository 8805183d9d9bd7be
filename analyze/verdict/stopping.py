"""Stopping a live run early, by the rule that names the best step."""

from __future__ import annotations

from ...common.errors import InputError
from ...store import Address, Run, open_run
from .api import judge
from .history import TrainingHistory
from .question import Objective, Question, Using


def should_stop(
    run: Address | Run,
    patience: int = 8,
    *,
    using: Using = "auto",
    objective: Objective = "loss",
    maximize: str | None = None,
    minimize: str | None = None,
    until: int | None = None,
) -> bool:
    """Whether the best step lies `patience` or more recorded steps back, or the run has diverged or collapsed.

    It reads the run as it is now, and only the new step's activations. Where nothing speaks for any step, it stops a
    run only once that has diverged, or has been collapsed for `patience` steps.

    Args:
        run: A run, or its address, such as a recorder's.
        patience: How many recorded steps may pass without a better one.
        using, objective, maximize, minimize, until: As for `best_step`.

    Example:
        >>> for epoch in range(1, 4):
        ...     train_one_epoch(model)
        ...     recorder.capture(epoch)
        ...     if should_stop(recorder.address, patience=8):
        ...         break
        >>> should_stop("run.zarr", patience=2), should_stop("run.zarr", patience=2, until=4)
        (True, False)
    """
    question = Question(using, objective, maximize=maximize, minimize=minimize)
    if patience < 1:
        raise InputError(f"patience counts recorded steps and must be 1 or more, not {patience}.")
    history = TrainingHistory(run.refresh() if isinstance(run, Run) else open_run(run), until)
    steps = history.all_steps
    # Twice in a row, since a single bad step can be an overflow that training recovers from.
    if len(steps) > 1 and not steps[-2:].isin(history.steps).any():
        return True
    if len(steps) <= patience:
        return False
    choice, state, since = judge(history, question)
    if choice.confidence == "none":
        return state == "collapsed" and int((steps >= since).sum()) >= patience
    return int((steps > choice.step).sum()) >= patience
