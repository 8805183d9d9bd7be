"""The verdict in three or four short lines: what to keep, why, how sure, and what to do next."""

from __future__ import annotations

from ...store import Run
from ..curves.turning import best_of
from .choice import ACCURACY_TOLERANCE, Choice
from .state import State

_STATES: dict[State, str] = {
    "still improving": "is still improving",
    "plateaued": "has levelled off",
    "overfitting": "has been overfitting since {since}",
    "memorising": "has been overfitting since {since}, and is memorising its training data",
    "diverged": "diverged at {since}",
    "collapsed": "collapsed at {since}: it gives every input nearly the same activations",
}
_NEXT: dict[State, str] = {
    "still improving": "Training for longer may do better.",
    "overfitting": "Training for longer will not help: more data or more regularisation may.",
    "memorising": "Look for wrong labels, with penult samples.",
    "diverged": "Try a lower learning rate, or clip the gradients.",
    "collapsed": "Try a lower learning rate and, for an encoder, check its negatives or its stop-gradient.",
}
_AT_CHANCE = "Check the labels, the task and the learning rate. An encoder is recorded with task='none'."


def summary(run: Run, choice: Choice, state: State, since: int | None, on_test_data: str) -> str:
    unit, checkpoint = run.step_unit, run.step_info(choice.step).checkpoint
    named = f"{unit} {choice.step}" + (f" ({checkpoint})" if checkpoint else "")
    how = _STATES.get(state, "").format(since=f"{unit} {since}")
    if choice.confidence == "none":
        how = "is memorising its training data" if state == "memorising" else how
        advice = choice.advice or _NEXT.get(state) or (_AT_CHANCE if choice.at_chance else "")
        lines = [
            [f"No step can be recommended, because {choice.evidence}."],
            [how and f"The run {how}.", f"The last sound step is {named}."],
            [advice],
        ]
    else:
        named += f", and divide its logits by {choice.temperature:.3g}" if choice.temperature else ""
        named += f", and use layer {choice.layer}" if choice.layer and choice.kind else ""
        doubtful = choice.confidence == "low" and state not in ("diverged", "collapsed")
        first, last = choice.good_steps
        others = f": the best step may lie anywhere from {first} to {last}" if first < last else ""
        if first < last and choice.confidence == "high":
            others = f", and steps from {first} to {last} {'may be' if choice.estimated else 'are'} about as good"
        lines = [
            [f"Keep {named}."],
            [choice.reason, f"{'It seems that the' if doubtful else 'The'} run {how}."],
            [f"Confidence is {choice.confidence}{others}.", on_test_data],
            [_accuracy_given_up(unit, choice) or _next(choice, state)],
        ]
    return "\n".join(filter(None, (" ".join(filter(None, line)) for line in lines)))


def _next(choice: Choice, state: State) -> str:
    if choice.confidence == "low" and choice.advice and state not in ("diverged", "collapsed"):
        return choice.advice
    return _NEXT.get(state) or choice.advice or ""


def _accuracy_given_up(unit: str, choice: Choice) -> str:
    accuracy = choice.accuracy
    if choice.kind != "loss" or accuracy is None or choice.step not in accuracy.index:
        return ""
    step = best_of(accuracy[::-1] if choice.estimated else accuracy, lower_is_better=False)
    gain = accuracy[step] - accuracy[choice.step]
    if gain < (ACCURACY_TOLERANCE if choice.estimated else 0.0005):
        return ""
    if choice.estimated:
        more = f"is an estimated {100 * gain:.1f} points more accurate"
    else:
        more = f"is {100 * gain:.1f} points more accurate ({accuracy[step]:.1%} against {accuracy[choice.step]:.1%})"
    return f"{unit.capitalize()} {step} {more}: if that matters most, use --objective accuracy."
