"""Choosing a step from training data alone, with the best evidence that the run holds."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from ...store.tasks import LOSS, task_of
from ..curves.series import Kind, series_named
from ..curves.turning import best_of, smooth
from .choice import LOSS_TOLERANCE, Choice, Confidence, is_late, no_choice, only_guessing, span_of, trend_of
from .encoders import from_encoder, is_encoder
from .held_out import judged
from .history import TrainingHistory
from .leave_one_out import LeaveOneOut
from .signals import from_signal

_FEWEST_STEPS, _FEWEST_ROWS = 3, 10
# These were set on the design runs of benchmarks/verdict. The truly best step is nearly always one whose estimate
# lies this close to the best estimate:
_LOSS_RANGE, _ACCURACY_RANGE = 0.09, 0.015
# What the hopeful or the wary estimate may lose at the chosen step, for high and for medium confidence.
_HIGH, _MEDIUM = 0.005, 0.025
# Where the rows' total loss is less than that of guessing at this many, a few rows decide it.
_FEW_MISTAKES = 50
_LARGEST_MEASURED = 60_000
# A language model's gap between held-out and training loss grows by this multiple of the variance of its tokens' gains.
_GAP_PER_VARIANCE = 0.8
_HOLD_OUT = "For a surer answer, hold out a few hundred rows as a validation probe."


def from_training(history: TrainingHistory, kind: Kind, use_perturbed: bool = True) -> Choice:
    probe = history.training_probe
    if not probe:
        return no_choice(history, "the run has no training probe and no validation score", _HOLD_OUT)
    if history.never_beat_guessing(probe):
        return only_guessing(history, probe)
    if len(history.steps) < _FEWEST_STEPS:
        return no_choice(history, f"training data shows no turn in fewer than {_FEWEST_STEPS} steps")
    perturbed = _perturbed(history, kind) if use_perturbed else pd.DataFrame()
    choice = (
        _from_one_pass(history, kind)
        or _from_estimates(history, probe, kind)
        or _from_perturbed(history, perturbed, kind)
        or _from_token_losses(history, probe, kind)
    )
    if choice:
        if choice.confidence != "none":
            choice.votes |= {str(name): best_of(curve, kind == "loss") for name, curve in perturbed.items()}
        return choice
    if is_encoder(history.run):
        return from_encoder(history)
    history.notes.append("VOVU is a weak guide. A better one needs labels, and the head at three or more steps.")
    return replace(from_signal(history, "vovu"), advice=_HOLD_OUT)


def estimator(history: TrainingHistory, probe: str) -> tuple[LeaveOneOut, int] | None:
    """The leave-one-out estimator and its kernel's step, if the run holds what they need."""
    if len(history.steps_with_head(probe)) < _FEWEST_STEPS:
        return None
    left_out = LeaveOneOut(history, probe)
    kernel_step = left_out.kernel_step() if len(left_out.rows) >= _FEWEST_ROWS else None
    return None if kernel_step is None else (left_out, kernel_step)


def _from_one_pass(history: TrainingHistory, kind: Kind) -> Choice | None:
    """A network cannot overfit rows that it has seen only once, so the training probe then speaks for new rows."""
    *earlier, last = (history.run.step_info(step).epoch for step in history.steps)
    is_one_pass = last is not None and last <= 1 and all(epoch is not None and epoch < 1 for epoch in earlier)
    if not is_one_pass or is_encoder(history.run):
        return None
    score = history.training_score(kind)
    if score is None or (curve := history.usable(score)).nunique() < 2:
        return None
    reason = f"It has the best training {kind}, and no training row has been seen twice."
    choice = _best(curve, kind, f"the training {kind} in a single pass", reason)
    return replace(choice, confidence="medium", measure=f"estimated_{kind}", estimated=True)


def _from_estimates(history: TrainingHistory, probe: str, kind: Kind) -> Choice | None:
    if not (found := estimator(history, probe)):
        return None
    left_out, kernel_step = found
    table = left_out.estimates(history.steps_with_head(probe).intersection(history.updated_steps), kernel_step)
    if table["loss"].nunique() < 2:
        return None
    if history.is_guessing(probe, table["hopeful"].min(), table["accuracy"].max(), len(left_out.rows)):
        return no_choice(
            history, "on rows that it has not seen, the network seems to be only guessing", _HOLD_OUT, True
        )
    if len(table) < len(history.updated_steps) and not history.damaged:
        history.notes.append(f"Only {len(table):,} of {len(history.steps):,} steps hold the head and could be judged.")
    # A few rows flip at every step, so accuracy is smoothed.
    accuracy = pd.Series(smooth(table["accuracy"].to_numpy()), table.index) if left_out.task.has_accuracy else None
    choice = _by_loss(table, len(left_out.rows) / history.loss_of_guessing)
    if kind == "accuracy" and accuracy is not None:
        choice = _by_accuracy(accuracy, choice)
    elif kind == "accuracy":
        history.notes.append("This task has no accuracy, so the step is chosen for loss.")
    if (history.run.probes[probe].drawn_from or 0) > _LARGEST_MEASURED:
        choice.confidence = "low"
        history.notes.append(
            f"The estimate has not been checked on over {_LARGEST_MEASURED:,} training samples, and may turn too early."
        )
    advice = None if choice.confidence == "high" else _HOLD_OUT
    votes = {"leave-one-out estimate": choice.step}
    return replace(choice, probe=probe, estimated=True, accuracy=accuracy, advice=advice, votes=votes)


