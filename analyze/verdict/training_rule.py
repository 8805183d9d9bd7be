"""Choosing a step from training data alone. docs/verdict.md states the rule and how well it does.

Every curve here is finite and indexed by the same rising steps.
"""

import numpy as np
import pandas as pd

from ..curves.turning import best_of

# A calibrated network's loss equals the entropy of its predictions. On rows that it memorises, it does better.
UNDERCONFIDENCE_LIMIT = 1.25
# A network that was never calibrated is done when hardly any training loss is left.
FITTED_LOSS = 0.02
_TRAINED = 0.25
_HUMP = 0.1


def trained_steps(loss: pd.Series, chance: float) -> pd.Index:
    """The steps whose training loss has come a quarter of the way from that of guessing to its lowest."""
    return loss.index[loss <= max(chance - _TRAINED * (chance - loss.min()), loss.min())]


def without_false_start(loss: pd.Series, underconfidence: pd.Series, chance: float) -> pd.Index:
    """The steps from which to look for the onset.

    A network that is still guessing is calibrated, and a slow one then turns underconfident for a while because its
    outputs are small. That hump passes, whereas memorisation keeps raising the ratio.
    """
    early = underconfidence[(loss > chance / 2).cummin()]
    if len(early) and early.max() > UNDERCONFIDENCE_LIMIT:
        peak = best_of(early, lower_is_better=False)
        if underconfidence[loss <= loss.cummin()].loc[peak:].min() < early.max() - _HUMP:
            return loss.loc[peak:].index
    return loss.index


def memorisation_onset(loss: pd.Series, underconfidence: pd.Series, limit: float = UNDERCONFIDENCE_LIMIT) -> int | None:
    """The step at which a calibrated network first becomes underconfident on its training rows, and stays so."""
    calibrated = underconfidence <= limit
    if calibrated.any():
        # A step that sets no record for the loss is a stumble, and its ratio is low for that reason.
        from_then_on = underconfidence.where(loss <= loss.cummin())[::-1].expanding().mean()[::-1]
        begun = calibrated.cummax() & ~calibrated & (from_then_on > limit)
    else:
        begun = loss < FITTED_LOSS
    return int(begun.index[begun][0]) if begun.any() else None


def lowest_until(loss: pd.Series, step: int | None) -> int:
    return best_of(loss.loc[:step], lower_is_better=True)


def ages(steps: pd.Index) -> pd.Series:
    """How long the network had trained at each step: the step's number, kept above zero."""
    numbers = steps.to_numpy(float)
    spacing = np.diff(numbers).min() if len(numbers) > 1 else 1
    return pd.Series(np.maximum(numbers - min(numbers[0], 0), spacing / 2), steps)
