"""Where nothing declares a task: whether the model's output is a prediction at all, and of what kind."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import nn

from ...common.arrays import as_numpy
from ...common.errors import InputError
from ...store import IGNORED_LABEL
from ...store.tasks import Score, fitting_tasks, prepare_labels, task_named
from ..model.inputs import Feeder
from ..options import CaptureOptions
from ..probes.held import HeldProbe
from .choice import Evidence
from .losses import LossFunction, tried_loss
from .rows import RowRule

_CLASSES, _REGRESSION = "single-label", "regression"
_OTHER_SHAPE = "it does not have the labels' shape"
# How much of a probe the model is run on, where only its outputs can show the task.
_JUDGED_SAMPLES, _JUDGED_VALUES = 200, 2**22


def undeclared_task(
    model: nn.Module, seen: Evidence, rule: RowRule, probes: Mapping[HeldProbe, Feeder], options: CaptureOptions
) -> tuple[str | None, str | None]:
    """Returns the task, if the labels leave a doubt that the outputs settle, and a warning if they are no prediction.

    The first of `probes` is the one that was traced.
    """
    output, loss_fn, traced = seen.output, options.get("loss_fn"), next(iter(probes))
    assert output
    names = [options.get("class_names"), seen.declared.class_names, *(probe.origin.class_names for probe in probes)]
    is_named = output.path[-1:] == ("logits",) or any(each and len(each) == max(output.width, 2) for each in names)
    if not (loss_fn or is_named or seen.link in ("softmax", "log_softmax")):
        parts = (rule.of(feeder, chunk).labels for probe, feeder in probes.items() for chunk in probe.batches())
        if why := _why_no_prediction(seen, rule, (part for part in parts if part is not None)):
            if _predicts_classes(*_outputs_and_labels(model, seen, rule, traced)):
                return _CLASSES, None
            return None, (
                f"The model's output does not look like a prediction: {why}. Unless it predicts the labels at the "
                "first capture, no loss or accuracy is recorded. If it is one, name its task with task= (--task). "
                "To say that it is none, pass task='none'."
            )
    labels = rule.of(seen.feeder, next(traced.batches())).labels
    has_targets = torch.is_tensor(labels) and labels.ndim <= 2 and labels.shape[1:].numel() == output.width
    if has_targets and len(tasks := fitting_tasks(as_numpy(labels), output.width)) > 1:
        outputs, targets = _outputs_and_labels(model, seen, rule, traced)
        targets = task_named(_REGRESSION).stored_labels(targets, None)
        if callable(loss_fn) and _is_distance(loss_fn, targets):
            return _REGRESSION, None
        if seen.link == "identity":  # a sigmoid's output estimates the labels under either loss
            return _better_reading(outputs, targets, as_logits=tasks[1]), None
    return None, None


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


def _outputs_and_labels(model: nn.Module, seen: Evidence, rule: RowRule, probe: HeldProbe) -> tuple[Any, Any]:
    """Of samples from all over the probe, which may be sorted by class."""
    wanted = np.arange(probe.samples) % math.ceil(probe.samples / _JUDGED_SAMPLES) == 0
    outputs, labels = [], []
    for chunk in probe.subset(wanted).batches(seen.traced.samples):
        outputs.append(seen.output_rows(rule, chunk, seen.feeder.call(model, chunk.batch)).numpy())
        labels.append(as_numpy(rule.of(seen.feeder, chunk).labels))
        if sum(part.size for part in outputs) > _JUDGED_VALUES:
            break
    return np.concatenate(outputs), np.concatenate(labels) if len({part.shape[1:] for part in labels}) == 1 else []


def _predicts_classes(outputs: np.ndarray, labels: np.ndarray) -> bool:
    """Whether the highest output is the label more often than guessing allows, by four standard errors."""
    with suppress(InputError):  # the labels are no classes
        task, classes = task_named(_CLASSES), prepare_labels(labels, outputs.shape[1], _CLASSES).values
        (score := Score(task)).add(outputs, classes)
        return score.result().get("accuracy", 0) > task.chance_accuracy(classes) + 2 / math.sqrt(len(classes))
    return False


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
