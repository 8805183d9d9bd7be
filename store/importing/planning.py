"""Pairs activations with their steps, labels and heads, and checks every shape before anything is written."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...common.errors import InputError
from ...common.step_names import unit_of
from ...common.wording import listed
from ..checks import checked_step
from ..format.schema import DEFAULT_PROBE, MAX_COLUMNS, MAX_ROWS
from .catalogue import FoundArray
from .dumped import Dumped
from .names import Kind, StepNumbers, spelled_alike, step_numbers, tidied
from .text_lists import ids_as_written

MAX_STEPS = 100_000


class ArrayPart(NamedTuple):
    """An array, or one step of an array that holds them all."""

    array: Dumped
    at: int | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape[self.at is not None :]


@dataclass
class StepPlan:
    """One probe at one step."""

    step: int
    activations: ArrayPart
    number_in_name: int | None = None
    updates: int | None = None
    weight: ArrayPart | None = None
    transposed: bool = False
    bias: ArrayPart | None = None


@dataclass
class ProbePlan:
    name: str
    frames: list[StepPlan]
    unit: str | None
    columns: dict[Kind, np.ndarray] = field(default_factory=dict)  # labels, sample ids and class names
    origins: dict[Kind, Dumped] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.frames[0].activations.shape[:2]


@dataclass
class Planner:
    entries: list[FoundArray]
    probe: str | None
    steps: Sequence[int] | None
    step_unit: str | None
    fixed_head: bool
    notes: list[str] = field(default_factory=list)
    used: set[Dumped] = field(default_factory=set)  # beside the activations

    def plan(self) -> list[ProbePlan]:
        groups: dict[str | None, list[FoundArray]] = {}
        for entry in self.entries:
            if entry.kind == "activations":
                groups.setdefault(entry.probe, []).append(entry)
        if self.probe and len(groups) > 1:
            raise InputError(
                f"The files hold several probes ({listed(name or DEFAULT_PROBE for name in groups)}), and --probe "
                "names one: name each as PROBE=FILES instead."
            )
        if None in groups and DEFAULT_PROBE in groups:
            raise InputError(f"{groups[None][0].array} does not say which probe it holds: name it as PROBE=FILES.")
        self._probes = set(groups)
        plans = [self._plan_probe(name, group) for name, group in groups.items()]
        for plan in plans[1:]:
            if plan.shape[1] != plans[0].shape[1]:
                raise _other_shape(plan.frames[0].activations, plans[0].frames[0].activations, "of one layer")
        return sorted(plans, key=lambda plan: plan.name != DEFAULT_PROBE)

    def _plan_probe(self, probe: str | None, group: list[FoundArray]) -> ProbePlan:
        for entry in group:
            _check_activations(entry.array, alone=len(group) == 1)
        frames, unit = self._stack(probe, group[0]) if _is_stack(group[0].array) else self._files(probe, group)
        for frame in frames:
            if frame.activations.shape[:2] != frames[0].activations.shape[:2]:
                raise _other_shape(frame.activations, frames[0].activations, "of the same samples at every step")
        if len({frame.step for frame in frames}) < len(frames):
            raise InputError(f"The steps of {group[0].array} repeat a number: give each its own with --steps.")
        plan = ProbePlan(self.probe or probe or DEFAULT_PROBE, frames, unit)
        for kind in ("class_names", "labels", "sample_ids"):
            self._add_column(plan, kind, self._companions(kind, probe))
        self._add_head(plan, self._companions("weight", probe), self._companions("bias", probe))
        return plan

    def _companions(self, kind: Kind, probe: str | None) -> list[FoundArray]:
        """The arrays of this kind that belong with a probe's activations."""
        entries = self._belonging(kind, probe)
        self.used.update(entry.array for entry in entries)
        return entries

    def _belonging(self, kind: Kind, probe: str | None) -> list[FoundArray]:
        entries = [entry for entry in self.entries if entry.kind == kind]
        for entry in entries:
            if entry.probe_stated and entry.kind_stated and entry.probe not in {*self._probes, self.probe or "train"}:
                raise InputError(f"{entry.array} is given for the probe {entry.probe!r}, which has no activations.")
        names = {probe, self.probe or probe or DEFAULT_PROBE}
        own = [entry for entry in entries if entry.probe in names]
        unassigned = [entry for entry in entries if entry.probe is None]
        if len(self._probes) == 1:
            return own or unassigned or [entry for entry in entries if entry.kind_stated]
        if own or kind not in ("labels", "sample_ids"):
            return own or unassigned or [entry for entry in entries if entry.probe not in self._probes]
        # Another probe of the same size would take them with no error.
        if unassigned and None not in self._probes:
            raise InputError(
                f"{unassigned[0].array} does not say which probe it belongs to: give it as "
                f"--{kind.removeprefix('sample_')} {probe}={unassigned[0].array}."
            )
        return []

    def _given_steps(self, count: int, what: str) -> list[int]:
        assert self.steps is not None
        if len(self.steps) != count:
            raise InputError(f"{len(self.steps):,} steps are given for {count:,} {what}.")
        return [checked_step(step) for step in self.steps]

    def _stack(self, probe: str | None, entry: FoundArray) -> tuple[list[StepPlan], str | None]:
        array, unit = entry.array, None
        count = array.shape[0]
        stored = [entry.array for entry in self._belonging("steps", probe) if entry.array.shape]
        if self.steps is not None:
            steps = self._given_steps(count, f"along the first axis of {array}")
        elif stored:
            if not (numbers := next((found for found in stored if found.shape == (count,)), None)):
                raise InputError(f"{stored[0]} has shape {stored[0].shape}, but {array} {count:,} steps: give --steps.")
            self.used.add(numbers)
            steps = [checked_step(step) for step in numbers.values().tolist()]
            unit = _step_unit(numbers.key.rpartition("/")[2] or numbers.path.stem)
        elif (named := step_numbers([entry.name])) and named.unit:
            raise InputError(
                f"{array} is named after one step but has shape {array.shape}: pool it to rows by units or, "
                "if its first axis is steps, number them with --steps."
            )
        else:
            steps = list(range(1, count + 1))
            self.notes.append(f"Read {array} as {count:,} steps, numbered from 1; --steps gives other numbers.")
        return [StepPlan(step, ArrayPart(array, index)) for index, step in enumerate(steps)], unit

    def _files(self, probe: str | None, group: list[FoundArray]) -> tuple[list[StepPlan], str | None]:
        named = step_numbers([entry.name for entry in group], self.step_unit)
        in_names: Sequence[int | None] = named.numbers if named else [None] * len(group)
        found = named if named and named.unit else self._stored_steps(probe, group) or named
        if self.steps is not None:
            # In the order of their own numbers, since a shell puts 10 before 2.
            ranks = np.argsort(np.argsort(found.numbers)) if found else range(len(group))
            given = self._given_steps(len(group), "arrays of activations")
            found = StepNumbers([given[rank] for rank in ranks], found and found.unit)
        elif not found and len(group) == 1:
            found = StepNumbers([1])
            self.notes.append(f"{group[0].array} names no step, and became step 1; --steps gives another number.")
        elif not found:
            odd = [entry for entry in group if not any(map(str.isdigit, entry.name))]
            raise InputError(
                f"Cannot tell one step for each of {listed((str(entry.array) for entry in odd or group), 4)}. Name one "
                "array for each step, as in epoch_3.npy, choose among a file's arrays with --key, or give --steps."
            )
        frames = [
            StepPlan(step, ArrayPart(entry.array), number, found.updates[index] if found.updates else None)
            for index, (entry, step, number) in enumerate(zip(group, found.numbers, in_names, strict=True))
        ]
        return sorted(frames, key=lambda frame: frame.step), found.unit

    def _stored_steps(self, probe: str | None, group: list[FoundArray]) -> StepNumbers | None:
        """From a number such as `epoch` that each file holds."""
        for unit in ("epoch", "update", "step"):
            stored = {
                entry.array.path: entry.array
                for entry in self._companions("steps", probe)
                if entry.array.shape in ((), (1,)) and _step_unit(entry.name.rpartition("/")[2]) == unit
            }
            if len({entry.array.path for entry in group} & stored.keys()) == len(group):
                return StepNumbers([checked_step(stored[entry.array.path].values().item()) for entry in group], unit)
        return None

    def _add_column(self, plan: ProbePlan, kind: Kind, entries: list[FoundArray]) -> None:
        first, what = plan.frames[0].activations, kind.replace("_", " ")
        for entry in entries:
            values = _column_values(entry.array, kind, plan.columns.get("class_names"))
            for_each_step = first.at is not None and values.shape[:2] == first.array.shape[:2] and kind != "class_names"
            for column in values if for_each_step else [values]:
                if kind != "class_names" and column.shape[:1] != plan.shape[:1]:
                    hint = ", read as steps by rows by units," if first.at is not None else ""
                    raise InputError(
                        f"{entry.array} holds {len(np.atleast_1d(column)):,} {what}, but {first.array}{hint} has "
                        f"{plan.shape[0]:,} rows: give one for each row."
                    )
                known = plan.columns.setdefault(kind, column)
                origin = plan.origins.setdefault(kind, entry.array)
                if not np.array_equal(known, column, equal_nan=known.dtype.kind == column.dtype.kind == "f"):
                    raise InputError(
                        f"The {what} in {entry.array} differ from those in {origin}: every step must hold the same "
                        "samples in the same order, so dump them with no shuffling."
                    )
        if kind == "labels" and entries and (alike := spelled_alike(plan.columns[kind].reshape(-1))):
            self.notes.append(f"The labels {listed(alike)} are spelled alike, and were kept as separate classes.")

    def _add_head(self, plan: ProbePlan, weights: list[FoundArray], biases: list[FoundArray]) -> None:
        if biases and not weights:
            raise InputError(f"{biases[0].array} is a head's bias, but its weight is missing: give it with --weight.")
        if not weights:
            return
        units = plan.shape[1]
        bias_parts = self._by_frame(plan, biases, 1) if biases else [None] * len(plan.frames)
        for frame, weight, bias in zip(plan.frames, self._by_frame(plan, weights, 2), bias_parts, strict=True):
            if (first := plan.frames[0].weight) and weight.shape != first.shape:
                raise InputError(f"{weight.array} has shape {weight.shape}, but {first.array} has {first.shape}.")
            if units not in weight.shape:
                raise InputError(
                    f"{weight.array} has shape {weight.shape}, so it is not the head of a layer of {units:,} units: "
                    "give the last linear layer with --weight."
                )
            # Keras and Flax keep units by outputs, which only the name gives away if the two are equal.
            square = weight.shape[0] == weight.shape[1]
            frame.transposed = (
                "kernel" in (weight.array.key or weight.array.path.name) if square else weight.shape[0] == units
            )
            frame.weight, frame.bias = weight, bias
            if bias and bias.shape != (weight.shape[frame.transposed],):
                raise InputError(f"{bias.array} has shape {bias.shape}, which does not fit {weight.array}.")
        if square and not frame.transposed:
            self.notes.append("The head is square, and was read as outputs by units; call it 'kernel' if it is not.")

    def _by_frame(self, plan: ProbePlan, entries: list[FoundArray], dimensions: int) -> list[ArrayPart]:
        """A head's weight or bias at each step."""
        frames, first = plan.frames, entries[0].array
        if len(entries) == 1 and len(first.shape) == dimensions + 1:
            if first.shape[0] != len(frames):
                raise InputError(f"{first} holds a head for {first.shape[0]:,} steps, not for {len(frames):,}.")
            return [ArrayPart(first, index) for index in range(len(frames))]
        if wrong := [entry.array for entry in entries if len(entry.array.shape) != dimensions]:
            raise InputError(f"{wrong[0]} has shape {wrong[0].shape}, which is not a head's: give it with --weight.")
        if len(entries) == 1 and (len(frames) == 1 or self.fixed_head):
            return [ArrayPart(first)] * len(frames)
        if len(entries) == 1:
            raise InputError(
                f"{first} is one head for {len(frames):,} steps, and would give wrong losses at all but its own: "
                "give one for each step or, if it never changed, --fixed-head."
            )
        by_file = {entry.array.path: entry.array for entry in entries}
        if len(by_file) == len(entries) and by_file.keys() == {frame.activations.array.path for frame in frames}:
            return [ArrayPart(by_file[frame.activations.array.path]) for frame in frames]
        named = step_numbers([entry.name for entry in entries], self.step_unit)
        if not named:
            raise InputError(
                f"Cannot tell one step for each of {listed((str(entry.array) for entry in entries), 4)}: name the "
                "last linear layer of each step, as in --weight 'head_*.npz:fc.weight'."
            )
        by_number = dict(zip(named.numbers, entries, strict=True))
        numbers = [frame.step if frame.number_in_name is None else frame.number_in_name for frame in frames]
        if missing := [number for number in numbers if number not in by_number]:
            raise InputError(f"Step {missing[0]} has no head beside {first}: give one for each step.")
        return [ArrayPart(by_number[number].array) for number in numbers]


