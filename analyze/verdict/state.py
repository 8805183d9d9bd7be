"""What state a run is in."""

from __future__ import annotations

from typing import Literal

from .choice import Choice
from .held_out import as_share
from .history import TrainingHistory

State = Literal["still improving", "plateaued", "overfitting", "memorising", "diverged", "collapsed", "unknown"]

# Memorising is overfitting in which the network fits its training rows, and either got many of them wrong at its
# best or gets far fewer of any other rows right.
_MEMORISED_ACCURACY = 0.9
_MEMORISED_GAIN = 0.15
_MEMORISED_GAP = 0.5


def state_of(history: TrainingHistory, choice: Choice) -> tuple[State, int | None]:
    """The state, and the step from which it holds."""
    if history.diverged_at is not None:
        return "diverged", history.diverged_at
    if choice.confidence == "none":
        return "memorising" if choice.at_chance and _memorises(history, choice) else "unknown", None
    if choice.trend == "worse":
        return "memorising" if _memorises(history, choice) else "overfitting", choice.step
    return "still improving" if choice.trend == "improving" else "plateaued", None


def _memorises(history: TrainingHistory, choice: Choice) -> bool:
    accuracy = history.training_score("accuracy")
    if accuracy is None or not len(accuracy := as_share(history.usable(accuracy))):
        return False
    last = accuracy.iloc[-1]
    if last < _MEMORISED_ACCURACY:
        return False
    if choice.at_chance:
        return not history.never_beat_guessing(history.training_probe)
    elsewhere = choice.accuracy.iloc[-1] if choice.accuracy is not None and len(choice.accuracy) else 1
    return last >= min(accuracy.get(choice.step, 1) + _MEMORISED_GAIN, elsewhere + _MEMORISED_GAP)
