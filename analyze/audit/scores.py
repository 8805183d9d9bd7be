"""A probe's scores, row by row and step by step: those that the run stores, or else computed through its head."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from ...common.errors import InputError
from ...common.threads import map_in_order
from ...store import HELD_OUT_ROLES, Address, DamagedRunError, Run, group_rows, open_run
from ...store.tasks import is_text, task_of
from ..curves.row_scores import row_scores, steps_with_scores
from ..verdict.api import Verdict, best_step

Progress = Callable[[int, int], None] | None


def nearest_step(steps: Sequence[int], wanted: int) -> int:
    return min(steps, key=lambda step: abs(step - wanted))


def held_out_probe(run: Run) -> str:
    """The probe that best shows how the network does on new data."""
    order = (*HELD_OUT_ROLES, "train", "perturbed")
    return min(run.probes, key=lambda name: order.index(run.probes[name].role), default=None) or run.probe_name()


def why_unscored(run: Run, probe: str) -> str | None:
    record = run.probes[probe]
    if not record.scored.labels:
        return "it has no labels"
    if not task_of(record).has_loss:
        return "its model is an encoder, whose outputs are not scored against labels"
    if _scored_steps(run, probe):
        return None
    held = run.steps_with(probe) if run.layers else []
    if held and not any(run.is_finite(step, probe) for step in held):
        return "its activations hold NaN or infinity at every step"
    return "no step holds its scores, or the model's last layer to compute them"


def _scored_steps(run: Run, probe: str) -> list[int]:
    held = set(run.steps_with(probe)) if run.layers else set()
    steps = steps_with_scores(run, probe)
    if run.probes[probe].data_set:
        steps = [step for step in steps if run.row_scores(step, probe) is not None]
    return [step for step in steps if step not in held or run.is_finite(step, probe)]


class ScoredProbe:
    """The scored rows of one probe. They are the whole data set where that was recorded, and else the probe's own."""

    def __init__(self, run: Run | Address, probe: str | None = None) -> None:
        self.run = run = open_run(run)
        self.probe = run.probe_name(probe)
        if reason := why_unscored(run, self.probe):
            raise InputError(f"Probe {self.probe!r} of {run.name} cannot be scored sample by sample: {reason}.")
        self.record = run.probes[self.probe]
        self.task, self.steps = task_of(self.record), _scored_steps(run, self.probe)
        self.sample_ids, labels, self.positions, _ = run.scored_rows(self.probe)
        assert labels is not None
        self.labels = labels
        self.classes = self.task.classes(labels)
        self.has_sequences = is_text(self.record)
        self.damaged: dict[int, str] = {}

    @cached_property
    def _verdict(self) -> Verdict:
        return best_step(self.run)

    @property
    def kept_step(self) -> int:
        """The scored step that is nearest to the one that the verdict keeps."""
        return nearest_step(self.steps, self._verdict.step)

    @cached_property
    def early_steps(self) -> list[int]:
        """The steps at which the network knows the task, and has not yet memorised wrong labels.

        The held-out score can stay level while it memorises them, so the step to keep may be too late. These end at
        the first step that is about as good.
        """
        verdict = self._verdict
        last = verdict.step if verdict.confidence == "none" else verdict.good_steps[0]
        end = self.steps.index(nearest_step(self.steps, last))
        return self.steps[end // 3 : end + 1]

    def checked_step(self, step: int | None) -> int:
        """`step` if it has scores. By default the step to keep."""
        if step is None:
            return self.kept_step
        if step not in self.steps:
            self.run.step_info(step)
            raise InputError(f"Step {step} has no scores for probe {self.probe!r}: it diverged, or has no head.")
        return step

    def scores(self, step: int) -> np.ndarray:
        """Rows by loss, margin, confidence, prediction and rival."""
        read = self.run.row_scores if self.record.data_set else partial(row_scores, self.run)
        return np.asarray(read(step, self.probe))

    def by_step(self, progress: Progress = None) -> Iterator[tuple[int, np.ndarray]]:
        """Each step's scores, in order. A damaged step is left out, and named in `notes`."""

        def read(step: int) -> np.ndarray | None:
            try:
                return self.scores(step)
            except DamagedRunError as damage:
                self.damaged[step] = str(damage)
                return None

        for done, (step, scores) in enumerate(zip(self.steps, map_in_order(read, self.steps), strict=True), 1):
            if scores is not None:
                yield step, scores
            if progress:
                progress(done, len(self.steps))
        if len(self.damaged) == len(self.steps):
            raise DamagedRunError(self.damaged[self.steps[0]])

    @cached_property
    def _samples(self) -> tuple[np.ndarray, np.ndarray]:
        return group_rows(self.sample_ids if self.has_sequences else np.arange(len(self.labels)))

    @property
    def first_rows(self) -> np.ndarray:
        """Each sample's first row. Only a sequence has more than one."""
        return self._samples[0]

    @property
    def sample_of_row(self) -> np.ndarray:
        return self._samples[1]

    def by_sample(self, values: np.ndarray) -> np.ndarray:
        """A value for each row, as the mean over each sample's labelled rows."""
        if not self.has_sequences:
            return values
        known = ~np.isnan(values)
        totals, counts = (np.bincount(self.sample_of_row, each) for each in (np.where(known, values, 0), known))
        return np.divide(totals, counts, out=np.full(len(totals), np.nan), where=counts > 0)

    @cached_property
    def least_margin(self) -> float:
        """A row is right above this margin. A number is right within half the error of guessing the mean."""
        return 0.0 if self.task.has_accuracy else -(self.task.chance_loss(self.labels) ** 0.5) / 2

    @property
    def notes(self) -> list[str]:
        covered = [] if self.record.data_set else coverage_notes(self.run, self.probe, len(self.first_rows))
        return [*covered, *(f"{damage} Step {step} is left out." for step, damage in sorted(self.damaged.items()))]


def coverage_notes(run: Run, probe: str, samples: int) -> list[str]:
    """Says so where an answer about `samples` samples leaves out part of the probe's data."""
    total = run.probes[probe].drawn_from
    if total is None or total <= samples:
        return []
    return [f"This covers {samples:,} of the {total:,} samples that probe {probe!r} was drawn from."]