def _column_values(array: Dumped, kind: Kind, class_names: np.ndarray | None) -> np.ndarray:
    if kind == "sample_ids":
        return array.values() if array.cells is None else ids_as_written(array)
    if array.cells is not None and kind == "class_names":
        return tidied(array.cells)
    # With classes called 01, 02 and 03, the label 01 is the first of them and not number 1.
    if (
        array.cells is not None
        and class_names is not None
        and any(re.match("0[0-9]", cell) for cell in array.cells.flat)
    ):
        return array.cells if {*array.cells.flat} <= {"", *class_names.flat} else array.values()
    return tidied(array.values())


def _step_unit(word: str) -> str | None:
    return "step" if (unit := unit_of(word)) == "checkpoint" else unit


def _is_stack(array: Dumped) -> bool:
    return len(array.shape) == 3


def _check_activations(array: Dumped, alone: bool) -> None:
    if array.dtype.kind not in "fiub":
        if array.dtype.hasobject:
            array.values()  # says why it is refused
        raise InputError(f"{array} holds {array.dtype}, not real numbers: choose the activations with --key.")
    # Global pooling leaves axes of length 1.
    shape = array.shape[:2] if array.shape[2:] == (1, 1) else array.shape
    if len(shape) not in ((2, 3) if alone else (2,)) or not all(shape):
        raise InputError(
            f"{array} has shape {array.shape}: activations are rows by units for each step, or one array of steps by "
            "rows by units. Pool or flatten any other axes, or choose another array with --key."
        )
    if shape[-1] > MAX_COLUMNS or max(shape) > MAX_ROWS or (len(shape) == 3 and shape[0] > MAX_STEPS):
        raise InputError(f"{array} has shape {shape}, beyond 100,000 steps, 2**31 rows or 2**20 units.")


def _other_shape(part: ArrayPart, first: ArrayPart, remedy: str) -> InputError:
    return InputError(
        f"{part.array} has shape {part.shape}, but {first.array} has {first.shape}: give the activations {remedy}."
    )
