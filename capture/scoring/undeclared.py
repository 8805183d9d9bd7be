"""Where nothing declares a task: whether the model's output is a prediction at all, and of what kind."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from ...common.arrays import as_numpy
from ...store import IGNORED_LABEL, sample_rows
from ...store.tasks import fitting_tasks, task_named
from ..model.inputs import Feeder
from ..options import CaptureOptions
from ..probes.held import HeldProbe
from .choice import Evidence
from .classifier_signs import CLASSES, leans_to_classes, predicts_classes
from .losses import LossFunction, tried_loss
from .rows import RowRule

_REGRESSION = "regression"
_OTHER_SHAPE = "it does not have the labels' shape"
# How much of a probe the model is run on, where only its outputs can show the task.
_JUDGED_SAMPLES, _JUDGED_VALUES = 200, 2**22


class Reading(NamedTuple):
    """What the model's output is taken for."""

    task: str | None = None  # None leaves it to the labels
    warning: str | None = None  # why the output is no prediction
    assumes_classes: bool = False  # only its width says that it holds class scores


def undeclared_task(
    model: nn.Module,
    seen: Evidence,
    rule: RowRule,
    probes: Mapping[HeldProbe, Feeder],
    options: CaptureOptions,
    doubts: Mapping[str, str],
) -> Reading:
    """The first of `probes` is the one that was traced. `doubts` say, by layer, why training made it no classifier."""
    output, loss_fn, traced = seen.output, options.get("loss_fn"), next(iter(probes))
    assert output
    labels = rule.of(seen.feeder, next(traced.batches())).labels

    def names_each_output(*lists: Sequence[str] | None) -> bool:
        return any(names and len(names) == max(output.width, 2) for names in lists)

    is_logits = output.path[-1:] == ("logits",) or seen.link in ("softmax", "log_softmax")
    if not (loss_fn or is_logits or names_each_output(seen.declared.class_names)):
        why, is_enough = None, predicts_classes
        if not names_each_output(options.get("class_names"), *(probe.origin.class_names for probe in probes)):
            parts = (rule.of(feeder, chunk).labels for probe, feeder in probes.items() for chunk in probe.batches())
            why = _why_no_prediction(seen, rule, (part for part in parts if part is not None))
        are_numbers = torch.is_tensor(labels) and labels.ndim == 1 and not labels.is_floating_point()
        if not why and are_numbers and seen.head and seen.link and output.width > 1 and not rule.by_position:
            why = doubts.get(seen.head.call.name)
            if not why:
                return Reading(assumes_classes=True)
            is_enough = leans_to_classes
        if why and is_enough(*_outputs_and_labels(model, seen, rule, traced)):
            return Reading(CLASSES)
        if why:
            return Reading(
                warning=f"The model's output does not look like a prediction: {why}. Unless it predicts the labels at "
                "the first capture, no loss or accuracy is recorded. If it is one, name its task with task= (--task). "
                "To say that it is none, pass task='none'."
            )
    has_targets = torch.is_tensor(labels) and labels.ndim <= 2 and labels.shape[1:].numel() == output.width
    if has_targets and len(tasks := fitting_tasks(as_numpy(labels), output.width)) > 1:
        outputs, targets = _outputs_and_labels(model, seen, rule, traced)
        targets = task_named(_REGRESSION).stored_labels(targets, None)
        if callable(loss_fn) and _is_distance(loss_fn, targets):
            return Reading(_REGRESSION)
        if seen.link == "identity":  # a sigmoid's output estimates the labels under either loss
            return Reading(_better_reading(outputs, targets, as_logits=tasks[1]))
    return Reading()


def _why_no_prediction(seen: Evidence, rule: RowRule, labels: Iterable[Any]) -> str | None:
    """What makes the output look like an embedding. `labels` are those of every probe, in parts."""
    assert seen.output
    width, is_dense = seen.output.width, bool(seen.head and seen.output.positions > 1)
    rows = classes = 0
    for part in map(as_numpy, labels):
        if part.dtype.kind not in "biuf":
            return None if seen.head else _OTHER_SHAPE
        known = part[(part != IGNORED_LABEL) & ~np.isnan(part)]
        columns = math.prod(part.shape[1:])
        if columns > 1 or (part.dtype.kind == "f" and (width == 1 or (known != np.round(known)).any())):
            return None if columns == width or is_dense else _OTHER_SHAPE
        rows, classes = rows + known.size, max(classes, int(known.max(initial=-1)) + 1)
    if width > 1 and ((seen.output_rows(rule, seen.traced, seen.returned).norm(dim=1) - 1).abs() < 1e-3).all():
        return "its rows have length 1"
    # The last classes may be too rare to be among so many rows.
    unseen = max(1, width / 10, min(width / 2, 5 * width / max(rows, 1)))
    if is_dense or (seen.head and (not rows or width - classes <= unseen)):
        return None
    fits = width == classes or max(width, classes) <= 2
    return None if fits else f"it has {width} values where the labels have {classes} classes"


def judged_samples(probe: HeldProbe) -> HeldProbe:
    """From all over the probe, which may be sorted by class or cycle through the classes."""
    return probe.subset(np.isin(np.arange(probe.samples), sample_rows(probe.samples, _JUDGED_SAMPLES, 0)))


def _outputs_and_labels(model: nn.Module, seen: Evidence, rule: RowRule, probe: HeldProbe) -> tuple[Any, Any]:
    outputs, labels = [], []
    for chunk in judged_samples(probe).batches(seen.traced.samples):
        outputs.append(seen.output_rows(rule, chunk, seen.feeder.call(model, chunk.batch)).numpy())
        labels.append(as_numpy(rule.of(seen.feeder, chunk).labels))
        if sum(part.size for part in outputs) > _JUDGED_VALUES:
            break
    return np.concatenate(outputs), np.concatenate(labels) if len({part.shape[1:] for part in labels}) == 1 else []


def _is_distance(loss_fn: LossFunction, targets: np.ndarray) -> bool:
    """Whether the loss is zero where the outputs equal the targets, which a cross-entropy is not."""
    ideal = torch.from_numpy(np.nan_to_num(targets))
    return any(abs(tried_loss(loss_fn, ideal, shaped)) < 1e-3 for shaped in (ideal, ideal.squeeze(1)))


def _better_reading(outputs: np.ndarray, targets: np.ndarray, as_logits: str) -> str | None:
    """Regression if the outputs are near the targets, and the task `as_logits` if their sigmoid is."""
    regression = task_named(_REGRESSION)
    readings = {_REGRESSION: outputs, as_logits: torch.from_numpy(outputs).sigmoid().numpy()}
    errors = {task: np.nanmean(regression.losses(estimates, targets)) for task, estimates in readings.items()}
    better, worse = sorted(errors, key=errors.__getitem__)
    # It must clearly beat both the other reading and guessing.
    return better if errors[better] < 0.7 * min(errors[worse], regression.chance_loss(targets)) else None
