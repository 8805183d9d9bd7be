"""Presents a run, or plain arrays, as matrices by step with the samples that they share."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...common.arrays import as_numpy
from ...common.display import Displayed
from ...common.errors import InputError
from ...store import Run, open_run, sample_rows
from ...store.tasks import prepare_labels, task_named, task_of
from .checks import whole_number
from .rows import Rows, UnusableRowsError


@dataclass(frozen=True, eq=False, repr=False)
class Samples(Displayed):
    """What each embedded row is."""

    rows: np.ndarray  # row numbers in the probe or array
    sample_ids: np.ndarray
    positions: np.ndarray | None  # for token tasks, the position in the sample
    labels: np.ndarray | None  # class numbers, with -100 for none, or a single regression target as floats
    class_names: list[str] | None
    probe: str | None
    layer: str | None

    @property
    def classes(self) -> np.ndarray | None:
        """The labels, if they are classes."""
        return self.labels if self.labels is not None and self.labels.dtype.kind == "i" else None

    def required_classes(self, user: str) -> np.ndarray:
        if self.classes is None or self.classes.max() < 0:
            raise InputError(f"{user} needs a class for each row, and these rows have none: give labels.")
        return self.classes

    def class_name(self, number: int) -> str:
        if number < 0:
            return "no label"
        return self.class_names[number] if self.class_names and number < len(self.class_names) else str(number)


class StepMatrices:
    """`data` is a run or its address; otherwise an array or, if it `is_sequence`, one array for each step."""

    def __init__(
        self, data: Any, probe: str | None, layer: str | None, labels: Any, max_rows: int | None, is_sequence: bool
    ) -> None:
        self.run = open_run(data) if isinstance(data, Run | str | os.PathLike) else None
        if self.run:
            probe, layer = self.run.probe_name(probe), self.run.layer_name(layer)
            self.steps, height = self.run.steps_with(probe, layer), self.run.probes[probe].rows
            if not self.steps:
                raise InputError(f"No step of {self.run.address} holds layer {layer!r} for probe {probe!r}.")
        elif probe is not None or layer is not None:
            raise InputError("A plain array has no probes or layers: leave them out, or pass a run.")
        else:
            user = "Each step of a trajectory, along the first axis," if is_sequence else "An embedding"
            self._arrays = [_checked_array(each, user) for each in (_each_step(data) if is_sequence else [data])]
            self.steps, height = list(range(len(self._arrays))), self._arrays[0].shape[0]
            if any(array.shape[0] != height for array in self._arrays):
                raise InputError("The steps differ in their number of rows: each needs the same samples in order.")
        self._is_sequence = is_sequence
        rows = sample_rows(height, None if max_rows is None else whole_number("max_rows", max_rows, 2, 2**63))
        self.notes = [f"Embedded a random {len(rows):,} of the {height:,} rows."] if len(rows) < height else []
        values, names = self._labels(labels, probe, height)
        positions = self.run.positions(probe) if self.run else None
        self.samples = Samples(
            rows,
            self.run.sample_ids(probe)[rows] if self.run else rows,
            None if positions is None else positions[rows],
            None if values is None else values[rows],
            names,
            probe,
            layer,
        )

    def _labels(self, given: Any, probe: str | None, height: int) -> tuple[np.ndarray | None, list[str] | None]:
        if given is not None:
            prepared = prepare_labels(given)
            values, task, names = prepared.values, task_named(prepared.task), list(prepared.class_names or ()) or None
            if len(values) != height:
                raise InputError(f"There are {len(values):,} labels for {height:,} rows: give one for each row.")
        elif self.run and probe and (stored := self.run.labels(probe)) is not None:
            values, task, names = stored, task_of(self.run.probes[probe]), self.run.class_names(probe)
        else:
            return None, None
        if (classes := task.classes(values)) is not None:
            return classes, names
        return values[:, 0] if values.shape[1] == 1 else None, None

    def single_step(self, step: int | None) -> int | None:
        """`step` of a run, by default its last. An array has none."""
        if self.run:
            return self.steps[-1] if step is None else step
        if step is not None:
            raise InputError("A plain array has no steps: leave the step out, or pass a run.")
        return None

    def several_steps(self, steps: Iterable[int] | slice | None) -> list[int]:
        if steps is None or isinstance(steps, slice):
            wanted = self.steps[steps or slice(None)]
        else:
            asked = set(steps)
            if missing := asked.difference(self.steps):
                first, last = self.steps[0], self.steps[-1]
                raise InputError(f"There is no step {missing.pop()!r} to embed: the steps run from {first} to {last}.")
            wanted = [step for step in self.steps if step in asked]
        if not wanted:
            raise InputError("No step was chosen: name at least one.")
        return wanted

    def rows(self, step: int | None) -> Rows:
        samples = self.samples
        if self.run and step is not None:
            name = f"Step {step} of {self.run.name}"
            if not self.run.is_finite(step, samples.probe, samples.layer):
                raise UnusableRowsError(f"{name} holds NaN or infinity, so it cannot be embedded.")
            return Rows(self.run.activations(step, samples.probe, samples.layer), samples.rows, name)
        return Rows(self._arrays[step or 0], samples.rows, f"Step {step}" if self._is_sequence else "The array")


def _each_step(data: Any) -> list[Any]:
    if not hasattr(data, "__len__") or not len(data) or len(getattr(data, "shape", range(3))) < 3:
        raise InputError("A trajectory needs a run, a list of arrays, or one array of steps by rows by columns.")
    return list(data)


def _checked_array(values: Any, user: str) -> Any:
    """Anything with NumPy's dtype and slicing stays where it is, which may be on disk."""
    if not isinstance(getattr(values, "dtype", None), np.dtype) or isinstance(values, np.matrix):
        values = as_numpy(values)
    if values.dtype.kind in "OSUTcmM" or values.dtype.names:
        raise InputError(f"Only dense arrays of real numbers can be embedded, not {values.dtype}: convert it first.")
    if hasattr(values, "toarray") or np.ma.is_masked(values):
        raise InputError("A sparse or masked array cannot be embedded: convert it with .toarray() or .filled().")
    if len(values.shape) < 2 or values.shape[0] < 2 or not all(values.shape):
        raise InputError(f"{user} needs two rows or more, each with some values, not shape {tuple(values.shape)}.")
    return values
