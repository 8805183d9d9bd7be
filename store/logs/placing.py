"""Places one log's values at a run's steps, and refuses where their place is in doubt."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ...common.errors import InputError
from ...common.wording import counted, listed
from ..format.schema import MAX_STEP
from ..run import Run
from ..series import SeriesInfo
from .alignment import Match, StepScales, choose, doubtful_shift, missed_by_one, possible_matches
from .axes import Axis, SeriesGroup
from .curve_check import CurveCheck, Placement
from .joining import Timeline, join, timeline
from .reading import Log
from .repeats import count_replaced, is_interleaved, trainings_in

# Every command reads a run's series on opening it, so what lies between its steps is kept only up to this.
MAX_VALUES_BETWEEN_STEPS = 100_000


class JoinOptions(NamedTuple):
    step_column: str | None
    offset: int | None
    rule: str
    part: int | None


@dataclass
class PlacedLog:
    log: Log
    rule: str = ""  # how its numbers were matched to steps
    values: dict[str, dict[int, float]] = field(default_factory=dict)  # by series and step
    joins: dict[str, str] = field(default_factory=dict)  # by series: "exact", "last" or "mean"
    notes: list[str] = field(default_factory=list)


class Placer:
    def __init__(self, run: Run, options: JoinOptions, facts: Mapping[str, SeriesInfo]) -> None:
        self._run, self._options, self._facts = run, options, facts
        self._scales = StepScales(run)

    def _is_held_out(self, name: str) -> bool:
        return self._facts[name].role not in (None, "train")

    def _matches(self, log: Log) -> list[Match | None]:
        """For each group. Where no range fits, an offset says that the likeliest match is the right one."""
        groups = [group.moved(self._options.offset) for group in log.groups]
        matches = [choose(group, self._scales, self._options.step_column) for group in groups]
        if self._options.offset is None or any(matches):
            return matches
        return [[*possible_matches(group, self._scales), Match(group.axes[0], self._scales.own)][0] for group in groups]

    def place(self, log: Log) -> PlacedLog:
        log = self._one_training(log)
        placed = PlacedLog(log, notes=list(log.notes))
        alike: dict[str, list[tuple[SeriesGroup, Match, bool]]] = {}
        for group, chosen in zip(log.groups, self._matches(log), strict=True):
            match, is_confirmed = self._checked_match(placed, group, chosen)
            if match:
                alike.setdefault(str(match), []).append((group, match, is_confirmed))
        between: dict[str, Timeline] = {}
        rules = []
        for rule, members in alike.items():
            if self._options.offset is None and not any(is_confirmed for _, _, is_confirmed in members):
                self._check_origin(log, [(group, match) for group, match, _ in members])
            for group, match, _ in members:
                between |= self._join(placed, group, match)
            names = [name for group, _, _ in members for name in group.series]
            rules.append(f"{rule} for {listed(names, 3)}" if len(alike) > 1 else rule)
        self._keep_between_steps(placed, between)

        by = f", written by {log.framework.title}," if log.framework.title else ""
        placed.rule = f"Joined {log.path.name}{by} by matching {'; '.join(rules) or 'nothing'}."
        if misfits := [name for name in log.series if name not in placed.values]:
            placed.notes.append(
                f"Left out, as not counted like the run's steps: {listed(misfits)}. --step-column joins equal numbers."
            )
        steps = set(self._run.steps)
        if missed := [name for name, values in placed.values.items() if steps and steps.isdisjoint(values)]:
            placed.notes.append(
                f"Never logged at one of the run's steps: {listed(missed)}. "
                "--join last takes the latest value before each."
            )
        return placed

    def _one_training(self, log: Log) -> Log:
        """The log itself, or the part that was asked for where its numbers start again."""
        matches = self._matches(log)
        trainings = trainings_in(
            {
                name: (match.axis if match else group.axes[0], column)
                for group, match in zip(log.groups, matches, strict=True)
                for name, column in group.series.items()
                if match or not any(matches)
            }
        )
        part, count = self._options.part, len(trainings)
        if part is None and count > 1:
            raise InputError(
                f"The numbers in {log.path} start again, so it holds {count:,} trainings, or one that was resumed "
                f"with a new count. Choose one with --part, from 1 to {count:,} in the order written. --offset moves "
                "a resumed part to its place."
            )
        if part is not None and not 1 <= part <= count:
            raise InputError(f"{log.path} holds {counted(count, 'training')}, so it has no part {part}.")
        if part is None or count == 1:
            return log
        kept = trainings[part - 1]
        groups = (group._replace(series={n: kept[n] for n in group.series if n in kept}) for group in log.groups)
        return replace(log, groups=[group for group in groups if group.series])

    def _checked_match(self, placed: PlacedLog, group: SeriesGroup, match: Match | None) -> tuple[Match | None, bool]:
        """The group's match, and whether the run's own curve confirms it."""
        offset = self._options.offset
        if not (curve := CurveCheck(self._run, group, self._facts)):
            return match, False

        def is_confirmed(match: Match) -> bool:
            ours = curve.placed(match)
            shifted = [curve.placed(match._replace(axis=match.axis.moved(match.axis.shift + move))) for move in (-1, 1)]
            rivals = curve.neighbours(ours) + [other for other in shifted if np.isfinite(other).sum(axis=1).max() > 2]
            return all(curve.prefers(ours, other) for other in rivals)

        match = match or next(filter(is_confirmed, possible_matches(group.moved(offset), self._scales)), None)
        if not match:
            return None, False
        ours = curve.placed(match)
        best, remedy = ours, None
        for other, advice in self._rivals(group, curve, ours):
            if curve.prefers(other, ours) and (remedy is None or curve.prefers(other, best)):
                best, remedy = other, advice
        if remedy and offset is None:
            raise InputError(
                f"Joined by matching {match}, {placed.log.path} does not follow the curve that the run computed from "
                f"its own checkpoints. It fits clearly better {remedy}. --offset {match.axis.shift} joins it as it is."
            )
        placed.notes += [f"The run's own curve fits the log clearly better {remedy}."] if remedy else []
        return match, is_confirmed(match)

    def _rivals(self, group: SeriesGroup, curve: CurveCheck, ours: Placement) -> Iterator[tuple[Placement, str]]:
        """Other places for the values, each with the way to get it."""
        for offset in (0, 1, -1, 2):
            if match := choose(group.moved(offset), self._scales, self._options.step_column):
                yield curve.placed(match), f"with --offset {offset}"
        for axis in group.axes:
            for offset in (0, 1):
                match = Match(axis.moved(offset), self._scales.own)
                yield curve.placed(match), f"with --step-column {shlex.quote(axis.column)} --offset {offset}"
        remedy = "add a column with the run's step numbers, and name it with --step-column"
        for other, when in zip(curve.neighbours(ours), ("earlier", "later"), strict=True):
            yield other, f"one checkpoint {when}: {remedy}"
        yield curve.in_order(), f"with one value for each checkpoint, so it counts something else: {remedy}"

    def _check_origin(self, log: Log, members: list[tuple[SeriesGroup, Match]]) -> None:
        """Refuse if the log and the run may count one from 0 and the other from 1."""
        match = members[0][1]
        columns = {name: m.axis.positions[column.rows] for group, m in members for name, column in group.series.items()}
        held_out = [positions for name, positions in columns.items() if self._is_held_out(name)]
        if not held_out and match.scale.unit == "update":
            return  # one update more or less changes nothing about a training curve
        logged, stored = np.unique(np.concatenate(list(columns.values()))), match.scale.known
        logged, from_zero = logged[np.isfinite(logged)], log.framework.names_checkpoints_from_zero
        shift = doubtful_shift(logged, match, from_zero)
        if not shift and held_out:
            shift = missed_by_one(np.concatenate(held_out), match)
        if shift and match.axis.counts_completed:
            raise InputError(
                f"The run does not say how many epochs were complete at its steps, which may count from 0. To join "
                f"{log.path}, give --offset {match.axis.shift + shift} if the first epoch ends at step {1 + shift}, "
                f"or --offset {match.axis.shift} if it ends at step 1."
            )
        if shift:
            raise InputError(
                f"{match.axis.column!r} runs from {logged[0]:.15g} to {logged[-1]:.15g} in {log.path}, but "
                f"{match.scale} from {stored[0]:.15g} to {stored[-1]:.15g}, so they may be one apart. Give --offset "
                f"{shift} if the log's {logged[0]:.15g} is the run's {logged[0] + shift:.15g}, or --offset 0 if equal "
                "numbers belong together."
            )

    def _join(self, placed: PlacedLog, group: SeriesGroup, match: Match) -> dict[str, Timeline]:
        """Gives the run's steps their values, and returns the series by step number where the log has such numbers."""
        rule, numbering, between, replaced = self._options.rule, self._numbering(group, match), {}, 0
        for name, column in group.series.items():
            if rule == "auto" and self._is_held_out(name) and is_interleaved(group, column):
                raise InputError(
                    f"{placed.log.path} has several values of {name!r} for one {match.axis.column!r}. If they are of "
                    "several trainings, call the column that tells them apart 'run'; else give --join last."
                )
            series = timeline(match.axis.positions[column.rows], column.values)
            joined, exact = join(series, match.scale.positions, rule, self._is_held_out(name))
            placed.values[name] = {self._run.steps[at]: value for at, value in joined.items()}
            placed.joins[name] = "exact" if exact else "mean" if rule == "mean" else "last"
            if len(series.values) < len(column.rows):
                replaced += count_replaced(match.axis.positions[column.rows], column.values)
            if numbering and rule != "mean":
                between[name] = timeline(numbering.positions[column.rows], column.values)
        if replaced:
            placed.notes.append(
                f"A later value at the same {match.axis.column!r} replaced {counted(replaced, 'value')}."
            )
        return between

    def _numbering(self, group: SeriesGroup, match: Match) -> Axis | None:
        """The axis, if any, that counts just as the run numbers its steps."""
        scales = self._scales
        if scales.is_numbered_by(match.scale):
            return match.axis
        others = (axis for axis, scale in possible_matches(group, scales) if scales.is_numbered_by(scale))
        return next((axis for axis in others if axis.counts_completed and axis.unit == scales.own.unit), None)

    def _keep_between_steps(self, placed: PlacedLog, series: Mapping[str, Timeline]) -> None:
        """Values at steps with no checkpoint still show the curve, and serve checkpoints that are recorded later."""
        room, too_long = MAX_VALUES_BETWEEN_STEPS, []
        for name in sorted(series, key=lambda name: len(series[name].positions)):
            positions, values = series[name]
            free = (positions == np.floor(positions)) & (np.abs(positions) <= MAX_STEP)
            free &= ~np.isin(positions, self._scales.own.positions)
            if (count := int(np.count_nonzero(free))) > room:
                too_long.append(name)
                continue
            room -= count
            placed.values[name] |= dict(zip(positions[free].astype(int).tolist(), values[free].tolist(), strict=True))
        if too_long:
            placed.notes.append(f"Too long to keep between the run's steps, so kept at them: {listed(too_long)}.")
