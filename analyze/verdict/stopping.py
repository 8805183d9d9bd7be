"""Stopping a live run early, by the rule that names the best step."""

from __future__ import annotations

from ...common.errors import InputError
from ...store import Address, Run, open_run
from ..curves.series import Kind
from .api import Using, best_step
from .history import TrainingHistory


def should_stop(
    run: Address | Run, patience: int = 8, *, using: Using = "auto", objective: Kind = "loss", until: int | None = None
) -> bool:
    """Whether the best step lies `patience` or more recorded steps back, or the run has diverged.

    Call it after each capture, with the recorder's address. It reads the run as it is now, and only the new step's
    activations. Where nothing speaks for any step, it never stops a run that has not diverged.
    """
    if patience < 1:
        raise InputError(f"patience counts recorded steps and must be 1 or more, not {patience}.")
    run = run.refresh() if isinstance(run, Run) else open_run(run)
    history = TrainingHistory(run, until)
    steps = history.all_steps
    # Twice in a row, since a single bad step can be an overflow that training recovers from.
    if len(steps) > 1 and not steps[-2:].isin(history.steps).any():
        return True
    if len(steps) <= patience:
        return False
    verdict = best_step(run, using=using, objective=objective, until=until)
    return verdict.confidence != "none" and int((steps > verdict.step).sum()) >= patience
