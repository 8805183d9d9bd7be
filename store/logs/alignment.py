"""Decides which of a log's numbers stand for which of a run's steps, by what both declare and by their ranges."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..run import Run
from .axes import Axis, SeriesGroup

# Two counts of updates whose epochs differ this much in length count different things.
_OTHER_PACE = 1.4
_COINCIDENCE = 0.05


@dataclass(frozen=True, eq=False)
class StepScale:
    """Where each of a run's steps lies, by one way of counting."""

    unit: str
    positions: np.ndarray  # in the order of the steps; NaN where unknown
    own: bool = False  # these are the step numbers, which a user may have started at 0 or at 1

    def __str__(self) -> str:
        return "the run's step numbers" if self.own else f"each step's completed {self.unit}s"

    @property
    def known(self) -> np.ndarray:
        return np.unique(self.positions[~np.isnan(self.positions)])


class StepScales:
    def __init__(self, run: Run) -> None:
        self.steps = run.steps
        self.own = StepScale(run.step_unit, np.array(self.steps, float), own=True)
        infos = [run.step_info(step) for step in self.steps]
        stated: dict[str, list[float | None]] = {
            "epoch": [info.epoch for info in infos],
            "update": [info.updates for info in infos],
        }
        self.stated = {
            unit: StepScale(unit, np.array(values, float))
            for unit, values in stated.items()
            if values.count(None) < len(values) and (unit != run.step_unit or 2 * values.count(None) <= len(values))
        }
        # A count that only repeats the step numbers is no surer than they are.
        if self.own.unit in self.stated and self.is_numbered_by(self.stated[self.own.unit]):
            del self.stated[self.own.unit]

    def of(self, unit: str | None) -> StepScale | None:
        return self.stated.get(unit or "") or (self.own if self.own.unit == unit else None)

    def is_numbered_by(self, scale: StepScale) -> bool:
        """Whether a position on this scale can serve as a step number, also where the run has no step."""
        known = ~np.isnan(scale.positions)
        return scale.unit == self.own.unit and np.array_equal(scale.positions[known], self.own.positions[known])


class Match(NamedTuple):
    """Equal numbers on these two belong together."""

    axis: Axis
    scale: StepScale

    def __str__(self) -> str:
        shift = self.axis.shift
        moved = f" {'+' if shift > 0 else '-'} {abs(shift)}" if shift else ""
        return f"its {self.axis.column!r}{moved} to {self.scale}"


def possible_matches(group: SeriesGroup, scales: StepScales) -> list[Match]:
    """Those whose units do not contradict each other, the likeliest first."""
    own, axes = scales.own, group.axes
    by_unit = [Match(axis, scale) for axis in axes if (scale := scales.of(axis.unit))]
    if not all(axis.counts_completed for axis in axes):
        # A plain log and the run's step numbers most likely came from one variable of one script.
        alike = [Match(axis, own) for axis in axes if axis.unit == own.unit and not axis.counts_completed]
        by_unit = alike + by_unit[::-1]
    unnamed = [axis for axis in axes if axis.unit is None or own.unit not in ("epoch", "update")]
    by_range = [Match(axis, own) for axis in unnamed]
    by_range += [Match(axis, scale) for axis in axes if axis.unit is None for scale in scales.stated.values()]
    matches = by_range[:1] + by_unit + by_range[1:] if own.unit == "update" else by_unit + by_range
    if _paces_differ(group, scales):
        return [match for match in matches if match.scale.unit == "epoch" and match.axis.unit == "epoch"]
    # A count that is known at only a few steps would leave the others without a value.
    return sorted(matches, key=lambda match: 2 * len(match.scale.known) < len(scales.steps))


def choose(group: SeriesGroup, scales: StepScales, step_column: str | None) -> Match | None:
    """The match that the user, the units or the ranges settle."""
    first = group.axes[0]
    if first.column == step_column and not first.is_assumed:
        return _on_checkpoints(Match(first, scales.of(first.unit) or scales.own))
    for axis, scale in possible_matches(group, scales):
        if _is_declared(group, axis, scale) or _ranges_fit(group, axis, scale):
            return _on_checkpoints(Match(axis, scale))
    return Match(group.axes[-1], scales.own) if first.column == step_column else None


def _is_declared(group: SeriesGroup, axis: Axis, scale: StepScale) -> bool:
    """Whether both sides name one unit. A script's `iteration` that goes on twice as far may count batches."""
    if axis.unit != scale.unit or axis.is_assumed:
        return False
    if axis.unit == "epoch" or axis.counts_completed or not len(scale.known):
        return True
    return bool(group.positions(axis).max(initial=0) + 1 < 2 * scale.known[-1])


