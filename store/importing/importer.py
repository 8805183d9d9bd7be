"""Streams planned steps into a writer, or tries them without storing anything."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np

from ...common.errors import InputError, PenultError
from ..array_writer import as_floats
from ..checks import checked_ids
from ..errors import ConflictError
from ..format.schema import DEFAULT_LAYER
from ..run import Run
from ..series.roles import assign_roles
from ..step_writer import StepWriter
from ..tasks.labels import prepare_labels
from ..writer import RunWriter
from .dumped import ArrayReader
from .planning import ProbePlan, StepPlan


class _Rehearsed(Exception):
    """Abandons a step that was written only to see that it can be."""


class Importer(ExitStack):
    """Closes the writer. On an error, a run that it began is removed, and one that it was to replace stays."""

    def __init__(
        self,
        writer: RunWriter,
        plans: list[ProbePlan],
        layer: str,
        task: str | None,
        roles: Mapping[str, str],
        dtype: Any,
    ) -> None:
        super().__init__()
        self.push(self._finish)
        self._writer, self._layer, self._task = writer, layer, task
        self._dtype = None if dtype is None else np.dtype(dtype)
        self._told, self._probes = roles, {*writer.contents.probes, *(plan.name for plan in plans)}
        self._rows, self._weights, self._biases = (self.enter_context(ArrayReader()) for _ in range(3))
        self._described: set[str] = set()
        self.all_zero: list[str] = []

    def _finish(self, error: type[BaseException] | None, *details: object) -> None:
        if error is None:
            self._writer.close()
        else:
            with suppress(PenultError):
                self._writer.discard()

    def write(self, plan: ProbePlan, frame: StepPlan) -> None:
        with self._writer.step(frame.step, updates=frame.updates) as step:
            self._add(step, plan, frame)
        self._described.add(plan.name)

    def _add(self, step: StepWriter, plan: ProbePlan, frame: StepPlan) -> None:
        weight = frame.weight and self._weights.whole(*frame.weight)
        role, assumed = assign_roles(self._probes, self._told)[plan.name]
        is_new = plan.name not in self._writer.contents.probes
        columns: Any = {} if plan.name in self._described else plan.columns
        if "class_names" in columns:
            names = columns["class_names"].reshape(-1).tolist()
            columns = columns | {"class_names": [n.decode() if isinstance(n, bytes) else str(n) for n in names]}
        try:
            step.describe_probe(
                plan.name, plan.shape[0], role=role if is_new else self._told.get(plan.name), role_assumed=assumed
            )
            step.add(
                self._blocks(frame),
                probe=plan.name,
                layer=self._layer,
                last=self._is_last(frame),
                weight=weight.T if weight is not None and frame.transposed else weight,
                bias=frame.bias and self._biases.whole(*frame.bias),
                task=self._task,
                **columns,
            )
        except (InputError, ConflictError) as error:
            used = [frame.activations, frame.weight]
            files = [*(part.array for part in used if part), *(plan.origins[kind] for kind in columns)]
            others = f" with {' and '.join(map(str, files[1:]))}" if files[1:] else ""
            raise type(error)(f"Cannot import {files[0]}{others}. {error}") from error

    def _is_last(self, frame: StepPlan) -> bool | None:
        """A head is taken for the model's own unless the run has another last layer."""
        layers = self._writer.contents.layers
        if self._layer in layers or self._layer == DEFAULT_LAYER:
            return None
        return frame.weight is not None and not any(layer.last for layer in layers.values())

    def _blocks(self, frame: StepPlan) -> Iterator[np.ndarray]:
        any_value = False
        for block in self._rows.blocks(*frame.activations):
            any_value = any_value or bool(block[0].any() or block.any())
            yield block
        if not any_value:
            self.all_zero.append(f"step {frame.step} of {frame.activations.array}")

    def rehearse(self, work: list[tuple[ProbePlan, StepPlan]], append: bool) -> list[tuple[ProbePlan, StepPlan]]:
        """What an existing run lacks. It cannot be discarded after an error, so everything is tried first."""
        run, address = self._writer.run, self._writer.address
        lacking = [(plan, frame) for plan, frame in work if (plan.name, self._layer) not in run.recorded_at(frame.step)]
        new_steps = [frame.step for _, frame in lacking if not run.recorded_at(frame.step)]
        if new_steps and run.steps and len(lacking) == len(work) and not append:
            raise ConflictError(
                f"{address} exists and has no step {new_steps[0]}: give --append if these dumps are of the same "
                "training, --overwrite to replace it, or another name."
            )
        new = {id(frame) for _, frame in lacking}
        for plan, frame in work:
            if id(frame) in new:
                with suppress(_Rehearsed), self._writer.step(frame.step) as step:
                    self._add(step, plan, frame)
                    raise _Rehearsed
            elif difference := self._difference(run, plan, frame):
                raise ConflictError(
                    f"{address} already holds step {frame.step} of probe {plan.name!r}, with other {difference} than "
                    f"{frame.activations.array} comes with: give --overwrite to replace the run, or another name."
                )
        self.all_zero.clear()
        return lacking

    def _difference(self, run: Run, plan: ProbePlan, frame: StepPlan) -> str | None:
        stored, start = run.activations(frame.step, plan.name, self._layer), 0
        if stored.shape != plan.shape:
            return "activations"
        for block in self._rows.blocks(*frame.activations):
            values = as_floats(block, str(frame.activations.array), self._dtype)
            if not np.array_equal(stored[start : start + len(block)], values, equal_nan=True):
                return "activations"
            start += len(block)
        head, probe = run.head(frame.step, self._layer), run.probes[plan.name]
        if frame.weight:
            weight = self._weights.whole(*frame.weight)
            if not head or not np.array_equal(head.weight, weight.T if frame.transposed else weight, equal_nan=True):
                return "weights"
            if frame.bias and not np.array_equal(head.bias, self._biases.whole(*frame.bias), equal_nan=True):
                return "biases"
        if (ids := checked_ids(plan.columns.get("sample_ids"))) is not None and not (
            probe.sample_ids and np.array_equal(run.array(probe.sample_ids)[:], ids)
        ):
            return "sample ids"
        if "labels" in plan.columns:
            names = plan.columns["class_names"].astype(str).tolist() if "class_names" in plan.columns else None
            given = prepare_labels(plan.columns["labels"], None, probe.task, names or probe.class_names)
            labels = run.labels(plan.name)
            if labels is None or not np.array_equal(labels, given.values, equal_nan=True):
                return "labels"
        return None
