"""Presents a run, or plain arrays, as matrices by step with the samples that they share."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import numpy as np

from ...common.arrays import as_numpy
from ...common.errors import InputError
from ...common.wording import listed
from ...store import Run, open_run, sample_rows
from ...store.tasks import prepare_labels, task_named
from ..display import Displayed
from ..measure.classes import common_classes
from .checks import whole_number
from .rows import Rows, UnusableRowsError

Distance = Literal["euclidean", "cosine"]


@dataclass(frozen=True, eq=False, repr=False)
class Samples(Displayed):
    """What each embedded row is."""

    rows: np.ndarray  # row numbers in the probe or array
    sample_ids: np.ndarray
    positions: np.ndarray | None  # for token tasks, the position in the sample
    labels: np.ndarray | None  # class numbers, with -100 for none, or a single regression target as floats
    class_names: list[str] | None
    probe: str | None  # several are joined by " + "
    layer: str | None
    probes: np.ndarray | None = field(default=None, kw_only=True)  # each row's, if there are several

    @property
    def classes(self) -> np.ndarray | None:
        """The labels, if they are classes."""
        return self.labels if self.labels is not None and self.labels.dtype.kind == "i" else None

    def required_classes(self, user: str) -> np.ndarray:
        """Internal: the classes, or an error that names the `user` who needs them."""
        if self.classes is None or self.classes.max() < 0:
            raise InputError(f"{user} needs a class for each row, and these rows have none: give labels.")
        return self.classes

    def class_name(self, number: int) -> str:
        """Internal: how a figure prints the class `number`."""
        if number < 0:
            return "no label"
        return self.class_names[number] if self.class_names and number < len(self.class_names) else str(number)


class StepMatrices:
    """`data` is a run or its address; otherwise an array or, if it `is_sequence`, one array for each step.

    The `samples` are the rows of `probe`, which a method is fitted to, and then those of the `placed` probes.
    """

    def __init__(
        self,
        data: Any,
        probe: str | Sequence[str] | None,
        layer: str | None,
        labels: Any,
        max_rows: int | None,
        is_sequence: bool,
        placed: str | Sequence[str] | None = None,
        distance: Distance = "euclidean",
    ) -> None:
        if distance not in get_args(Distance):
            raise InputError(f"distance must be {' or '.join(get_args(Distance))}, not {distance!r}.")
        self.distance, self._is_sequence = distance, is_sequence
        self._fitted, self.placed = ([each] if isinstance(each, str) else list(each or ()) for each in (probe, placed))
        self.run = run = open_run(data) if isinstance(data, Run | str | os.PathLike) else None
        if run:
            self._fitted, layer = self._fitted or [run.probe_name()], run.layer_name(layer)
            heights = {name: run.probes[run.probe_name(name)].rows for name in self._fitted + self.placed}
            if len(heights) < len(self._fitted + self.placed):
                raise InputError("A probe is named twice: embed it or place it, once.")
            self.steps = sorted(set.intersection(*(set(run.steps_with(name, layer)) for name in heights)))
            if not self.steps:
                raise InputError(f"No step of {run.address} holds layer {layer!r} for probe {listed(heights)}.")
        elif self._fitted or self.placed or layer is not None:
            raise InputError("A plain array has no probes or layers: leave them out, or pass a run.")
        else:
            user = "Each step of a trajectory, along the first axis," if is_sequence else "An embedding"
            self._arrays = [_checked_array(each, user) for each in (_each_step(data) if is_sequence else [data])]
            self.steps, self._fitted, heights = list(range(len(self._arrays))), [""], {"": self._arrays[0].shape[0]}
            if any(array.shape[0] != heights[""] for array in self._arrays):
                raise InputError("The steps differ in their number of rows: each needs the same samples in order.")
        most = None if max_rows is None else whole_number("max_rows", max_rows, 2, 2**63)
        self._chosen = {name: sample_rows(height, most) for name, height in heights.items()}
        self.fitted_rows = sum(len(self._chosen[name]) for name in self._fitted)
        self.samples = self._samples(list(heights.values()), labels, layer)
        count, total = len(self.samples.rows), sum(heights.values())
        self.notes = [f"Embedded a random {count:,} of the {total:,} rows."] if count < total else []
        if self.placed:
            self.notes.append(f"The rows of {listed(self.placed)} were placed afterwards, and are not scored.")

    def _samples(self, heights: list[int], given_labels: Any, layer: str | None) -> Samples:
        run, names, chosen = self.run, list(self._chosen), list(self._chosen.values())
        rows = np.concatenate(chosen)

        def joined(columns: Sequence[np.ndarray | None]) -> np.ndarray | None:
            parts = [column[each] for column, each in zip(columns, chosen, strict=True) if column is not None]
            return np.concatenate(parts) if len(parts) == len(chosen) else None

        by_probe, class_names = self._labels(given_labels, heights)
        if not run:
            return Samples(rows, rows, None, joined(by_probe), class_names, None, None)
        ids = np.concatenate([run.sample_ids(name)[each] for name, each in self._chosen.items()])
        positions = joined([*map(run.positions, names)])
        probes = np.repeat(names, [*map(len, chosen)]) if names[1:] else None
        return Samples(rows, ids, positions, joined(by_probe), class_names, " + ".join(names), layer, probes=probes)

    def _labels(self, given: Any, heights: list[int]) -> tuple[Sequence[np.ndarray | None], list[str] | None]:
        """For each probe its classes or its single target, and the classes' names."""
        run = self.run
        targets: Sequence[np.ndarray | None] = [None] * len(heights)
        if given is not None:
            prepared = prepare_labels(given)
            if len(prepared.values) != sum(heights):
                raise InputError(
                    f"There are {len(prepared.values):,} labels for {sum(heights):,} rows: give one for each row."
                )
            if (classes := task_named(prepared.task).classes(prepared.values)) is not None:
                return np.split(classes, np.cumsum(heights)[:-1]), list(prepared.class_names or ()) or None
            targets = np.split(prepared.values, np.cumsum(heights)[:-1])
        elif run:
            if found := common_classes(run, list(self._chosen)):
                return found
            targets = [*map(run.labels, self._chosen)]
        return [each[:, 0] if each is not None and each.shape[1:] == (1,) else None for each in targets], None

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

    def rows(self, step: int | None, probes: Sequence[str] = ()) -> Rows:
        """Of these probes, by default those that are fitted."""
        run, layer, probes = self.run, self.samples.layer, probes or self._fitted
        if run and step is not None:
            name, arrays = f"Step {step} of {run.name}", [run.activations(step, probe, layer) for probe in probes]
            if not all(run.is_finite(step, probe, layer) for probe in probes):
                raise UnusableRowsError(f"{name} holds NaN or infinity, so it cannot be embedded.")
        else:
            name, arrays = f"Step {step}" if self._is_sequence else "The array", [self._arrays[step or 0]]
        chosen = [self._chosen[probe] for probe in probes]
        return Rows(*arrays, chosen=chosen, name=name, unit_length=self.distance == "cosine")

    def new_rows(self, values: Any, width: int) -> Rows:
        """Other rows, seen as these are."""
        rows = Rows(_checked_array(values, "Placing", fewest_rows=1), unit_length=self.distance == "cosine")
        if rows.shape[1] != width:
            raise InputError(f"The picture is of rows with {width:,} values, and the new ones have {rows.shape[1]:,}.")
        return rows


def _each_step(data: Any) -> list[Any]:
    if not hasattr(data, "__len__") or not len(data) or len(getattr(data, "shape", range(3))) < 3:
        raise InputError("A trajectory needs a run, a list of arrays, or one array of steps by rows by columns.")
    return list(data)


def _checked_array(values: Any, user: str, fewest_rows: int = 2) -> Any:
    """Anything with NumPy's dtype and slicing stays where it is, which may be on disk."""
    if not isinstance(getattr(values, "dtype", None), np.dtype) or isinstance(values, np.matrix):
        values = as_numpy(values)
    if values.dtype.kind in "OSUTcmM" or values.dtype.names:
        raise InputError(f"Only dense arrays of real numbers can be embedded, not {values.dtype}: convert it first.")
    if hasattr(values, "toarray") or np.ma.is_masked(values):
        raise InputError("A sparse or masked array cannot be embedded: convert it with .toarray() or .filled().")
    if len(values.shape) < 2 or values.shape[0] < fewest_rows or not all(values.shape):
        needed = "two rows" if fewest_rows > 1 else "a row"
        raise InputError(f"{user} needs {needed} or more, each with some values, not shape {tuple(values.shape)}.")
    return values