def _ranges_fit(group: SeriesGroup, axis: Axis, scale: StepScale) -> bool:
    """Where one side does not say what it counts, both must end together, or be on one grid where they overlap."""
    logged, stored = group.positions(axis), scale.known
    if not len(stored) or not len(logged):
        return not len(stored)
    if -_interval(logged) <= logged[-1] - stored[-1] <= max(1, min(_interval(stored) - 1, stored[-1] / 2)):
        return True
    for column in group.series.values():
        ours = np.unique(axis.positions[column.rows])
        shared = np.intersect1d(ours, stored)
        span = (max(ours[0], stored[0], 1), min(ours[-1], stored[-1]))
        counts = {np.count_nonzero((span[0] <= numbers) & (numbers <= span[1])) for numbers in (ours, stored, shared)}
        if len(counts) == 1 and counts.pop() > 1 and np.diff(shared).min() > 2:
            return True
    return False


def _interval(positions: np.ndarray) -> float:
    return max(1, float(np.median(np.diff(positions)))) if len(positions) > 1 else 1


def _paces_differ(group: SeriesGroup, scales: StepScales) -> bool:
    """Whether the log's updates are not the run's: one counts batches, or the steps of each of two optimisers."""
    logged = {axis.unit or "update": axis.positions for axis in group.axes if not axis.is_assumed}
    epochs, updates = scales.of("epoch"), scales.of("update")
    if len(logged) < 2 or not epochs or not updates:
        return False
    ratio = _pace(logged["epoch"], logged["update"]) / _pace(epochs.positions, updates.positions)
    return ratio > _OTHER_PACE or ratio < 1 / _OTHER_PACE


def _pace(epochs: np.ndarray, updates: np.ndarray) -> float:
    """Updates in an epoch, or NaN."""
    both = np.isfinite(epochs + updates)
    distinct, last = np.unique(epochs[both][::-1], return_index=True)
    paces = np.diff(updates[both][::-1][last]) / np.diff(distinct)
    return float(np.median(paces[paces > 0])) if (paces > 0).any() else np.nan


def _on_checkpoints(match: Match) -> Match:
    """Moves validations to their other position where checkpoints were saved there, more than chance explains."""
    axis, scale = match
    if axis.alternatives is None or scale.unit != "update":
        return match
    rows, others, groups = axis.alternatives
    positions, last = axis.positions.copy(), axis.positions[rows].max()
    saved = scale.known[(scale.known > 0) & (scale.known <= last)]
    unexplained = np.setdiff1d(saved, positions[rows])
    for group in np.unique(groups[np.isin(others, unexplained)])[::-1]:
        moved = np.where(groups == group, others, positions[rows])
        if np.isin(saved, moved).sum() > np.isin(saved, positions[rows]).sum():
            positions[rows] = moved
    left = len(np.setdiff1d(saved, positions[rows]))
    explained = len(unexplained) - left
    if not explained:
        return match
    # Checkpoints on a schedule of their own meet so many validations with at most this probability.
    chance = math.log(math.comb(len(unexplained), explained)) + explained * math.log(len(np.unique(others)) / last)
    is_shown = chance < math.log(_COINCIDENCE) or (not left and len(saved) > 1)
    return Match(replace(axis, positions=positions), scale) if is_shown else match


def doubtful_shift(logged: np.ndarray, match: Match, checkpoints_from_zero: bool) -> int:
    """What to add to these positions if the log and the run count one from 0 and the other from 1. Else 0."""
    axis, scale = match
    if _is_settled(match):
        return 0
    # A framework's 0 is surely the untrained model, so it says nothing about how the run counts.
    logged, stored = logged[(logged == np.floor(logged)) & (logged >= axis.counts_completed)], scale.known
    if not logged.size or not stored.size:
        return 0
    beyond = logged[-1] - stored[-1]
    origin = 1 if axis.counts_completed else _origin(logged)
    if beyond == -1 and origin != 1:
        return 1
    if scale.unit != "update" and origin == 0 and _origin(stored) != 0:
        return 1
    may_lag = beyond == 1 or checkpoints_from_zero or _origin(stored) == 0
    if scale.unit != "update" and beyond > 0 and origin != 0 and scale.own and may_lag:
        return -1
    return missed_by_one(logged, match)


def missed_by_one(logged: np.ndarray, match: Match) -> int:
    """The shift by one that puts over twice as many of these positions on the run's steps. Else 0."""
    if _is_settled(match):
        return 0
    hits = {move: np.isin(match.scale.known, logged + move).sum() for move in (0, 1, -1)}
    best = max(hits, key=hits.__getitem__)
    return best if hits[best] > 2 * hits[0] else 0


def _is_settled(match: Match) -> bool:
    """Both sides count what is completed."""
    return match.axis.counts_completed and (not match.scale.own or match.scale.unit == "update")


def _origin(numbers: np.ndarray) -> int | None:
    """Where a count seems to start. Every fifth epoch is 4, 9, 14 from 0, and 5, 10, 15 from 1."""
    whole = numbers.astype(int)
    if whole[0] == 0 or (len(whole) > 1 and np.gcd.reduce(whole + 1) > np.gcd.reduce(whole)):
        return 0
    return 1 if whole[0] == 1 or np.gcd.reduce(whole) > 1 else None
