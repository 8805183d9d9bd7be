"""What one kind of evidence says about a run."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

import pandas as pd

from .history import TrainingHistory

Confidence = Literal["high", "medium", "low", "none"]
Trend = Literal["improving", "level", "worse"]

LOSS_TOLERANCE = 0.02  # as a share of the lowest loss
ACCURACY_TOLERANCE = 0.005


@dataclass
class Choice:
    step: int
    evidence: str  # what chose, or why nothing could
    confidence: Confidence
    good_steps: tuple[int, int]
    reason: str = ""  # a sentence
    trend: Trend = "level"  # how the run ends
    curve: pd.Series = field(default_factory=lambda: pd.Series(dtype=float))
    measure: str | None = None  # what the curve is, in the same words for every run
    kind: str | None = None  # of score
    lower_is_better: bool = True
    probe: str | None = None
    estimated: bool = False
    accuracy: pd.Series | None = None  # by the same evidence
    at_chance: bool = False
    temperature: float | None = None
    layer: str | None = None
    advice: str | None = None  # how to get a surer answer
    votes: dict[str, int] = field(default_factory=dict)


def no_choice(history: TrainingHistory, why: str, advice: str | None = None, at_chance: bool = False) -> Choice:
    """Where nothing speaks for any step, the last sound one stands in."""
    steps = history.steps
    if history.diverged_at is not None:
        steps = steps[steps < history.diverged_at]
    return Choice(int(steps[-1]), why, "none", (int(steps[0]), int(steps[-1])), advice=advice, at_chance=at_chance)


def only_guessing(history: TrainingHistory, probe: str | None) -> Choice:
    return no_choice(history, f"the network never beat guessing on the probe {probe}", at_chance=True)


def span_of(is_good: pd.Series) -> tuple[int, int]:
    """The first and the last good step."""
    steps = is_good.index[is_good]
    return int(steps[0]), int(steps[-1])


def is_late(curve: pd.Series, step: int) -> bool:
    return bool((curve.index > step).sum() <= len(curve) // 5)


def trend_of(is_worse: pd.Series, step: int) -> Trend:
    """How a run ends, given the steps that are clearly worse than the chosen one."""
    # One bad step at the end may be a stumble, so a longer run must be worse over its whole last tenth.
    if is_worse.iloc[-max(1, round(len(is_worse) / 10)) :].all():
        return "worse"
    return "improving" if is_late(is_worse, step) else "level"
