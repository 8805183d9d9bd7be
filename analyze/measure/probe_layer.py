"""What is measured: the chosen rows of one probe at one layer. It knows what each need of a metric depends on."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np

from ...common.errors import InputError
from ...store import LazyArray, Run, sample_rows
from ..lazy_property import lazy_property
from .classes import Classes, output_task, read_classes

MOST_COVARIANCE_UNITS = 8_192
MOST_CLASSES = 20_000
MOST_CLASS_VALUES = 2**25
# Metrics that look at single rows hold this much of a step. A larger probe gives them a seeded sample.
MOST_HELD_VALUES = 2**25
_MOST_HELD_ROWS = 100_000

DIVERGED = "the activations hold NaN or infinity, so training diverged"


def check_sample_size(max_rows: int | None) -> None:
    if max_rows is not None and (not isinstance(max_rows, Integral) or max_rows < 2):
        raise InputError(f"A sample needs a whole number of rows, at least 2, not {max_rows!r}.")


class ProbeLayer:
    def __init__(
        self, run: Run, probe: str | None, layer: str | None, max_rows: int | None = None, reference: int | None = None
    ) -> None:
        check_sample_size(max_rows)
        if not run.steps:
            raise InputError(f"{run.address} has no steps yet.")
        self.run, self.probe, self.layer = run, run.probe_name(probe), run.layer_name(layer)
        self.steps = run.steps_with(self.probe, self.layer)
        if not self.steps:
            raise InputError(f"No step of {run.address} holds layer {self.layer!r} for probe {self.probe!r}.")
        self._previous = dict(zip(self.steps[1:], self.steps, strict=False))
        self.units, self._stored_rows = run.layers[self.layer].units, run.probes[self.probe].rows
        self.count = min(self._stored_rows, int(max_rows or self._stored_rows))
        self.held_count = min(self.count, _MOST_HELD_ROWS, max(4, MOST_HELD_VALUES // self.units))
        # Then the rows' inner products are the smaller matrix with the covariance's spectrum.
        self.is_wide = self.held_count == self.count < self.units
        self.reference, self._task = reference, output_task(run, self.probe)
        if reference is not None and (reason := self.why_absent(reference, {"head"})):
            raise InputError(f"Step {reference} cannot be the reference: {reason}.")

    @lazy_property
    def rows(self) -> np.ndarray | None:
        """The chosen row numbers, or None for all."""
        return sample_rows(self._stored_rows, self.count) if self.count < self._stored_rows else None

    @lazy_property
    def held(self) -> np.ndarray:
        """The places, among the chosen rows, of those that are held in memory."""
        return sample_rows(self.count, self.held_count)

    @lazy_property
    def _classes(self) -> Classes | str:
        return read_classes(self.run, self.probe, self.rows)

    @property
    def classes(self) -> Classes:
        assert isinstance(self._classes, Classes)
        return self._classes

    def activations(self, step: int) -> LazyArray:
        return self.run.activations(step, self.probe, self.layer)

    def read(self, step: int, places: np.ndarray) -> np.ndarray:
        """The chosen rows at these places, which rise."""
        rows = places if self.rows is None else self.rows[places]
        unbroken = rows[-1] - rows[0] + 1 == len(rows)
        return self.activations(step)[slice(rows[0], rows[-1] + 1) if unbroken else rows]

    def previous(self, step: int) -> int | None:
        return self._previous.get(step)

    def head_shape(self, step: int) -> tuple[int, int]:
        return self.run.head_outputs(step, self.layer) or 0, self.units

    def stored_totals(self, step: int) -> LazyArray | None:
        """What stands in for a large head that was not kept. It covers all rows, so a sample has none."""
        if self.count < self._stored_rows or self.run.head_arrays(step, self.layer):
            return None
        return self.run.output_totals(step, self.probe, self.layer)

    def content(self, step: int) -> tuple[Any, ...]:
        """What every result at a step depends on."""
        totals = self.stored_totals(step)
        head = self.run.head_digest(step, self.layer) if totals is None else totals.digest
        return self.activations(step).digest, head, self.count

    def context(self, step: int, needs: frozenset[str]) -> list[Any]:
        """What else a result with these needs depends on, given that it applies."""
        others = {"previous": self.previous(step), "reference": self.reference}
        context: list[Any] = [
            self.content(other) for need, other in others.items() if need in needs and other is not None
        ]
        if "classes" in needs:
            context.append(self.run.labels_digest(self.probe))
        return context

    def gathers_covariance(self, needs: frozenset[str] | set[str]) -> bool:
        return "covariance" in needs or ("spectrum" in needs and not self.is_wide)

    def reads_head(self, step: int, needs: frozenset[str] | set[str]) -> bool:
        return "head" in needs or ("output_squares" in needs and self.stored_totals(step) is None)

    def why_absent(self, step: int, needs: frozenset[str] | set[str]) -> str | None:
        """Why these needs cannot be met at a step, as far as that shows without reading its activations."""
        if not self.run.is_finite(step, self.probe, self.layer):
            return DIVERGED
        if "reference" in needs and self.reference is None:
            return "no reference step was named (--reference, or reference= in Python)"
        if (self.gathers_covariance(needs) or "unit_pairs" in needs) and self.units > MOST_COVARIANCE_UNITS:
            return f"the layer has {self.units:,} units, and the limit for a covariance is {MOST_COVARIANCE_UNITS:,}"
        if "classes" in needs and isinstance(self._classes, str):
            return self._classes
        if "class_moments" in needs and (reason := self._why_no_class_moments()):
            return reason
        if self.reads_head(step, needs) and (reason := self.run.why_no_head(step, self.layer)):
            return reason
        if "reference" in needs and self.reference is not None:
            outputs, expected = self.head_shape(step)[0], self.head_shape(self.reference)[0]
            if outputs != expected:
                return f"the head has {outputs:,} outputs, and that of the reference step {expected:,}"
        if "classifier" in needs and (reason := self._why_no_classifier(step, "classes" in needs)):
            return reason
        if "previous" in needs:
            if (previous := self.previous(step)) is None:
                return "there is no previous step"
            if reason := self.why_absent(previous, needs & {"head", "classifier"}):
                return f"at the previous step, {reason}"
        return None

    def _why_no_class_moments(self) -> str | None:
        classes, most = len(self.classes.numbers), min(MOST_CLASSES, MOST_CLASS_VALUES // self.units)
        if classes > most:
            return f"{classes:,} classes occur, and the limit at this width is {most:,}; a sample of the rows has fewer"
        return "only one class occurs" if classes < 2 else None

    def _why_no_classifier(self, step: int, with_labels: bool) -> str | None:
        if not self.run.layers[self.layer].last:
            return f"the linear layer that reads {self.layer!r} does not give the model's output"
        outputs = self.head_shape(step)[0]
        if not self._task.has_classes:
            if self._task.has_loss or outputs > 1:
                return f"the task is {self._task.name}, so the head's outputs are not classes"
            return "the head has one output, and no labels say that it is a class"
        if with_labels and self.classes.numbers[-1] >= max(outputs, 2):
            return f"the label {self.classes.numbers[-1]} is not among the head's {outputs} outputs"
        return None
