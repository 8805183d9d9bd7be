"""Choosing a step of an encoder, which has no loss of its own to go by, and telling when one has collapsed."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ...store import Role, Run, sample_rows
from ...store.tasks import task_of
from ..encoders.transfer import transfer
from .choice import Choice, no_choice
from .held_out import judged, typical_errors
from .history import TrainingHistory, is_above_chance
from .signals import from_signal

_FOLDS, _FEWEST_ROWS, _MOST_CLASSES = 5, 20, 1000
_ROWS = 500
_LEAST_SPREAD = 2e-3  # the benchmark's collapsed encoders lie below a third of this, and its sound ones above 30 times


def is_encoder(run: Run) -> bool:
    """Whether nothing in the run shows that the model's outputs are predictions."""
    return not any(task_of(probe).has_loss for probe in run.probes.values())


def from_encoder(history: TrainingHistory) -> Choice:
    """From the training probe alone: by cross-validation where it has labels, and otherwise by the effective rank."""
    advice = "With labels for a few hundred rows, the choice would go by how well they can be predicted."
    return from_transfer(history, "train") or replace(from_signal(history, "rankme"), advice=advice)


def from_transfer(history: TrainingHistory, role: Role) -> Choice | None:
    """The step and layer at which a new linear classifier does best on a probe of this role. None without labels."""
    run, probe = history.run, history.training_probe
    labelled = [name for name, each in run.probes.items() if each.role == role and _has_classes(run, name)]
    if not (probe and labelled and _has_classes(run, probe)) or len(history.steps_with_head(probe)):
        return None
    held_out = None if role == "train" else labelled[0]
    steps = history.steps.intersection(run.steps_with(probe)).intersection(run.steps_with(held_out or probe))
    if len(steps) < 2:
        return None
    options: dict[str, Any] = {"held_out": held_out} if held_out else {"folds": _FOLDS}
    table = transfer(run, probe=probe, steps=steps.tolist(), skip_damaged=True, progress=history.progress, **options)
    by_layer = table["linear_accuracy"].unstack("layer")
    layer = str(by_layer.max().fillna(0).idxmax())
    by_layer = by_layer[[layer]]
    by_layer.attrs = table.attrs
    curve, rows, chance = history.column(by_layer), table.attrs["rows"], table.attrs["chance"]
    if not is_above_chance(curve.max(), chance, rows):
        return no_choice(history, "a linear classifier on its activations never beats guessing")
    # Each step gets a new classifier, which changes more answers than a little training does.
    choice = judged(curve, False, typical_errors(curve, False, rows / 3), "the accuracy of a linear probe")
    where = f"in the probe {held_out}" if held_out else "by cross-validation"
    return replace(
        choice,
        reason=f"A linear classifier does best there: {curve[choice.step]:.1%} of {rows:,} rows, {where}.",
        measure="linear_accuracy",
        kind="linear_accuracy",
        probe=held_out or probe,
        layer=layer,
    )


def _has_classes(run: Run, probe: str) -> bool:
    """Whether the probe's labels are classes that `transfer` takes, with enough rows to learn them from."""
    labels = run.labels(probe)
    classes = None if labels is None else task_of(run.probes[probe]).classes(labels)
    if classes is None:
        return False
    count = len(np.unique(classes[classes >= 0]))
    return 2 <= count <= _MOST_CLASSES and len(classes[classes >= 0]) >= max(2 * count, _FEWEST_ROWS)


def collapsed_at(history: TrainingHistory) -> int | None:
    """The step from which the network gives every input nearly the same activations, up to the run's end."""
    run = history.run
    if not run.layers or not run.probes or len(history.steps) < 2:
        return None
    probe = run.probe_name()
    if run.probes[probe].rows < 2 or not (is_encoder(run) or history.never_beat_guessing(probe)):
        return None

    def spread(step: int) -> float:
        """The variance of the rows' directions: 0 if all point one way, and at most 1."""
        rows = run.activations(step, probe)[sample_rows(run.probes[probe].rows, _ROWS)].astype(np.float64)
        return float(np.nan_to_num(rows / np.linalg.norm(rows, axis=1, keepdims=True)).var(axis=0).sum())

    since = None
    for step in history.updated_steps.intersection(run.steps_with(probe))[::-1]:
        if history.by_step("spread", probe, [step], spread).get(step, 0) > _LEAST_SPREAD:
            break
        since = since if step in history.damaged else int(step)
    return since
