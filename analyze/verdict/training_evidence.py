"""Choosing a step from training data alone, with the best evidence that the run holds."""

from __future__ import annotations

from dataclasses import replace

import pandas as pd

from ..curves.series import Kind, series_named
from . import training_rule as rule
from .evidence import Choice, from_scores, from_signal, no_information
from .history import TrainingHistory

_ONSET = "onset of memorisation"
_FEWEST_STEPS = 3
_NEARLY_AS_GOOD_LIMITS = (1.15, 1.35)
# Two votes agree if the network's age at one is at most this multiple of that at the other.
_AGREEING_AGES = 1.5
# A perturbation that ends up costing less accuracy than this was memorised along with the training rows.
_LEAST_COST = 0.01


def from_training(history: TrainingHistory, kind: Kind, use_perturbed: bool = True) -> Choice:
    if not history.training_probe:
        return no_information(history, "the run has no training probe")
    if history.steps.isin(history.unlearned_steps).all():
        return no_information(history, "the training loss never fell below that of guessing")
    if len(history.steps) < _FEWEST_STEPS:
        return no_information(history, f"training data shows no turn in fewer than {_FEWEST_STEPS} steps")
    onset = _from_underconfidence(history)
    losses = _perturbed(history, "loss") if use_perturbed else pd.DataFrame()
    accuracies = _perturbed(history, "accuracy") if use_perturbed else pd.DataFrame()
    if len(losses) and _too_weak(history, losses, accuracies):
        history.notes.append("The perturbations are too weak for this network, so they were not used.")
        losses = accuracies = pd.DataFrame()
    if kind == "accuracy" and len(accuracies):
        return from_scores(history, accuracies.mean(axis=1), kind, "the accuracy on perturbed training data", "medium")
    choice = _by_vote(history, losses, onset) if len(losses) else onset
    if choice and use_perturbed and not series_named(history.run, "perturbed", "loss"):
        choice.notes.append("One signal alone can be far off. Add a validation loss, or record with perturb=.")
    if not choice:
        choice = from_signal(history, "vovu")
        choice.notes.append("VOVU is a weak guide. Add a validation loss or, for a classifier, its labels and head.")
    if kind == "accuracy":
        choice.notes.append("Nothing here shows held-out accuracy, so this step is for loss. Accuracy may peak later.")
    return choice


def _from_underconfidence(history: TrainingHistory) -> Choice | None:
    loss = history.training_score("loss")
    if loss is None:
        return None
    both = _aligned(history, [loss, history.underconfidence])
    if not len(both):
        return None
    if chance := history.loss_of_guessing:
        both = both.loc[rule.without_false_start(both.iloc[:, 0], both.iloc[:, 1], chance)]
    loss, ratio = both.iloc[:, 0], both.iloc[:, 1]
    onset = rule.memorisation_onset(loss, ratio)
    step = rule.lowest_until(loss, onset)
    others = (rule.lowest_until(loss, rule.memorisation_onset(loss, ratio, x)) for x in _NEARLY_AS_GOOD_LIMITS)
    near = [other for other in (step, *others) if _agree(history, step, other)]
    choice = Choice(
        step,
        f"the {_ONSET} on the training probe",
        "low",
        ratio,
        (min(near), max(near)),
        worsened=onset is not None and onset < loss.index[-1],
    )
    if onset is None:
        choice.evidence = f"the training loss, as the training probe shows no {_ONSET}"
    return choice


def _perturbed(history: TrainingHistory, kind: Kind) -> pd.DataFrame:
    """A column for each perturbed probe whose score changes. It has no rows unless it can compare steps."""
    curves = [history.run.series(name) for name in series_named(history.run, "perturbed", kind)]
    curves = [curve for curve in curves if history.usable(curve).nunique() > 1]
    table = _aligned(history, curves) if curves else pd.DataFrame()
    return table if len(table) > 1 else pd.DataFrame()


def _aligned(history: TrainingHistory, curves: list[pd.Series]) -> pd.DataFrame:
    table = pd.concat(map(history.usable, curves), axis=1, join="inner")
    return table[table.index.isin(history.trained_steps)]


def _too_weak(history: TrainingHistory, losses: pd.DataFrame, accuracies: pd.DataFrame) -> bool:
    """Whether the perturbed losses only follow the training loss down."""
    plain = history.training_score("accuracy")
    if plain is None or not len(accuracies) or any(each.worsened for each in _votes(history, losses).values()):
        return False
    return bool(plain.get(accuracies.index[-1], 1) - accuracies.iloc[-1].min() < _LEAST_COST)


def _votes(history: TrainingHistory, losses: pd.DataFrame) -> dict[str, Choice]:
    return {str(name): from_scores(history, curve, "loss", str(name), "low") for name, curve in losses.items()}


def _by_vote(history: TrainingHistory, losses: pd.DataFrame, onset: Choice | None) -> Choice:
    """Each perturbed probe votes for its lowest loss, the onset of memorisation votes too, and the middle one wins."""
    votes = _votes(history, losses) | ({_ONSET: onset} if onset else {})
    # The onset is the weakest guide, so it stands back where its vote would leave no single middle one.
    counted = [each for each in votes.values() if each is not onset or len(votes) % 2]
    winner = sorted(counted, key=lambda each: each.step)[len(counted) // 2]
    choice = replace(winner, curve=losses.mean(axis=1), votes={name: each.step for name, each in votes.items()})
    if len(counted) > 1:
        choice.evidence = f"the middle of {len(counted)} votes from training data"
    if len(votes) == 1:
        if not choice.worsened:
            choice.notes.append(f"{winner.evidence} never rises. That also happens when a perturbation is too weak.")
        return choice
    if any(_agree(history, winner.step, each.step) for each in votes.values() if each is not winner):
        return replace(choice, confidence="medium")
    return replace(choice, notes=["The signals disagree: no other vote is near this step."])


def _agree(history: TrainingHistory, step: int, other: int) -> bool:
    ages = rule.ages(history.steps)[[step, other]]
    return bool(ages.max() <= _AGREEING_AGES * ages.min())
