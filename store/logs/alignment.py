"""Decides which of a log's numbers stand for which of a run's steps, and refuses where they may be one apart."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...common.errors import InputError
from ..format.contents import Contents
from .reading import Axis, Log

# A count that ends this many times beyond the run's, or short of it, counts something else.
_MISFIT = 5


@dataclass(frozen=True, eq=False)
class Scale:
    """Where each of a run's steps lies, by one way of counting."""

    unit: str
    positions: np.ndarray  # in the order of the steps; NaN where unknown
    own: bool = False  # these are the step numbers, which a user may have started at 0 or at 1

    def __str__(self) -> str:
        return "the run's step numbers" if self.own else f"each step's completed {self.unit}s"


class Scales:
    def __init__(self, contents: Contents) -> None:
        self.steps = sorted(contents.steps)
        self.own = Scale(contents.header.step_unit, np.array(self.steps, float), own=True)
        infos = [contents.steps[step].info for step in self.steps]
        stated: dict[str, list[float | None]] = {
            "epoch": [info.epoch for info in infos],
            "update": [info.updates for info in infos],
        }
        self.stated = {
            unit: Scale(unit, np.array(values, float))
            for unit, values in stated.items()
            if 2 * values.count(None) <= len(values) > 0
        }
        # A count that only repeats the step numbers is no surer than they are.
        if self.own.unit in self.stated and self.is_numbered_by(self.stated[self.own.unit]):
            del self.stated[self.own.unit]

    def of(self, unit: str | None) -> Scale | None:
        return self.stated.get(unit or "") or (self.own if self.own.unit == unit else None)

    def is_numbered_by(self, scale: Scale) -> bool:
        """Whether a position on this scale can serve as a step number, also where the run has no step."""
        known = ~np.isnan(scale.positions)
        return scale.unit == self.own.unit and np.array_equal(scale.positions[known], self.own.positions[known])


def choose(log: Log, rows: np.ndarray | slice, scales: Scales, told: bool) -> tuple[Axis, Scale] | None:
    """The axis and the scale on which to join these rows. If `told`, the user has named the column or an offset."""
    own = scales.own
    axes = [axis for axis in log.axes if np.isfinite(axis.positions[rows]).any()]
    if told and len(log.axes) == 1:
        return (axes[0], own) if axes else None
    if log.framework != "plain":
        pairs = [(axis, scale) for axis in axes if (scale := scales.of(axis.unit))]
    else:
        # A plain log and the run's step numbers most likely came from one variable of one script.
        alike = [axis for axis in axes if axis.unit == own.unit]
        if own.unit == "step":
            alike = [a for a in axes if a.unit is None and np.isin(own.positions, a.positions[rows]).any()]
        if not log.axis_by_series and own.unit == "update":
            alike += [axis for axis in axes if axis.unit is None]
        pairs = [(axis, own) for axis in alike]
        pairs += [(axis, scales.stated[axis.unit]) for axis in reversed(axes) if axis.unit in scales.stated]
    if pairs or not scales.steps:
        return pairs[0] if pairs else next(((axis, own) for axis in axes if axis.unit is None), None)

    def misfit(pair: tuple[Axis, Scale]) -> float:
        ends = [max(np.nanmax(positions), 0) + 1 for positions in (pair[0].positions[rows], pair[1].positions)]
        return abs(math.log(ends[0] / ends[1]))

    # One side does not say what it counts, so the ranges must.
    pairs = [(axis, own) for axis in axes if axis.unit is None or own.unit not in ("epoch", "update")]
    pairs += [(axis, scale) for axis in axes if axis.unit is None for scale in scales.stated.values()]
    best = min(pairs, key=misfit, default=None)
    if best and misfit(best) <= math.log(_MISFIT):
        return best
    # Nothing is finer than updates, so a log that goes far beyond such a run is only longer.
    longer = (axis for axis in axes if axis.unit is None and np.nanmax(axis.positions[rows]) >= scales.steps[-1])
    return next(((axis, own) for axis in longer if own.unit == "update"), None)


def check_origin(log: Log, axis: Axis, scale: Scale, rows: Sequence[np.ndarray]) -> None:
    """Refuse if the log and the run may count one from 0 and the other from 1."""
    framework = log.framework != "plain"
    if framework and (not scale.own or scale.unit == "update"):
        return
    logged = np.concatenate([axis.positions[part] for part in rows])
    # A framework's 0 is surely the untrained model, so it says nothing about how the run counts.
    logged = np.unique(logged[(logged == np.floor(logged)) & (logged >= framework)])
    stored = scale.positions[~np.isnan(scale.positions)]
    if not logged.size or not stored.size:
        return
    first, last, has_zero = logged[0], logged[-1], bool((stored == 0).any())
    shift = 0
    if len(logged) > 1 and logged[1] == first + 1:
        if first == 0 and not framework and last != stored.max():
            shift = int(last + 1 == stored.max() or (not has_zero and scale.unit != "update"))
        elif first == 1 and scale.own and scale.unit != "update":
            # Counting from 0 leaves steps such as 0, 1, 2 or, when saving every fifth epoch, 4, 9, 14.
            every_few = len(stored) > 1 and np.gcd.reduce(stored.astype(int) + 1) > np.gcd.reduce(stored.astype(int))
            shift = -int(last > stored.max() and (has_zero or every_few))
    else:
        hits = {move: np.isin(logged + move, stored).sum() for move in (0, 1, -1)}
        best = max(hits, key=hits.__getitem__)
        shift = best if hits[best] > 2 * hits[0] else 0
    if not shift:
        return
    if framework:
        # Its own numbers are the ones that an offset applies to.
        written = 0 if log.framework == "transformers" else 1
        raise InputError(
            f"The run does not say how many epochs were complete at its steps, which may count from 0. To join "
            f"{log.path}, give --offset {written + shift} if the first epoch ends at step {1 + shift}, or "
            f"--offset {written} if it ends at step 1."
        )
    raise InputError(
        f"{axis.column!r} runs from {first:.15g} to {last:.15g} in {log.path}, but {scale} from {stored.min():.15g} to "
        f"{stored.max():.15g}, so they may be one apart. Give --offset {shift} if the log's {first:.15g} is the run's "
        f"{first + shift:.15g}, or --offset 0 if equal numbers belong together."
    )
