"""Choosing a step from training data alone. docs/verdict.md states the rule and how well it does.

Every curve here is finite and indexed by the same rising steps.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from .turning import smooth

# A calibrated network's loss equals the entropy of its predictions. On rows that it memorises, it does better.
UNDERCONFIDENCE_LIMIT = 1.25
# A network that was never calibrated is done when hardly any training loss is left.
FITTED_LOSS = 0.02
# The accuracy that a useful perturbation costs a young network. Weaker ones are memorised along with the rows,
# and stronger ones measure how the network copes with other data.
COSTS = np.linspace(0.045, 0.12, 10)
_YOUNG = 1 / 3
_TRAINED = 0.25


class Ladder(NamedTuple):
    """Steps by strengths, with the unperturbed probe as the first column."""

    loss: pd.DataFrame
    accuracy: pd.DataFrame


class Estimate(NamedTuple):
    """The scores at one strength, which stand in for held-out ones."""

    loss: pd.Series
    accuracy: pd.Series
    weights: pd.Series  # of the ladder's columns

    @property
    def step(self) -> int:
        return int(self.loss.idxmin())


def trained_steps(loss: pd.Series, chance: float) -> pd.Index:
    """The steps whose training loss has come a quarter of the way from that of guessing to its lowest."""
    return loss.index[loss <= max(chance - _TRAINED * (chance - loss.min()), loss.min())]


def memorisation_onset(loss: pd.Series, underconfidence: pd.Series, limit: float = UNDERCONFIDENCE_LIMIT) -> int | None:
    """The step at which a calibrated network first becomes underconfident on its training rows, and stays so."""
    calibrated = underconfidence <= limit
    if calibrated.any():
        # A step that sets no record for the loss is a stumble, and its ratio is low for that reason.
        from_then_on = underconfidence.where(loss <= loss.cummin())[::-1].expanding().mean()[::-1]
        begun = calibrated.cummax() & ~calibrated & (from_then_on > limit)
    else:
        begun = loss < FITTED_LOSS
    return int(begun.idxmax()) if begun.any() else None


def lowest_until(loss: pd.Series, step: int | None) -> int:
    return int(loss.loc[:step].idxmin())


def ages(steps: pd.Index) -> pd.Series:
    """How long the network had trained at each step: the step's number, kept above zero."""
    numbers = steps.to_numpy(float)
    spacing = np.diff(numbers).min() if len(numbers) > 1 else 1
    return pd.Series(np.maximum(numbers - min(numbers[0], 0), spacing / 2), steps)


def costs(ladder: Ladder, anchor: int) -> pd.Series:
    """The accuracy that each perturbation costs the network while it is young, cheapest first."""
    age = ages(ladder.loss.index)
    young = ladder.accuracy[age <= max(_YOUNG * age[anchor], age.iloc[0])].mean()
    return (young.iloc[0] - young.iloc[1:]).clip(lower=0).sort_values(kind="stable")


def estimates(ladder: Ladder, anchor: int) -> list[Estimate]:
    """One estimate for each useful cost, blended from the strengths on either side. `anchor` is a first guess."""
    measured = costs(ladder, anchor)
    columns = [ladder.loss.columns[0], *measured.index]
    positions = np.r_[0, measured] + 1e-9 * np.arange(len(columns))  # strictly rising
    found = []
    for cost in COSTS:
        weights = pd.Series([np.interp(cost, positions, unit) for unit in np.eye(len(columns))], columns)
        found.append(Estimate(_blend(ladder.loss, weights), _blend(ladder.accuracy, weights), weights))
    return found


def nearest(candidates: list[Estimate], anchor: int) -> Estimate:
    """The estimate whose lowest loss comes closest in age to `anchor`."""
    age = np.log(ages(candidates[0].loss.index))
    return min(candidates, key=lambda candidate: abs(age[candidate.step] - age[anchor]))  # type: ignore[index]


def _blend(scores: pd.DataFrame, weights: pd.Series) -> pd.Series:
    # Held-out scores share the training score's jumps from step to step, but not a perturbation's own.
    plain = scores.iloc[:, 0]
    return plain + smooth((scores @ weights - plain).to_numpy())
