"""Tells a classifier from an encoder whose projection happens to have as many values as there are classes.

Untrained, the two look alike. Training shows the difference: in the head's gradient, and in what the outputs become.
"""

import math
from collections import Counter
from contextlib import suppress

import numpy as np
import torch
from torch import nn
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook

from ...common.errors import InputError
from ...store.tasks import Score, prepare_labels, task_named
from ..model.tracing import named_modules

CLASSES = "single-label"

# The gradient's sum over the outputs, as a share of its norm: about 1 for unrelated outputs, and 0 under a softmax.
_MOST_UNDER_SOFTMAX = 0.2
# By how much the nearest class mean may be more accurate than a classifier's highest output.
_MOST_ACCURACY_LOST = 0.25


class GradientWatch:
    """Looks at each optimiser's first update, and names the linear layers that it did not train through a softmax."""

    def __init__(self, model: nn.Module, doubts: dict[str, str]) -> None:
        self._model, self._doubts = model, doubts
        self._seen: set[int] = set()
        self._hook = register_optimizer_step_post_hook(self._after_update)

    def _after_update(self, optimizer: Optimizer, *details: object) -> None:
        if id(optimizer) in self._seen:
            return
        self._seen.add(id(optimizer))
        updated = {id(parameter) for group in optimizer.param_groups for parameter in group["params"]}
        uses = Counter(id(parameter) for _, parameter in self._model.named_parameters(remove_duplicate=False))
        for name, layer in named_modules(self._model).items():
            weight = layer._parameters.get("weight") if isinstance(layer, nn.Linear) else None
            # A tied weight also gets the gradient of its other use.
            if weight is not None and weight.grad is not None and id(weight) in updated and uses[id(weight)] == 1:
                total = weight.grad.sum(0, dtype=torch.float32)
                if total.norm() > _MOST_UNDER_SOFTMAX * weight.grad.norm():
                    self._doubts[name] = "the training's loss does not take it for class scores"

    def close(self) -> None:
        self._hook.remove()


def predicts_classes(outputs: np.ndarray, labels: np.ndarray) -> bool:
    """Whether the highest output is the label more often than guessing allows, by four standard errors."""
    with suppress(InputError):  # the labels are no classes
        task, classes = task_named(CLASSES), prepare_labels(labels, outputs.shape[1], CLASSES).values
        (score := Score(task)).add(outputs, classes)
        beats_guessing = score.result().get("accuracy", 0) > task.chance_accuracy(classes) + 2 / math.sqrt(len(classes))
        return beats_guessing and not _only_separates(outputs, classes)
    return False


def leans_to_classes(outputs: np.ndarray, labels: np.ndarray) -> bool:
    """Whether the label's output ranks above the middle, by four standard errors.

    With many classes, that shows long before the highest output is often right.
    """
    outputs, labels = outputs[labels >= 0], labels[labels >= 0]
    if len(labels) < 2 or labels.max() >= outputs.shape[1]:
        return False
    centred = outputs - outputs.mean(0)
    ranks = (centred < centred[np.arange(len(labels)), labels, None]).sum(1) / (outputs.shape[1] - 1)
    deviation = math.sqrt((outputs.shape[1] + 1) / (outputs.shape[1] - 1) / 12)  # of a rank that is drawn at random
    return bool(ranks.mean() > 0.5 + 4 * deviation / math.sqrt(len(labels))) and not _only_separates(outputs, labels)


def became_an_embedding(first: np.ndarray, last: np.ndarray, labels: np.ndarray) -> bool:
    """Whether training changed the outputs, which now tell the classes apart without naming them.

    Those of an untrained classifier do that too, so a training that hardly moved them shows nothing.
    """
    first, last = (each - each.mean(0) for each in (first, last))
    return bool(np.linalg.norm(last - first) > 0.5 * np.linalg.norm(last)) and _only_separates(last, labels)


def _only_separates(outputs: np.ndarray, labels: np.ndarray) -> bool:
    """Whether the nearest class mean gives the label far more often than the highest output does."""
    if labels.ndim > 1 or not np.isfinite(outputs).all() or (labels >= 0).sum() < 2:
        return False
    outputs, labels = outputs[labels >= 0].astype(np.float64), labels[labels >= 0]
    named = max(np.mean(each.argmax(1) == labels) for each in (outputs, outputs - outputs.mean(0)))
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    means = np.stack([outputs[classes == number].mean(0) for number in range(len(sizes))])
    distances = np.square(outputs).sum(1)[:, None] - 2 * outputs @ means.T + np.square(means).sum(1)
    # A row is left out of its own class's mean, which moves that mean away by this factor.
    own, size = (np.arange(len(classes)), classes), sizes[classes]
    distances[own] = np.where(size > 1, distances[own] * (size / np.maximum(size - 1, 1)) ** 2, np.inf)
    margin = max(_MOST_ACCURACY_LOST, 2 / math.sqrt(len(labels)))
    return bool(np.mean(distances.argmin(1) == classes) > max(named, sizes.max() / len(labels)) + margin)
