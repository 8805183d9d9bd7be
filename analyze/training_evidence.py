"""Choosing a step from training data alone, with the best evidence that the run holds."""

from __future__ import annotations

from dataclasses import replace

import pandas as pd

from . import training_rule as rule
from .evidence import Choice, from_scores, from_signal, no_information
from .series import Kind, series_named
from .witness import Witness

# Where the perturbed loss ended less than this factor above its lowest, it was most often wrong about the step.
_CLEAR_RISE = 1.25
_AGREEING_AGES = 2
_NEARLY_AS_GOOD_LIMITS = (1.15, 1.35)
_FEWEST_STEPS = 3


def from_training(witness: Witness, kind: Kind, use_perturbed: bool = True) -> Choice:
    if not witness.training_probe:
        return no_information(witness, "the run has no training probe")
    if witness.steps.isin(witness.unlearned_steps).all():
        return no_information(witness, "the training loss never fell below that of guessing")
    if len(witness.steps) < _FEWEST_STEPS:
        return no_information(witness, f"training data shows no turn in fewer than {_FEWEST_STEPS} steps")
    onset = _from_underconfidence(witness)
    choice = _from_perturbed(witness, kind, onset) if use_perturbed else None
    if choice:
        return choice
    choice = onset or from_signal(witness, "vovu")
    if not onset:
        choice.notes.append("VOVU is a weak guide. Class labels and the head, or a validation loss, would be better.")
    if kind == "accuracy":
        choice.notes.append("Nothing here shows held-out accuracy, so this step is for loss. Accuracy may peak later.")
    return choice


def _from_underconfidence(witness: Witness) -> Choice | None:
    loss = witness.training_score("loss")
    if loss is None:
        return None
    both = _aligned(witness, [loss, witness.underconfidence])
    if not len(both):
        return None
    loss, ratio = both.iloc[:, 0], both.iloc[:, 1]
    onset = rule.memorisation_onset(loss, ratio)
    step = rule.lowest_until(loss, onset)
    near = [step, *(rule.lowest_until(loss, rule.memorisation_onset(loss, ratio, x)) for x in _NEARLY_AS_GOOD_LIMITS)]
    choice = Choice(
        step,
        "the onset of memorisation on the training probe",
        "low",
        ratio,
        (min(near), max(near)),
        worsened=onset is not None and onset < loss.index[-1],
    )
    if onset is None:
        choice.evidence = "the training loss, as the training probe shows no onset of memorisation"
    return choice


def _from_perturbed(witness: Witness, kind: Kind, onset: Choice | None) -> Choice | None:
    run = witness.run
    names = series_named(run, "perturbed", "loss")
    plain = witness.training_score("loss")
    if not names or plain is None:
        return None
    losses = _aligned(witness, [plain, *map(run.series, names)])
    if len(losses) < 2:
        return None
    accuracy_names = [name.removesuffix("loss") + "accuracy" for name in names]
    plain_accuracy = witness.training_score("accuracy")
    if plain_accuracy is None or not set(accuracy_names) <= run.series_info.keys():
        return _from_middle_strength(witness, losses)
    accuracies = _aligned(witness, [plain_accuracy, *map(run.series, accuracy_names)])
    losses, accuracies = losses.align(accuracies.set_axis(losses.columns, axis=1), join="inner")
    if len(losses) < 2:
        return None
    guess = onset.step if onset else _from_middle_strength(witness, losses).step
    anchor = int(losses.index[abs(losses.index - guess).argmin()])
    ladder = rule.Ladder(losses, accuracies)
    candidates = rule.estimates(ladder, anchor)
    estimate = rule.nearest(candidates, anchor)
    choice = _from_estimate(witness, estimate, "loss")
    if not choice.worsened and rule.costs(ladder, anchor).max() < rule.COSTS[0]:
        # A loss that just follows the training loss down says nothing.
        witness.notes.append("The perturbations are too weak for this network, so they were not used.")
        return None
    if kind == "accuracy":
        return _from_estimate(witness, candidates[-1], "accuracy")

    age = rule.ages(losses.index)
    if onset and not 1 / _AGREEING_AGES <= age[choice.step] / age[anchor] <= _AGREEING_AGES:
        note = f"The signals disagree: memorisation of the training probe alone points to {run.step_unit} {anchor}."
        return replace(choice, confidence="low", notes=[note])
    if (choice.worsened or (onset and onset.worsened)) and estimate.loss.iloc[-1] < _CLEAR_RISE * estimate.loss.min():
        note = "The perturbed loss turns only slightly, so the best step may be well away from this one."
        return replace(choice, confidence="low", notes=[note])
    return choice


def _aligned(witness: Witness, curves: list[pd.Series]) -> pd.DataFrame:
    table = pd.concat(map(witness.usable, curves), axis=1, join="inner")
    return table[table.index.isin(witness.trained_steps)]


def _from_estimate(witness: Witness, estimate: rule.Estimate, kind: Kind) -> Choice:
    used = {
        str(name).removesuffix("_loss"): float(weight) for name, weight in estimate.weights.items() if weight > 0.005
    }
    parts = ", ".join(f"{weight:.0%} {name}" for name, weight in used.items())
    curve = estimate.loss if kind == "loss" else estimate.accuracy
    choice = from_scores(witness, curve, kind, f"the {kind} on perturbed training data ({parts})", "medium")
    return replace(choice, strengths=used)


def _from_middle_strength(witness: Witness, losses: pd.DataFrame) -> Choice:
    """Without accuracies nothing measures strength, so take the perturbation whose choice is in the middle."""
    chosen = losses.iloc[:, 1:].idxmin().sort_values(kind="stable")
    name = chosen.index[len(chosen) // 2]
    choice = from_scores(witness, losses[name], "loss", name, "low")
    if not choice.worsened:
        choice.notes.append(f"{name} never rises. That also happens when a perturbation is too weak.")
    return choice