def _by_loss(table: pd.DataFrame, rows_per_loss: float) -> Choice:
    curve = table["loss"]
    step = best_of(curve, lower_is_better=True)
    excess = table / table.min().abs() - 1
    doubt = excess.loc[step, ["hopeful", "wary"]].max()
    confidence: Confidence = "high" if doubt <= _HIGH else "medium" if doubt <= _MEDIUM else "low"
    trend = trend_of(excess["loss"] > LOSS_TOLERANCE, step)
    if trend == "improving" and not is_late(curve, best_of(table["wary"], lower_is_better=True)):
        trend = "level"
    return Choice(
        step,
        "the held-out loss, as estimated from training data alone",
        "low" if curve[step] * rows_per_loss < _FEW_MISTAKES else confidence,
        span_of(curve - curve[step] <= _LOSS_RANGE * abs(curve[step])),
        f"Its held-out loss, estimated from training data alone, is the lowest: about {curve[step]:.2g}.",
        trend,
        curve,
        "estimated_loss",
        "loss",
    )


def _by_accuracy(curve: pd.Series, by_loss: Choice) -> Choice:
    step = best_of(curve[::-1], lower_is_better=False)  # the last of equals, since accuracy tends to peak late
    return Choice(
        step,
        "the held-out accuracy, as estimated from training data alone",
        "medium" if by_loss.confidence == "high" else "low",
        span_of(curve[step] - curve <= _ACCURACY_RANGE),
        f"Its held-out accuracy, estimated from training data alone, is the highest: about {curve[step]:.0%}.",
        trend_of(curve[step] - curve > _ACCURACY_RANGE, step),
        curve,
        "estimated_accuracy",
        "accuracy",
        lower_is_better=False,
    )


def _perturbed(history: TrainingHistory, kind: Kind) -> pd.DataFrame:
    """A column for each perturbed probe whose score changes, at the trained steps."""
    curves = [history.usable(history.run.series(name)) for name in series_named(history.run, "perturbed", kind)]
    curves = [curve[curve.index.isin(history.trained_steps)] for curve in curves]
    curves = [curve for curve in curves if curve.nunique() > 1]
    return pd.concat(curves, axis=1, join="inner").dropna(axis=1, how="all") if curves else pd.DataFrame()


def _from_perturbed(history: TrainingHistory, curves: pd.DataFrame, kind: Kind) -> Choice | None:
    if len(curves) < 2:
        return None
    name = str(curves.columns[0]) if len(curves.columns) == 1 else f"mean_perturbed_{kind}"
    choice = _best(curves.mean(axis=1), kind, name, f"It has the best {kind} on perturbed copies of the training data.")
    if choice.trend != "worse":
        history.notes.append(f"The perturbed {kind} never turns. That also happens when a perturbation is too weak.")
    return replace(choice, measure=name)


def _from_token_losses(history: TrainingHistory, probe: str, kind: Kind) -> Choice | None:
    """For a language model whose heads were not stored. Memorising helps some tokens far more than others."""
    run, loss = history.run, history.training_loss
    if not task_of(run.probes[probe]).predicts_tokens:
        return None
    steps = [step for step in loss.index.intersection(history.updated_steps) if run.row_scores(step, probe) is not None]

    def losses(step: int) -> np.ndarray:
        scores = run.row_scores(step, probe)
        assert scores is not None
        return scores[:][:, LOSS].astype(np.float64)

    means = history.by_step("mean loss", probe, steps, lambda step: float(np.nanmean(losses(step))))
    if len(means) < _FEWEST_STEPS:
        return None
    first = next(iter(means))
    key = "variance of gains", getattr(run.row_scores(first, probe), "digest", None)
    variances = history.by_step(key, probe, means, lambda step: float(np.nanvar(losses(step) - losses(first))))
    curve = history.usable(pd.Series(means) + _GAP_PER_VARIANCE * pd.Series(variances))
    history.notes.append("Without the model's head the estimate is rough. To keep it, record with heads='all'.")
    if kind == "accuracy":
        history.notes.append("Nothing here shows held-out accuracy, so the step is chosen for loss.")
    reason = "Its held-out loss, roughly estimated from the losses of its training tokens, is the lowest."
    choice = _best(curve, "loss", "the held-out loss, as roughly estimated from training data alone", reason)
    return replace(choice, good_steps=span_of(curve <= (1 + _LOSS_RANGE) * curve.min()), probe=probe, estimated=True)


def _best(curve: pd.Series, kind: Kind, evidence: str, reason: str) -> Choice:
    """The best step of a loss or an accuracy whose error is not known."""
    choice = judged(curve, kind == "loss", np.zeros((1, len(curve))), evidence)
    return replace(choice, confidence="low", reason=reason, kind=kind, advice=_HOLD_OUT)
